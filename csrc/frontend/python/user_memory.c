#include "frontend/python/user_memory.h"

#include "call/array_order.h"
#include "frontend/python/direct_calls.h"

_Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "NumPy's shapes serve as a layout's");

bool refuse_object(hccl_error_kind kind, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyErr_Clear();
    PyObject *text = PyUnicode_FromFormatV(format, values);
    va_end(values);
    refuse(kind, "%s", (text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL) ?: "");
    Py_XDECREF(text);
    return false;
}

static bool set_elements(call_buffer *buffer, const element_type *elements) {
    if (elements) {
        buffer->elements = elements->type;
        buffer->memory.is_swapped = elements->is_swapped;
        buffer->memory.type_name = *elements->name ? elements->name : NULL;
    }
    return elements;
}

/* ---- NumPy ---- */

static byte_range find_span(const user_memory *memory, bool of_viewed_array) {
    const numpy_array *array = memory->array_object;
    while (of_viewed_array && array->owner && as_array(array->owner)) {
        array = as_array(array->owner);
    }
    const element_type *elements = describe_dtype(array->dtype);
    byte_range range = {(intptr_t)array->data, (intptr_t)array->data};
    range.high += elements ? elements->type.size : 0;
    for (int i = 0; i < array->dimension_count; i++) {
        int64_t reach = (array->dimensions[i] - 1) * array->strides[i];
        *(reach < 0 ? &range.low : &range.high) += reach;
    }
    return range;
}

static bool read_array(const numpy_array *array, bool writable, call_buffer *buffer,
                       held_resources *held) {
    user_memory *memory = &buffer->memory;
    if (!set_elements(buffer, describe_dtype(array->dtype))) {
        return false;
    }
    int64_t item_bytes = buffer->elements.size;
    if (!item_bytes) {
        return refuse_object(HCCL_BAD_TYPE,
                             "%s has dtype %S, expected plain data; the lower-case collectives "
                             "move Python objects",
                             buffer->name, array->dtype);
    }
    if (writable && !(array->flags & WRITABLE)) {
        return refuse(HCCL_BAD_BUFFER, "%s is read-only, expected a writable buffer", buffer->name);
    }
    memory->address = array->data;
    memory->bytes = element_count(array) * item_bytes;
    memory->array_object = array;
    memory->find_span = find_span;
    memory->dimensions =
        array->flags & C_ORDER ? NULL : (array_dimensions *)&array->dimension_count;
    return array->flags & (C_ORDER | FORTRAN_ORDER) ||
           (memory->array = hold_array_layout(buffer, true, held));
}

/* ---- The buffer protocol and DLPack. These only decline, perhaps with an exception set. ---- */

static void release_view(void *view) { PyBuffer_Release(view); }

const Py_buffer *hold_view(PyObject *object, int wanted, held_resources *held) {
    Py_buffer *view = hold_memory(held, sizeof *view);
    bool is_given = view && !PyObject_GetBuffer(object, view, wanted);
    return is_given ? hold(held, release_view, view) : NULL;
}

static bool read_view(PyObject *object, bool writable, call_buffer *buffer, held_resources *held) {
    int wanted = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (writable ? PyBUF_WRITABLE : 0);
    const Py_buffer *view = hold_view(object, wanted, held);
    if (!view) {
        return false;
    }
    buffer->memory.address = view->buf;
    buffer->memory.bytes = view->len;
    if (Py_IS_TYPE(object, known.buffer_type)) {
        /* `fromaddress` is often given any length, since mpi4py ignores it beside a count. */
        PyObject *viewed = PyObject_GetAttrString(object, "obj");
        buffer->memory.has_length = viewed != Py_None;
        Py_XDECREF(viewed);
    }
    return set_elements(buffer, describe_code(BUFFER_FORMAT, view->format ?: "B")) &&
           buffer->elements.size == view->itemsize;
}

typedef struct {
    char *data;
    int32_t device_type, device_number, dimension_count;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_CPU = 1 };

