#include "frontend/python/buffer_spec.h"

#include <string.h>

/* What follows the memory. Each is borrowed, and None if it is not given. */
typedef struct {
    PyObject *counts, *displacements, *datatypes;
} spec_parts;

/* mpi4py passes on the address of a buffer, whatever it is. */
static bool wraps_in_place(PyObject *object) {
    Py_buffer view = {0};
    if (!Py_IS_TYPE(object, known.buffer_type) || PyObject_GetBuffer(object, &view, PyBUF_SIMPLE)) {
        return false;
    }
    uintptr_t address = (uintptr_t)view.buf;
    PyBuffer_Release(&view);
    return address == (uintptr_t)hccl_constants.in_place;
}

bool is_in_place(PyObject *specification) {
    PyObject *first = sequence_size(specification) > 0 ? item(specification, 0) : specification;
    return first == known.in_place || specification == Py_None || wraps_in_place(first);
}

/* ---- Numbers ---- */

static int64_t clamp(int64_t number) {
    return larger(-LARGEST_NUMBER, smaller(number, LARGEST_NUMBER));
}

bool read_integer(PyObject *object, int64_t *value) {
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (*value == -1 && !overflow && PyErr_Occurred()) {
        return false;
    }
    *value = overflow ? overflow * LARGEST_NUMBER : clamp(*value);
    return true;
}

static bool read_size(const char *name, const char *what, PyObject *object, int64_t *value) {
    if (!read_integer(object, value)) {
        return refuse_object(HCCL_BAD_TYPE, "%s has the %s %.80R, expected an integer", name, what,
                             object);
    }
    return *value >= 0 || refuse_object(HCCL_BAD_VALUE, "%s has the %s %R, expected 0 or more",
                                        name, what, object);
}

static bool read_integer_array(const numpy_array *array, int count, int64_t *values) {
    bool fits = array && array->dimension_count == 1 && array->dimensions[0] == count;
    const element_type *elements = fits ? describe_dtype(array->dtype) : NULL;
    int element = elements ? elements->type.element : -1;
    for (int i = 0; i < count && (element == HCCL_INT32 || element == HCCL_INT64); i++) {
        int32_t narrow = 0;
        memcpy(element == HCCL_INT32 ? (void *)&narrow : &values[i],
               array->data + i * array->strides[0], elements->type.size);
        values[i] = element == HCCL_INT32 ? narrow : smaller(values[i], LARGEST_NUMBER);
    }
    return element == HCCL_INT32 || element == HCCL_INT64;
}

