#include "device/copier.h"

#include "kernels/common.h"

static bool copy_row_by_row(hccl_device *device, device_rows rows, device_stream stream) {
    device_rows row = {rows.to, rows.from, rows.bytes, .count = 1};
    for (; rows.count; rows.count--, row.to += rows.to_pitch, row.from += rows.from_pitch) {
        if (!device_driver->copy(device, &row, stream)) {
            return false;
        }
    }
    return true;
}

/* The driver refuses rows that lie in different allocations. */
bool start_copies(device_copier *copier) {
    device_rows *rows = &copier->pending;
    device_stream stream;
    if (rows->count && !copier->has_failed) {
        copier->has_failed = !find_copying_stream(copier->device, &stream) ||
                             !(device_driver->copy(copier->device, rows, stream) ||
                               (rows->count > 1 && copy_row_by_row(copier->device, *rows, stream)));
    }
    rows->count = 0;
    return !copier->has_failed;
}

static bool is_pitch(size_t distance, size_t bytes) {
    return bytes <= distance && distance <= LONGEST_PITCH;
}

/* Returns whether the one row lengthens the rows or follows them. */
static bool join(device_rows *rows, const device_rows *row) {
    size_t to = row->to - rows->to, from = row->from - rows->from;
    if (rows->count == 1 && to == rows->bytes && from == rows->bytes) {
        rows->bytes += row->bytes;
        return true;
    }
    if (rows->count == 1) {
        rows->to_pitch = to;
        rows->from_pitch = from;
    }
    bool follows = row->bytes == rows->bytes && is_pitch(rows->to_pitch, row->bytes) &&
                   is_pitch(rows->from_pitch, row->bytes) && to == rows->count * rows->to_pitch &&
                   from == rows->count * rows->from_pitch;
    rows->count += follows;
    return follows;
}

static void add_rows(device_copier *copier, uintptr_t spread, uintptr_t packed, size_t bytes,
                     size_t count, size_t pitch) {
    device_rows rows = copier->direction == TO_HOST
                           ? (device_rows){packed, spread, bytes, count, bytes, pitch}
                           : (device_rows){spread, packed, bytes, count, pitch, bytes};
    if (!copier->pending.count || count > 1 || !join(&copier->pending, &rows)) {
        start_copies(copier);
        copier->pending = rows;
    }
}

void add_copy(device_copier *copier, const hccl_view *view, int64_t position, char *packed,
              int64_t bytes) {
    for (int64_t done = 0; done < bytes && !copier->has_failed;) {
        run_series found = find_runs(view, position + done);
        int64_t length = smaller(found.left_in_run, bytes - done);
        bool are_rows = length == found.run && is_pitch(found.stride, length);
        int64_t count = are_rows ? smaller(found.left_in_series, (bytes - done) / length) : 1;
        add_rows(copier, found.address, (uintptr_t)packed + done, length, count, found.stride);
        done += count * length;
    }
}

bool record_copies(hccl_device *device, device_event *event) {
    device_stream stream;
    return find_copying_stream(device, &stream) && device_driver->record(device, event, stream);
}

bool await_copies(hccl_device *device) {
    return !device->copying || device_driver->await_stream(device, device->copying);
}

bool copy_view(hccl_device *device, copy_direction direction, const hccl_view *view,
               int64_t position, char *packed, int64_t bytes) {
    if (!device) {
        direction == TO_HOST ? hccl_gather(view, position, packed, bytes)
                             : hccl_scatter(view, position, packed, bytes);
        return true;
    }
    device_copier copier = begin_copies(device, direction);
    add_copy(&copier, view, position, packed, bytes);
    bool have_started = start_copies(&copier);
    return await_copies(device) && have_started;
}
