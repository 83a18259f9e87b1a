#include "frontend/python/message_methods.h"

#include "frontend/python/direct_calls.h"
#include "frontend/python/message_spec.h"
#include "frontend/python/pickles.h"
#include "mpi/calls.h"
#include "to_python/callbacks.h"

/* MPI_Mrecv blocks inside MPI, but a message so short has arrived whole with its envelope. */
enum { LONGEST_PICKLE_WITH_GIL = 1024 };

static PyObject *mpis_recv, *no_arguments;
static int may_match_first; /* mpi4py.rc.recv_mprobe */

typedef struct {
    PyObject *values[MESSAGE_PARAMETER_COUNT];
    word comm, status;
} message_call;

/* ---- Arguments ---- */

static bool read_call(const method *it, PyObject *const *args, size_t count, PyObject *keywords,
                      message_call *call) {
    call->values[STATUS] = Py_None;
    if (!may_call_directly() || !sort_arguments(it, args, count, keywords, call->values) ||
        !PyObject_TypeCheck(args[0], it->owner)) {
        return false;
    }
    call->comm = handle_of(args[0]);
    return read_status(call->values[STATUS], &call->status);
}

/* Returns NULL with an exception set, or else what owns the memory. */
static PyObject *pickle(PyObject *object, message_half *half) {
    *half = (message_half){0, 0, mpi.byte, half->peer, half->tag};
    if ((int)half->peer == mpi.proc_null) {
        return Py_NewRef(Py_None);
    }
    PyObject *bytes = dump_pickle(object);
    char *data;
    Py_ssize_t size;
    if (!bytes || PyBytes_AsStringAndSize(bytes, &data, &size)) {
        Py_XDECREF(bytes);
        return NULL;
    }
    half->address = (word)data;
    half->count = size;
    return bytes;
}

/* Returns a new reference to what owns the memory. With NULL and no exception it declines. */
static PyObject *read_half(const method *it, const message_call *call, message_role buffer,
                           message_half *half) {
    PyObject *const *values = call->values + buffer;
    return !read_envelope(values[DEST - SEND_BUFFER], values[SEND_TAG - SEND_BUFFER], half) ? NULL
           : it->pickles ? pickle(values[0], half)
                         : read_message(values[0], buffer == RECEIVE_BUFFER, half);
}

/* The plain function or that for large counts. Returns false if MPI has none that fits. */
static bool choose_function(mpi_function_id plain, word count, mpi_function_id *function) {
    *function = plain + (count > INT_MAX || !the_interposer->next[plain]);
    return the_interposer->next[*function];
}

static PyObject *leave_to_mpi4py(method *it, PyObject *const *args, size_t count,
                                 PyObject *keywords, PyObject *memory) {
    Py_XDECREF(memory);
    return PyErr_Occurred() ? NULL : run_wrapped(it, args, count, keywords);
}

#define WORDS_OF(half) (half).address, (half).count, (half).datatype, (half).peer, (half).tag

/* ---- Buffers and pickles ---- */

static message_role first_buffer(const method *it) { return it->roles[0]; }