static bool read_tensor(PyObject *object, call_buffer *buffer, held_resources *held) {
    static PyObject *device_method, *dlpack_method;
    if (!dlpack_method) {
        device_method = PyUnicode_InternFromString("__dlpack_device__");
        dlpack_method = PyUnicode_InternFromString("__dlpack__");
    }
    PyObject *device = PyObject_CallMethodObjArgs(object, device_method, NULL);
    int type, number;
    bool is_on_host = device && PyArg_Parse(device, "(ii)", &type, &number) && type == DLPACK_CPU;
    Py_XDECREF(device);
    PyObject *capsule =
        is_on_host ? hold_object(held, PyObject_CallMethodObjArgs(object, dlpack_method, NULL))
                   : NULL;
    const dlpack_tensor *tensor = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    if (!tensor || tensor->lanes != 1 ||
        !set_elements(buffer, describe_dlpack(tensor->code, tensor->bits))) {
        return false;
    }
    int64_t count = 1;
    for (int i = tensor->dimension_count - 1; i >= 0; count *= tensor->shape[i--]) {
        if (tensor->strides && tensor->shape[i] > 1 && tensor->strides[i] != count) {
            return false;
        }
    }
    buffer->memory.address = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    buffer->memory.bytes = count * buffer->elements.size;
    return buffer->elements.size;
}

/* ---- Any object ---- */

/* It takes the loader's lock, under which another thread may be waiting for the GIL. */
bool look_for_device_driver(void) {
    PyThreadState *lender = may_keep_gil() ? NULL : PyEval_SaveThread();
    bool is_loaded = hccl_has_device_driver();
    take_back_gil(lender);
    return is_loaded;
}

/* Where the array's library does not say what it views, the driver's allocation stands for that. */
static byte_range find_span_on_device(const user_memory *memory, bool of_viewed_array) {
    if (!of_viewed_array) {
        return find_span(memory, false);
    }
    uintptr_t start;
    size_t bytes;
    PyObject *found = PyObject_CallFunctionObjArgs(known.viewed_memory, memory->owner, NULL);
    bool is_known = (found && found != Py_None && PyArg_ParseTuple(found, "kk", &start, &bytes)) ||
                    device_driver->find_allocation(memory->address, &start, &bytes);
    Py_XDECREF(found);
    PyErr_Clear();
    return is_known && bytes ? (byte_range){start, start + bytes} : (byte_range){0, INT64_MAX};
}

/* Other vendors' arrays use CUDA's protocols too, so only its driver can tell. */
static bool find_device(user_memory *memory, device_stream stream) {
    memory_kind kind;
    memory->stream = stream;
    memory->find_span = find_span_on_device;
    memory->device = memory->bytes ? device_driver->locate(memory->address, &kind) : NULL;
    memory->is_foreign = memory->bytes && !memory->device;
    return !memory->is_foreign;
}

/* `as_array` in hccl_mpi/arguments/memory.py says what Python gives. */
static bool read_through_python(PyObject *object, bool writable, call_buffer *buffer,
                                held_resources *held) {
    PyErr_Clear();
    buffer->memory = (user_memory){.owner = object, .has_length = true};
    PyObject *found = PyObject_CallFunction(known.as_array, "sO", buffer->name, object), *array;
    int code = -1, bits = 0;
    long stream = -1;
    buffer->memory.is_foreign = found == Py_None;
    return hold_object(held, found) && found != Py_None &&
           PyArg_ParseTuple(found, "O!|iil", known.array_type, &array, &code, &bits, &stream) &&
           read_array((numpy_array *)array, writable, buffer, held) &&
           (code < 0 || set_elements(buffer, describe_dlpack(code, bits))) &&
           (stream < 0 || find_device(&buffer->memory, stream));
}

bool read_memory(PyObject *object, bool writable, call_buffer *buffer, held_resources *held) {
    bool is_bottom = object == Py_None || object == known.bottom;
    buffer->memory = (user_memory){.owner = object, .has_length = !is_bottom};
    if (is_bottom) {
        buffer->elements.size = 0;
        return true;
    }
    if (!hold_object(held, Py_NewRef(object))) {
        return false;
    }
    if (as_array(object)) {
        return is_array_with_stream(object)
                   ? read_through_python(object, writable, buffer, held)
                   : read_array((numpy_array *)object, writable, buffer, held);
    }
    return (PyObject_CheckBuffer(object) ? read_view(object, writable, buffer, held)
                                         : read_tensor(object, buffer, held)) ||
           read_through_python(object, writable, buffer, held);
}
