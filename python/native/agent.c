/* Agents, and the notifications that they receive. */
#include "native.h"

#include <fcntl.h>

/* The strings stay the tuple's. Free the result with PyMem_Free(). */
static const char **parse_settings(PyObject *pairs)
{
    Py_ssize_t count = PyTuple_Size(pairs);
    const char **settings = allocate(count + 1, sizeof *settings);
    for (Py_ssize_t i = 0; settings && i < count; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(pairs, i), "s", &settings[i])) {
            PyMem_Free(settings);
            return NULL;
        }
    }
    return settings;
}

static PyObject *backend_describe(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name = NULL;
    PyObject *pairs = NULL;
    const char **settings = NULL;
    if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyTuple_Type, &pairs) ||
        !(settings = parse_settings(pairs)))
        return NULL;
    plait_backend_info info = PLAIT_INIT(plait_backend_info);
    PyThreadState *thread = PyEval_SaveThread();
    plait_status status = plait_backend_describe(name, settings, &info);
    PyEval_RestoreThread(thread);
    PyMem_Free(settings);
    if (status)
        return raise_last_error(status);
    return Py_BuildValue("NI", decode(info.version), info.capabilities);
}

static PyObject *agent_create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    plait_agent_options options = PLAIT_INIT(plait_agent_options);
    PyObject *pairs = NULL;
    const char **settings = NULL;
    if (!PyArg_ParseTuple(arguments, "zzO!", &options.name, &options.listen, &PyTuple_Type,
                          &pairs) ||
        !(settings = parse_settings(pairs)))
        return NULL;
    options.settings = settings;
    plait_agent *agent = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    plait_status status = plait_agent_create(&options, &agent);
    PyEval_RestoreThread(thread);
    PyMem_Free(settings);
    return handle_new(status, AGENT, agent);
}

static PyObject *agent_describe(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_agent *agent = handle_get(handle, AGENT);
    if (!agent)
        return NULL;
    int port = plait_agent_port(agent);
    return Py_BuildValue("Ni", decode(plait_agent_name(agent)), port);
}

static PyObject *agent_metadata(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    int for_nixl = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "Op", &handle, &for_nixl) ||
        !(agent = handle_get(handle, AGENT)))
        return NULL;
    void *bytes = NULL;
    size_t size = 0;
    PyThreadState *thread = handle_enter(handle);
    plait_status status = PLAIT_OK;
    if (for_nixl)
        status = plait_agent_nixl_metadata(agent, &bytes, &size);
    else
        status = plait_agent_metadata(agent, &bytes, &size);
    handle_leave(handle, thread);
    return take_bytes(status, bytes, size);
}

static PyObject *agent_return_address(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_agent *agent = handle_get(handle, AGENT);
    if (!agent)
        return NULL;
    uint8_t address[PLAIT_ADDRESS_SIZE];
    plait_status status = plait_agent_return_address(agent, address);
    if (status)
        return raise_last_error(status);
    return PyBytes_FromStringAndSize((const char *)address, sizeof address);
}

static PyObject *counters_as_tuple(const plait_counters *row)
{
    typedef unsigned long long count;
    return Py_BuildValue(
        "NIONiIKKKKKddKKKKKKKN", decode(row->peer), row->peer_id, as_bool(row->served),
        decode(row->rail), (int)row->state, row->channels, (count)row->sent_bytes,
        (count)row->received_bytes, (count)row->bytes_per_s, (count)row->failures,
        (count)row->resent_bytes, as_seconds(row->p50_ns), as_seconds(row->p99_ns),
        (count)row->transfers, (count)row->failed_transfers, (count)row->staging_waits,
        (count)row->damaged_frames, (count)row->sent_wire_bytes, (count)row->received_wire_bytes,
        (count)row->failed_notifications, decode(row->peer_host));
}

static PyObject *agent_counters(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_agent *agent = handle_get(handle, AGENT);
    if (!agent)
        return NULL;
    plait_counters *first = NULL;
    PyThreadState *thread = handle_enter(handle);
    plait_status status = plait_agent_counters(agent, &first);
    handle_leave(handle, thread);
    if (status)
        return raise_last_error(status);
    PyObject *list = PyList_New(0);
    for (const plait_counters *row = first; list && row; row = row->next) {
        PyObject *tuple = counters_as_tuple(row);
        if (!tuple || PyList_Append(list, tuple))
            Py_CLEAR(list);
        Py_XDECREF(tuple);
    }
    plait_free(first);
    return list;
}

