/* Posting transfers, and following them. */
#include "native.h"

/* A bare number is refused: nothing can tell whether it is a stream, and the driver would crash. */
static int parse_stream(PyObject *stream, void *transfer_options)
{
    plait_transfer_options *options = transfer_options;
    if (stream == Py_None)
        return true;
    PyObject *number = NULL;
    if (PyObject_HasAttrString(stream, "cuda_stream")) {
        number = PyObject_GetAttrString(stream, "cuda_stream");
    } else if (PyObject_HasAttrString(stream, "__cuda_stream__")) {
        PyObject *version_and_number = PyObject_CallMethod(stream, "__cuda_stream__", NULL);
        number = version_and_number ? PySequence_GetItem(version_and_number, 1) : NULL;
        Py_XDECREF(version_and_number);
    } else {
        PyErr_Format(PyExc_TypeError, "%R is not a CUDA stream, such as a torch.cuda.Stream",
                     stream);
    }
    if (!number)
        return false;
    options->after_stream = true;
    options->cuda_stream = PyLong_AsVoidPtr(number);
    bool parsed = !PyErr_Occurred();
    Py_DECREF(number);
    return parsed;
}

static PyObject *post_lists(bool reads, PyObject *peer_handle, PyObject *local_handle,
                            PyObject *remote_handle, const plait_transfer_options *options)
{
    plait_peer *peer = handle_get(peer_handle, PEER);
    if (!peer)
        return NULL;
    plait_pieces *local = handle_get(local_handle, PIECES);
    if (!local)
        return NULL;
    plait_pieces *remote = handle_get(remote_handle, PIECES);
    if (!remote)
        return NULL;
    if (reads && as_handle(local_handle)->read_only)
        return raise_error(PLAIT_ERR_ACCESS, "the READ's destination is read-only");
    /* Only the CUDA driver can make a post wait. */
    PyThreadState *thread = NULL;
    if (options->after_stream)
        thread = handle_enter(peer_handle);
    plait_transfer *transfer = NULL;
    plait_status status = PLAIT_OK;
    if (reads)
        status = plait_read(peer, local, remote, options, &transfer);
    else
        status = plait_write(peer, local, remote, options, &transfer);
    if (thread)
        handle_leave(peer_handle, thread);
    return handle_new(status, TRANSFER, transfer);
}

static PyObject *post(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int reads = 0;
    PyObject *peer, *local, *remote;
    Py_buffer message;
    long long timeout_ms = 0;
    plait_transfer_options options = PLAIT_INIT(plait_transfer_options);
    if (!PyArg_ParseTuple(arguments, "pOOOz*LO&z", &reads, &peer, &local, &remote, &message,
                          &timeout_ms, parse_stream, &options, &options.backend))
        return NULL;
    options.notification = message.buf;
    options.notification_size = message.len;
    options.timeout_ms = timeout_ms;
    PyObject *transfer = post_lists(reads, peer, local, remote, &options);
    PyBuffer_Release(&message);
    return transfer;
}

static PyObject *notify(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    Py_buffer message;
    unsigned queue = 0;
    if (!PyArg_ParseTuple(arguments, "Os*|I", &handle, &message, &queue))
        return NULL;
    plait_peer *peer = handle_get(handle, PEER);
    PyObject *posted = NULL;
    if (peer) {
        plait_transfer *transfer = NULL;
        plait_status status = plait_queue_notify(peer, queue, message.buf, message.len, &transfer);
        posted = handle_new(status, TRANSFER, transfer);
    }
    PyBuffer_Release(&message);
    return posted;
}

static PyObject *ping(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_peer *peer = handle_get(handle, PEER);
    if (!peer)
        return NULL;
    plait_transfer *transfer = NULL;
    plait_status status = plait_ping(peer, &transfer);
    return handle_new(status, TRANSFER, transfer);
}

/* True after success, and False while the transfer runs. */
static PyObject *transfer_wait(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    long long timeout_ms = 0;
    plait_transfer *transfer = NULL;
    if (!PyArg_ParseTuple(arguments, "OL", &handle, &timeout_ms) ||
        !(transfer = handle_get(handle, TRANSFER)))
        return NULL;
    plait_status status = plait_transfer_wait(transfer, 0);
    if (status == PLAIT_PENDING && timeout_ms) {
        PyThreadState *thread = PyEval_SaveThread();
        status = plait_transfer_wait(transfer, timeout_ms);
        PyEval_RestoreThread(thread);
    }
    if (status < 0)
        return raise_last_error(status);
    return PyBool_FromLong(status == PLAIT_OK);
}

static PyObject *transfer_done(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_transfer *transfer = handle_get(handle, TRANSFER);
    if (!transfer)
        return NULL;
    return PyBool_FromLong(plait_transfer_wait(transfer, 0) != PLAIT_PENDING);
}

static PyObject *transfer_cancel(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_transfer *transfer = handle_get(handle, TRANSFER);
    if (!transfer)
        return NULL;
    plait_transfer_cancel(transfer);
    Py_RETURN_NONE;
}

static PyObject *transfer_fd(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_transfer *transfer = handle_get(handle, TRANSFER);
    if (!transfer)
        return NULL;
    int fd = -1;
    plait_status status = plait_transfer_fd(transfer, &fd);
    if (status)
        return raise_last_error(status);
    return PyLong_FromLong(fd);
}

static PyObject *transfer_describe(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_transfer *transfer = handle_get(handle, TRANSFER);
    if (!transfer)
        return NULL;
    plait_transfer_info info = PLAIT_INIT(plait_transfer_info);
    plait_status status = plait_transfer_describe(transfer, &info);
    if (status)
        return raise_last_error(status);
    return Py_BuildValue("sKKdIIIzOOK", info.backend, (unsigned long long)info.bytes,
                         (unsigned long long)info.placed_bytes, as_seconds(info.duration_ns),
                         info.rails, info.local_path, info.remote_path, info.slow_reason,
                         as_bool(info.peer_gone), as_bool(info.encrypted),
                         (unsigned long long)info.wire_bytes);
}

PyMethodDef transfer_functions[] = {
    {"post", post, METH_VARARGS, NULL},
    {"notify", notify, METH_VARARGS, NULL},
    {"ping", ping, METH_O, NULL},
    {"transfer_wait", transfer_wait, METH_VARARGS, NULL},
    {"transfer_done", transfer_done, METH_O, NULL},
    {"transfer_cancel", transfer_cancel, METH_O, NULL},
    {"transfer_fd", transfer_fd, METH_O, NULL},
    {"transfer_describe", transfer_describe, METH_O, NULL},
    {0},
};
