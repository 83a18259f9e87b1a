#include "frontend/mirrors/mirror.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "device/copier.h"

enum { KEPT_ALIGNMENT = 64 };

static bool map_pages(mirror *it, size_t bytes) {
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        return fail_on_device("the host has no room for a copy of %zu bytes", bytes);
    }
    it->pages = pages;
    it->page_bytes = bytes;
    return true;
}

bool open_mirror(mirror *it, const call_buffer *buffer, bool may_pack) {
    int64_t low = buffer->reach.low - (addresses_of(buffer).low % KEPT_ALIGNMENT);
    int64_t span = buffer->reach.high - low;
    *it =
        (mirror){buffer->blocks, buffer->total,
                 .is_packed = buffer->blocks.has_gaps || span > 2 * buffer->total + KEPT_ALIGNMENT};
    it->pinned_bytes = it->is_packed ? it->bytes : span;
    if (!(it->pinned = lease_pinned_or_plain(it->blocks.device, it->pinned_bytes))) {
        return false;
    }
    if (it->is_packed && may_pack && it->bytes <= INT_MAX) {
        it->base = it->pinned->start;
        return true;
    }
    if (it->is_packed && !map_pages(it, span)) {
        return false;
    }
    it->base = (char *)((uintptr_t)(it->pages ?: it->pinned->start) - low);
    return true;
}

static hccl_view view_on_host(const mirror *it, int block) {
    hccl_view view = block_view(&it->blocks, block);
    view.base = it->base;
    return view;
}

/* Between the pinned memory and the pages. */
static void copy_on_host(const mirror *it, copy_direction direction, int64_t bytes) {
    for (int64_t block = 0, done = 0, length; it->pages && done < bytes; done += length, block++) {
        hccl_view view = view_on_host(it, block);
        length = smaller(block_length(&it->blocks, block), bytes - done);
        direction == TO_HOST ? hccl_scatter(&view, 0, it->pinned->start + done, length)
                             : hccl_gather(&view, 0, it->pinned->start + done, length);
    }
}

static int64_t bytes_up_to_last_change(const mirror *it, const char *start, int64_t bytes) {
    enum { STEP = 512 };
    const char *before = it->fetched + (start - it->pinned->start);
    while (bytes >= STEP && !memcmp(start + bytes - STEP, before + bytes - STEP, STEP)) {
        bytes -= STEP;
    }
    while (bytes && start[bytes - 1] == before[bytes - 1]) {
        bytes--;
    }
    return bytes;
}

static bool copy_with_device(const mirror *it, copy_direction direction, int64_t bytes) {
    device_copier copier = begin_copies(it->blocks.device, direction);
    for (int64_t block = 0, done = 0, length; done < bytes; done += length, block++) {
        hccl_view view = block_view(&it->blocks, block);
        length = smaller(block_length(&it->blocks, block), bytes - done);
        uintptr_t place =
            it->is_packed ? (uintptr_t)it->pinned->start + done : (uintptr_t)it->base + view.offset;
        bool skips_end = direction == TO_DEVICE && it->fetched && length;
        add_copy(&copier, &view, 0, (char *)place,
                 skips_end ? bytes_up_to_last_change(it, (char *)place, length) : length);
    }
    bool have_started = start_copies(&copier);
    return await_copies(it->blocks.device) && have_started;
}

bool fetch_mirror(mirror *it, bool will_be_stored) {
    if (will_be_stored && !(it->fetched = it->fetched ?: malloc(it->pinned_bytes))) {
        return fail_on_device("the host has no room for a copy of %zu bytes", it->pinned_bytes);
    }
    if (!copy_with_device(it, TO_HOST, it->bytes)) {
        return false;
    }
    copy_on_host(it, TO_HOST, it->bytes);
    if (will_be_stored) {
        memcpy(it->fetched, it->pinned->start, it->pinned_bytes);
    }
    return true;
}

bool store_mirror(const mirror *it, int64_t bytes) {
    bytes = smaller(bytes, it->bytes);
    copy_on_host(it, TO_DEVICE, bytes);
    return copy_with_device(it, TO_DEVICE, bytes);
}

void close_mirror(const mirror *it) {
    return_pinned(it->pinned);
    free(it->fetched);
    if (it->pages) {
        munmap(it->pages, it->page_bytes);
    }
}