/* With no place to publish at, it withdraws. */
static PyObject *agent_publish(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct long_wait wait = {0};
    const char *where = NULL;
    long long timeout_ms = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "OzLY", &wait.handle, &where, &timeout_ms, &wait.stop) ||
        !(agent = handle_get(wait.handle, AGENT)) || !long_wait_begin(&wait))
        return NULL;
    plait_status status = PLAIT_OK;
    if (where)
        status = plait_agent_publish(agent, where, timeout_ms);
    else
        status = plait_agent_withdraw(agent, timeout_ms);
    long_wait_end(&wait);
    return none_or_raise(status);
}

static PyObject *agent_names(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct long_wait wait = {0};
    const char *prefix = NULL;
    long long timeout_ms = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "OsLY", &wait.handle, &prefix, &timeout_ms, &wait.stop) ||
        !(agent = handle_get(wait.handle, AGENT)) || !long_wait_begin(&wait))
        return NULL;
    char **names = NULL;
    size_t count = 0;
    plait_status status = plait_agent_names(agent, prefix, timeout_ms, &names, &count);
    long_wait_end(&wait);
    if (status)
        return none_or_raise(status);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *name = decode(names[i]);
        if (!name || PyList_Append(list, name))
            Py_CLEAR(list);
        Py_XDECREF(name);
    }
    plait_free(names);
    return list;
}

static PyObject *notification_take(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    unsigned queue = 0;
    long long timeout_ms = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "OIL", &handle, &queue, &timeout_ms) ||
        !(agent = handle_get(handle, AGENT)))
        return NULL;
    plait_notification *taken = NULL;
    plait_status status = plait_queue_take(agent, queue, 0, &taken);
    if (status == PLAIT_PENDING && timeout_ms) {
        PyThreadState *thread = handle_enter(handle);
        status = plait_queue_take(agent, queue, timeout_ms, &taken);
        handle_leave(handle, thread);
    }
    if (status == PLAIT_PENDING)
        Py_RETURN_NONE;
    if (status)
        return raise_last_error(status);
    PyObject *parts =
        Py_BuildValue("Ny#y#", decode(taken->sender), taken->message, (Py_ssize_t)taken->size,
                      taken->return_address, (Py_ssize_t)PLAIT_ADDRESS_SIZE);
    plait_notification_free(taken);
    return parts;
}

static PyObject *notification_fd(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_agent *agent = handle_get(handle, AGENT);
    if (!agent)
        return NULL;
    int fd = -1;
    plait_status status = plait_notification_fd(agent, &fd);
    if (status)
        return raise_last_error(status);
    return PyLong_FromLong(fd);
}

/* A descriptor of the caller's own, which outlives the agent and is readable from then on. */
static PyObject *queue_duplicate_fd(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    unsigned queue = 0;
    plait_agent *agent = NULL;
    if (!PyArg_ParseTuple(arguments, "OI", &handle, &queue) || !(agent = handle_get(handle, AGENT)))
        return NULL;
    int fd = -1;
    plait_status status = plait_queue_fd(agent, queue, &fd);
    if (status)
        return raise_last_error(status);
    int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0)
        return raise_error(PLAIT_ERR_SYSTEM, "the process has no descriptor left");
    return PyLong_FromLong(duplicate);
}

PyMethodDef agent_functions[] = {
    {"backend_describe", backend_describe, METH_VARARGS, NULL},
    {"agent_create", agent_create, METH_VARARGS, NULL},
    {"agent_describe", agent_describe, METH_O, NULL},
    {"agent_metadata", agent_metadata, METH_VARARGS, NULL},
    {"agent_return_address", agent_return_address, METH_O, NULL},
    {"agent_counters", agent_counters, METH_O, NULL},
    {"agent_names", agent_names, METH_VARARGS, NULL},
    {"agent_publish", agent_publish, METH_VARARGS, NULL},
    {"notification_take", notification_take, METH_VARARGS, NULL},
    {"notification_fd", notification_fd, METH_O, NULL},
    {"queue_duplicate_fd", queue_duplicate_fd, METH_VARARGS, NULL},
    {0},
};