/* As in mpi4py, by index. A dict, a pandas Series or a subclass may hold its items otherwise. */
static PyObject *list_by_rank(PyObject *object) {
    if (is_plain_sequence(object)) {
        return Py_NewRef(object);
    }
    if (!PyMapping_Check(object)) {
        return PySequence_List(object);
    }
    Py_ssize_t size = PyObject_Size(object);
    PyObject *list = size < 0 ? NULL : PyList_New(size);
    for (Py_ssize_t rank = 0; list && rank < size; rank++) {
        PyObject *index = PyLong_FromSsize_t(rank);
        PyObject *found = index ? PyObject_GetItem(object, index) : NULL;
        Py_XDECREF(index);
        if (!found || PyList_SetItem(list, rank, found)) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static bool read_integers(const char *name, const char *what, PyObject *object, int count,
                          int64_t *values) {
    if (Py_IS_TYPE(object, known.array_type) &&
        read_integer_array(as_array(object), count, values)) {
        return true;
    }
    PyObject *list = list_by_rank(object);
    Py_ssize_t size = list ? Py_SIZE(list) : 0;
    bool are_integers = list;
    for (int i = 0; are_integers && i < smaller(size, count); i++) {
        are_integers = read_integer(item(list, i), &values[i]);
    }
    Py_XDECREF(list);
    if (!are_integers) {
        return refuse_object(HCCL_BAD_TYPE, "%s has the %s %.80R, expected integers", name, what,
                             object);
    }
    return size == count || refuse(HCCL_BAD_VALUE, "%s has %zd %s, expected %d, one for each rank",
                                   name, size, what, count);
}

static bool is_scalar(PyObject *object) {
    const numpy_array *array = as_array(object);
    return array ? !array->dimension_count : PyIndex_Check(object) && !PySequence_Check(object);
}

/* ---- The list and its datatypes ---- */

static bool split(const char *name, PyObject *list, buffer_role role, spec_parts *parts) {
    Py_ssize_t size = sequence_size(list);
    bool is_typed = role == TYPED_BLOCKS;
    if (size < 2 || size > 4) {
        return is_typed ? refuse(HCCL_BAD_VALUE,
                                 "%s must be [buffer, counts, displacements, datatypes]", name)
                        : refuse(HCCL_BAD_VALUE,
                                 "%s is a list of %zd items, expected an array or [buffer, count, "
                                 "displacement, datatype] with 2 to 4 of them",
                                 name, size);
    }
    PyObject *second = item(list, 1);
    bool names_a_type = size > 2 || is_typed || PyObject_TypeCheck(second, known.datatype_type) ||
                        PyUnicode_Check(second);
    *parts = (spec_parts){size == 2 && names_a_type ? Py_None : second,
                          size == 4 ? item(list, 2) : Py_None,
                          names_a_type ? item(list, size - 1) : Py_None};
    bool is_pair =
        role == COUNTED_BLOCKS ? PyTuple_Check(parts->counts) : sequence_size(parts->counts) >= 0;
    if (size < 4 && is_pair) {
        if (Py_SIZE(second) != 2) {
            return refuse(HCCL_BAD_VALUE,
                          "%s has %zd items where (counts, displacements) was expected", name,
                          Py_SIZE(second));
        }
        parts->counts = item(second, 0);
        parts->displacements = item(second, 1);
    }
    return true;
}

/* An MPI.Datatype or a type code. */
static const hccl_datatype *read_datatype(const char *name, PyObject *given, held_resources *held) {
    hccl_handle handle = hccl_constants.null_datatype;
    if (PyObject_TypeCheck(given, known.datatype_type)) {
        handle = handle_of(given);
    } else if (!PyUnicode_Check(given)) {
        refuse_object(HCCL_BAD_TYPE, "%s has the datatype %.80R, expected an MPI.Datatype", name,
                      given);
        return NULL;
    } else {
        const char *code = PyUnicode_AsUTF8AndSize(given, NULL);
        const element_type *elements = code ? describe_code(TYPE_CODE, code) : NULL;
        if (!elements || !(handle = elements->type.handle)) {
            refuse_object(HCCL_BAD_TYPE_CODE, "%s names the datatype %R, expected a type code",
                          name, given);
            return NULL;
        }
    }
    if (handle == hccl_constants.null_datatype) {
        refuse(HCCL_BAD_DATATYPE, "%s has the null datatype, expected a live one", name);
        return NULL;
    }
    return hold_datatype(held, handle);
}

/* ---- Blocks ---- */

static bool count_instances(const call_buffer *buffer, int64_t offset, int64_t *count) {
    int64_t bytes = buffer->memory.bytes - offset, extent = buffer->type->extent;
    *count = extent <= 0             ? 0
             : extent & (extent - 1) ? bytes / extent
                                     : bytes >> __builtin_ctzll(extent);
    return (bytes >= 0 && *count * extent == bytes) ||
           refuse(HCCL_BAD_VALUE, "%s has %ld bytes, expected a multiple of its datatype's %ld",
                  buffer->name, bytes, extent);
}

/* Of the first of `blocks` even ones. `*start` is in instances. */
static bool find_even_block(const call_buffer *buffer, const spec_parts *parts, int blocks,
                            int64_t *start, int64_t *count) {
    int64_t offset = *start = 0;
    if (parts->displacements != Py_None &&
        !(read_size(buffer->name, "displacement", parts->displacements, start) &&
          (scale(*start, buffer->type->extent, &offset) || refuse_count(buffer, *start)))) {
        return false;
    }
    if (parts->counts != Py_None) {
        return read_size(buffer->name, "count", parts->counts, count);
    }
    if (!count_instances(buffer, offset, count)) {
        return false;
    }
    if (blocks > 1 && *count % blocks) {
        return refuse(HCCL_BAD_VALUE, "%s has %ld elements, expected a multiple of the %d ranks",
                      buffer->name, *count, blocks);
    }
    *count = blocks > 1 ? *count / blocks : *count;
    return true;
}

static bool cut_by_shared_counts(const call_buffer *buffer, const spec_parts *parts,
                                 PyObject *shared_counts, int64_t *counts, int64_t *start) {
    int64_t total, sum = 0;
    if (!find_even_block(buffer, parts, 1, start, &total) ||
        !read_integers("recvcounts", "counts", shared_counts, buffer->blocks.count, counts)) {
        return false;
    }
    for (int i = 0; i < buffer->blocks.count; i++) {
        sum = clamp(sum + counts[i]);
    }
    return sum == total ||
           refuse(HCCL_BAD_VALUE, "%s has %ld elements, expected %ld, the sum of recvcounts",
                  buffer->name, total, sum);
}

static bool read_counts(const call_buffer *buffer, PyObject *given, bool is_typed,
                        int64_t *counts) {
    int blocks = buffer->blocks.count;
    int64_t each = 1, all = 0;
    if (given != Py_None && !is_scalar(given)) {
        return read_integers(buffer->name, "counts", given, blocks, counts);
    }
    if (given != Py_None ? !read_size(buffer->name, "count", given, &each)
                         : !is_typed && !count_instances(buffer, 0, &all)) {
        return false;
    }
    for (int i = 0; i < blocks; i++) {
        counts[i] = given == Py_None && !is_typed ? all / blocks + (i < all % blocks) : each;
    }
    return true;
}

static bool read_displacements(const call_buffer *buffer, PyObject *given, bool is_typed,
                               int64_t next, int64_t *counts) {
    int blocks = buffer->blocks.count;
    int64_t *displacements = counts + blocks, step = 0;
    if (given != Py_None && !is_scalar(given)) {
        return read_integers(buffer->name, "displacements", given, blocks, displacements);
    }
    if (given != Py_None && !read_integer(given, &step)) {
        return refuse_object(HCCL_BAD_TYPE, "%s has the displacement %.80R, expected an integer",
                             buffer->name, given);
    }
    for (int i = 0; i < blocks; i++) {
        displacements[i] = next;
        next = clamp(next + (given == Py_None && !is_typed ? larger(counts[i], 0) : step));
    }
    return true;
}

static bool check_typed_parts(const call_buffer *buffer, spec_parts *parts, held_resources *held) {
    if ((parts->counts == Py_None) != (parts->displacements == Py_None)) {
        return refuse(HCCL_BAD_VALUE,
                      "%s has only one of counts and displacements, expected both or neither",
                      buffer->name);
    }
    if (!is_plain_sequence(parts->datatypes)) {
        parts->datatypes = hold_object(held, list_by_rank(parts->datatypes)) ?: Py_None;
    }
    return sequence_size(parts->datatypes) == buffer->blocks.count ||
           refuse_object(HCCL_BAD_VALUE, "%s must have %d datatypes, one for each rank",
                         buffer->name, buffer->blocks.count);
}

static bool read_counted_blocks(const buffer_form *form, spec_parts *parts, PyObject *shared_counts,
                                call_buffer *buffer, held_resources *held) {
    bool is_typed = form->role == TYPED_BLOCKS;
    int64_t *counts = make_tables(buffer, held), start = 0;
    bool fits = counts && (!is_typed || check_typed_parts(buffer, parts, held)) &&
                (shared_counts ? cut_by_shared_counts(buffer, parts, shared_counts, counts, &start)
                               : read_counts(buffer, parts->counts, is_typed, counts)) &&
                read_displacements(buffer, shared_counts ? Py_None : parts->displacements, is_typed,
                                   start, counts);
    const hccl_datatype *type = buffer->type;
    PyObject *described = NULL;
    for (int i = 0; fits && i < form->block_count; i++) {
        int64_t count = form->neighbors && form->neighbors[i] < 0 ? 0 : counts[i];
        if (is_typed && count && item(parts->datatypes, i) != described) {
            type = read_datatype(buffer->name, described = item(parts->datatypes, i), held);
        }
        fits = type && lay_out_block(buffer, i, type, count, counts[form->block_count + i],
                                     is_typed ? 1 : type->extent);
    }
    return fits;
}

static bool read_blocks(PyObject *specification, const buffer_form *form, PyObject *shared_counts,
                        call_buffer *buffer, held_resources *held) {
    spec_parts parts = {Py_None, Py_None, Py_None};
    PyObject *owner = specification;
    if (specification == Py_None && form->neighbors) {
        read_memory(Py_None, false, buffer, held);
        begin_buffer(buffer, &PLAIN_BYTE, 1);
        return lay_out_evenly(buffer, 0, 0);
    }
    if (is_in_place(specification)) {
        return refuse(HCCL_BAD_TYPE, "%s is %s, expected a buffer on this rank", buffer->name,
                      specification == Py_None ? "None" : "MPI.IN_PLACE");
    }
    if (sequence_size(specification) >= 0 || form->role == TYPED_BLOCKS) {
        if (!split(buffer->name, specification, shared_counts ? ONE_BLOCK : form->role, &parts)) {
            return false;
        }
        owner = item(specification, 0);
    }
    if (!read_memory(owner, form->is_written, buffer, held)) {
        return false;
    }
    const hccl_datatype *type = form->role == TYPED_BLOCKS ? &PLAIN_BYTE
                                : parts.datatypes == Py_None
                                    ? &buffer->elements
                                    : read_datatype(buffer->name, parts.datatypes, held);
    if (!type || (type == &buffer->elements && !type->size)) {
        return type && refuse(HCCL_BAD_TYPE,
                              "%s has elements of no known type, expected [buffer, datatype]",
                              buffer->name);
    }
    begin_buffer(buffer, type, form->block_count);
    if (form->role >= COUNTED_BLOCKS) {
        return read_counted_blocks(form, &parts, shared_counts, buffer, held);
    }
    int blocks_in_memory = form->is_first_block ? 1 : form->block_count;
    int64_t start, count;
    return find_even_block(buffer, &parts, blocks_in_memory, &start, &count) &&
           lay_out_evenly(buffer, start * type->extent, count);
}

/* Heat and others pass a device's memory as a bare address. */
bool read_buffer_spec(PyObject *specification, const buffer_form *form, PyObject *shared_counts,
                      call_buffer *buffer, held_resources *held) {
    bool fits = read_blocks(specification, form, shared_counts, buffer, held);
    if (fits && !buffer->memory.array_object && may_be_device_memory()) {
        find_device_of(buffer);
    }
    return fits;
}