/* Takes over the reference to the memory, and keeps that for good if MPI may still read it. */
static PyObject *block(const method *it, mpi_function_id function, word *arguments,
                       PyObject *memory) {
    wrapped_call wrapped;
    begin_wrapped(&wrapped, it);
    bool succeeded = end_direct_calls(&wrapped, call_directly(function, arguments));
    if (!wrapped.has_left_a_send) {
        Py_DECREF(memory);
    }
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyObject *send_or_receive(method *it, PyObject *const *args, size_t count,
                                 PyObject *keywords) {
    message_call call;
    message_half half;
    mpi_function_id function;
    PyObject *memory = read_call(it, args, count, keywords, &call)
                           ? read_half(it, &call, first_buffer(it), &half)
                           : NULL;
    if (!memory || !choose_function(it->function, half.count, &function)) {
        return leave_to_mpi4py(it, args, count, keywords, memory);
    }
    return block(it, function, (word[]){WORDS_OF(half), call.comm, call.status, 0}, memory);
}

static PyObject *exchange(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    message_call call;
    message_half sent, received;
    mpi_function_id function;
    PyObject *source = read_call(it, args, count, keywords, &call)
                           ? read_half(it, &call, SEND_BUFFER, &sent)
                           : NULL;
    PyObject *target = source ? read_half(it, &call, RECEIVE_BUFFER, &received) : NULL;
    if (!target || !choose_function(it->function, larger(sent.count, received.count), &function)) {
        Py_XDECREF(target);
        return leave_to_mpi4py(it, args, count, keywords, source);
    }
    word arguments[] = {WORDS_OF(sent), WORDS_OF(received), call.comm, call.status, 0};
    PyObject *result = block(it, function, arguments, source);
    Py_DECREF(target);
    return result;
}

static PyObject *make_request(method *it, PyObject *const *args, size_t count, PyObject *keywords) {
    message_call call;
    message_half half;
    mpi_function_id function;
    PyObject *memory = read_call(it, args, count, keywords, &call)
                           ? read_half(it, &call, first_buffer(it), &half)
                           : NULL;
    if (!memory || !choose_function(it->function, half.count, &function)) {
        return leave_to_mpi4py(it, args, count, keywords, memory);
    }
    PyTypeObject *type = (PyTypeObject *)known.request_types[0];
    PyObject *request = ((newfunc)PyType_GetSlot(type, Py_tp_new))(type, no_arguments, NULL);
    if (!request) {
        Py_DECREF(memory);
        return NULL;
    }
    replace_buffers(request, memory);
    wrapped_call wrapped;
    begin_wrapped(&wrapped, it);
    word arguments[] = {WORDS_OF(half), call.comm, (word)(request + 1), 0};
    if (!end_direct_calls(&wrapped, call_directly(function, arguments))) {
        Py_CLEAR(request);
    }
    return request;
}

/* ---- Objects that arrive ---- */

/* Returns NULL with an exception set, or with `*error`. */
static PyObject *receive_pickle(const message_call *call, const message_half *half, int *error) {
    hccl_handle message;
    mpi_status status;
    int64_t count;
    mpi_function_id function;
    word probe[] = {half->peer, half->tag, call->comm, (word)&message, (word)&status, 0};
    if ((*error = call_directly(CALL_Mprobe, probe)
                      ?: PMPI(Get_elements_x, &status, mpi.byte, &count))) {
        return NULL;
    }
    if (!choose_function(CALL_Mrecv, count, &function)) {
        *error = hccl_constants.error_classes[HCCL_BAD_COUNT];
        return NULL;
    }
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, count);
    if (bytes) {
        word data = (word)PyBytes_AsString(bytes);
        word receive[] = {data, count, mpi.byte, (word)&message, call->status, 0};
        *error =
            call_with_gil_if(count <= LONGEST_PICKLE_WITH_GIL && may_keep_gil(), function, receive);
    }
    if (*error) {
        Py_CLEAR(bytes);
    }
    return bytes;
}

/* For a wrapped call. It fails as the one above. */
static PyObject *receive_object(PyObject *comm, const message_call *call, const message_half *half,
                                int *error) {
    PyObject *const *values = call->values;
    if (values[RECEIVE_BUFFER] != Py_None || (int)half->peer == mpi.proc_null || !may_match_first ||
        !loads_as_usual()) {
        PyObject *args[] = {comm, values[RECEIVE_BUFFER], values[SOURCE], values[RECEIVE_TAG],
                            values[STATUS]};
        return PyObject_Vectorcall(mpis_recv, args, 5, NULL);
    }
    PyObject *bytes = receive_pickle(call, half, error);
    PyObject *object = !bytes ? NULL : Py_SIZE(bytes) ? load_pickle(bytes) : Py_NewRef(Py_None);
    Py_XDECREF(bytes);
    return object;
}

static PyObject *only_receive_object(method *it, PyObject *const *args, size_t count,
                                     PyObject *keywords) {
    message_call call;
    message_half half;
    if (!read_call(it, args, count, keywords, &call) ||
        !read_envelope(call.values[SOURCE], call.values[RECEIVE_TAG], &half)) {
        return run_wrapped(it, args, count, keywords);
    }
    int error = 0;
    wrapped_call wrapped;
    begin_wrapped(&wrapped, it);
    PyObject *object = receive_object(args[0], &call, &half, &error);
    if (!end_direct_calls(&wrapped, error)) {
        Py_CLEAR(object);
    }
    return object;
}

