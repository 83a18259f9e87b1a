#include "frontend/python/user_memory.h"

#include <string.h>

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "NumPy's shapes serve as a layout's");

static struct {
    PyObject *device_method, *dlpack_method, *cuda_interface;
} names;

int add_memory_names(void) {
    names.device_method = PyUnicode_InternFromString("__dlpack_device__");
    names.dlpack_method = PyUnicode_InternFromString("__dlpack__");
    names.cuda_interface = PyUnicode_InternFromString("__cuda_array_interface__");
    return names.device_method && names.dlpack_method && names.cuda_interface ? 0 : -1;
}

/* ---- NumPy ---- */

static void release_layout(void *layout) { hccl_free_layout(layout); }

static bool read_array(const numpy_array *array, bool writable, user_memory *memory,
                       hccl_datatype *elements, held_resources *held) {
    if ((writable && !(array->flags & WRITABLE)) || !describe_dtype(array->dtype, elements)) {
        return false;
    }
    memory->address = array->data;
    memory->bytes = elements->size;
    for (int i = 0; i < array->dimension_count; i++) {
        memory->bytes *= array->dimensions[i];
    }
    if (array->flags & (C_ORDER | FORTRAN_ORDER)) {
        return true;
    }
    hccl_layout *layout = hccl_layout_of_array(array->dimension_count, (int64_t *)array->dimensions,
                                               (int64_t *)array->strides, elements->size);
    return (memory->array = hold(held, release_layout, layout));
}

static byte_range addresses_of_array(const numpy_array *array) {
    hccl_datatype elements;
    if (!describe_dtype(array->dtype, &elements)) {
        return (byte_range){0, 0};
    }
    byte_range range = {(intptr_t)array->data, (intptr_t)array->data + elements.size};
    for (int i = 0; i < array->dimension_count; i++) {
        int64_t reach = (array->dimensions[i] - 1) * array->strides[i];
        *(reach < 0 ? &range.low : &range.high) += reach;
    }
    return range;
}

static bool is_only_in_fortran_order(const numpy_array *array) {
    return (array->flags & (C_ORDER | FORTRAN_ORDER)) == FORTRAN_ORDER;
}

bool differ_in_order(const user_memory *one, const user_memory *other) {
    const numpy_array *first = as_array(one->owner), *second = as_array(other->owner);
    return first && second && is_only_in_fortran_order(first) != is_only_in_fortran_order(second) &&
           first->dimension_count == second->dimension_count &&
           !memcmp(first->dimensions, second->dimensions,
                   first->dimension_count * sizeof *first->dimensions);
}

/* ---- DLPack ---- */

typedef struct {
    char *data;
    int32_t device_type, device_number, dimension_count;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_CPU = 1, DLPACK_CUDA_HOST = 3, DLPACK_ROCM_HOST = 11 };

static bool read_tensor(PyObject *object, user_memory *memory, hccl_datatype *elements,
                        held_resources *held) {
    PyObject *capsule =
        hold_object(held, PyObject_CallMethodObjArgs(object, names.dlpack_method, NULL));
    const dlpack_tensor *tensor = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    if (!tensor || tensor->lanes != 1 || !describe_dlpack(tensor->code, tensor->bits, elements)) {
        return false;
    }
    int64_t count = 1;
    for (int i = tensor->dimension_count - 1; i >= 0; count *= tensor->shape[i--]) {
        if (tensor->strides && tensor->shape[i] > 1 && tensor->strides[i] != count) {
            return false;
        }
    }
    memory->address = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    memory->bytes = count * elements->size;
    return true;
}

static bool read_foreign_array(PyObject *object, user_memory *memory, hccl_datatype *elements,
                               held_resources *held) {
    if (!PyObject_HasAttr(object, names.device_method)) {
        memory->is_on_device = PyObject_HasAttr(object, names.cuda_interface);
        return false;
    }
    PyObject *device =
        hold_object(held, PyObject_CallMethodObjArgs(object, names.device_method, NULL));
    int type, number;
    if (!device || !PyArg_Parse(device, "(ii)", &type, &number)) {
        return false;
    }
    memory->is_on_device =
        type != DLPACK_CPU && type != DLPACK_CUDA_HOST && type != DLPACK_ROCM_HOST;
    return !memory->is_on_device && read_tensor(object, memory, elements, held);
}

/* ---- Any object ---- */

bool read_memory(PyObject *object, bool writable, user_memory *memory, hccl_datatype *elements,
                 held_resources *held) {
    *memory = (user_memory){.owner = object};
    if (as_array(object)) {
        return hold_object(held, Py_NewRef(object)) &&
               read_array((numpy_array *)object, writable, memory, elements, held);
    }
    if (object == Py_None || object == known.bottom) {
        memory->owner = NULL;
        elements->size = 0;
        return true;
    }
    if (!PyObject_CheckBuffer(object)) {
        return hold_object(held, Py_NewRef(object)) &&
               read_foreign_array(object, memory, elements, held);
    }
    int wanted = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    const Py_buffer *view = hold_view(held, object, wanted);
    if (!view) {
        return false;
    }
    memory->address = view->buf;
    memory->bytes = view->len;
    return describe_format(view->format, elements) && elements->size == view->itemsize;
}

/* MPI.buffer.fromaddress is often given any length, since mpi4py ignores it beside a count. */
static bool is_bare_address(PyObject *object) {
    if (!Py_IS_TYPE(object, known.buffer_type)) {
        return false;
    }
    PyObject *viewed = PyObject_GetAttrString(object, "obj");
    Py_XDECREF(viewed);
    return viewed == Py_None;
}

bool may_reach(const user_memory *memory, byte_range offsets, bool beyond_view) {
    if (offsets.low >= offsets.high || (offsets.low >= 0 && offsets.high <= memory->bytes)) {
        return true;
    }
    byte_range needed = addresses_of(memory, offsets);
    if (!memory->owner || is_bare_address(memory->owner)) {
        return needed.low > 0;
    }
    const numpy_array *whole = as_array(memory->owner);
    if (!whole || !beyond_view || memory->array) {
        return false;
    }
    while (as_array(whole->owner)) {
        whole = as_array(whole->owner);
    }
    byte_range allowed = addresses_of_array(whole);
    return needed.low >= allowed.low && needed.high <= allowed.high;
}

byte_range addresses_of(const user_memory *memory, byte_range offsets) {
    if (offsets.low >= offsets.high) {
        return (byte_range){0, 0};
    }
    int64_t address = (intptr_t)memory->address;
    return memory->array ? addresses_of_array(as_array(memory->owner))
                         : (byte_range){address + offsets.low, address + offsets.high};
}