/* Returns whether MPI is done with the memory. Any exception stays. */
static bool give_up_send(hccl_handle *request) {
    PyObject *error = take_exception();
    int has_ended = read_handle(request, 0) == hccl_constants.null_request;
    if (!has_ended) {
        call_directly(CALL_Test, (word[]){(word)request, (word)&has_ended, ignored_status(), 0});
    }
    if (read_handle(request, 0) != hccl_constants.null_request) {
        call_directly(CALL_Request_free, (word[]){(word)request, 0});
    }
    if (error) {
        raise_exception(error);
    }
    return has_ended;
}

/* As in mpi4py, `sendrecv` is `isend`, `recv` and a wait. */
static PyObject *exchange_objects(method *it, PyObject *const *args, size_t count,
                                  PyObject *keywords) {
    message_call call;
    message_half sent, received;
    mpi_function_id function;
    PyObject **values = call.values;
    PyObject *memory = read_call(it, args, count, keywords, &call) &&
                               read_envelope(values[SOURCE], values[RECEIVE_TAG], &received)
                           ? read_half(it, &call, SEND_BUFFER, &sent)
                           : NULL;
    if (!memory || !choose_function(it->function, sent.count, &function)) {
        return leave_to_mpi4py(it, args, count, keywords, memory);
    }
    hccl_handle request;
    wrapped_call wrapped;
    begin_wrapped(&wrapped, it);
    int error = call_directly(function, (word[]){WORDS_OF(sent), call.comm, (word)&request, 0});
    bool is_sending = !error;
    PyObject *result = is_sending ? receive_object(args[0], &call, &received, &error) : NULL;
    if (result) {
        error = call_directly(CALL_Wait, (word[]){(word)&request, ignored_status(), 0});
    }
    if (!is_sending || (result && !error) || give_up_send(&request)) {
        Py_DECREF(memory);
    }
    if (!end_direct_calls(&wrapped, error)) {
        Py_CLEAR(result);
    }
    return result;
}

/* ---- For Python ---- */

/* (mpi4py's method, its name, its class, the function of MPI's that it calls first, its
   parameters) */
static PyObject *make_message_method(PyObject *Py_UNUSED(module), PyObject *args) {
    method *it = new_method(args, NULL);
    PyObject *parameters;
    const char *function;
    if (!it ||
        !PyArg_ParseTuple(args, "OsO!sO!", &it->mpis_method, &it->own_name, &PyType_Type,
                          &it->owner, &function, &PyTuple_Type, &parameters) ||
        !read_parameters(it, parameters)) {
        return NULL;
    }
    it->function = function_named(function);
    it->pickles = *it->own_name >= 'a';
    it->body = it->parameter_count == MESSAGE_PARAMETER_COUNT
                   ? it->pickles ? exchange_objects : exchange
               : it->function == CALL_Mprobe ? only_receive_object
               : it->function < CALL_Isend   ? send_or_receive
                                             : make_request;
    return (PyObject *)it;
}

/* (mpi4py's Comm.recv, mpi4py.rc.recv_mprobe, what `learn_number_types` takes) */
static PyObject *learn_messages(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *number_types;
    if (!PyArg_ParseTuple(args, "OpO!", &mpis_recv, &may_match_first, &PyTuple_Type,
                          &number_types) ||
        !learn_number_types(number_types)) {
        return NULL;
    }
    Py_INCREF(args); /* It owns them, for good. */
    Py_RETURN_NONE;
}

int add_message_methods(PyObject *module) {
    static PyMethodDef functions[] = {
        {"make_message_method", make_message_method, METH_VARARGS, NULL},
        {"learn_messages", learn_messages, METH_VARARGS, NULL},
        {"learn_pickles", learn_pickles, METH_VARARGS, NULL},
        {"disregard_this_thread", disregard_this_thread, METH_NOARGS, NULL},
        {0},
    };
    no_arguments = PyTuple_New(0);
    return PyModule_AddFunctions(module, functions);
}
