/* One Python type for every handle. It keeps the library's rule that a handle is not used during or
 * after the call that frees it.
 *
 * The collector does not track handles: it could otherwise clear a lender, such as a memoryview,
 * while peers still write to its memory. */
#include "native.h"

#include <structmember.h>

#include <pthread.h>
#include <unistd.h>

enum {
    CLOSE_POLL_US = 200
};

static const char *const kind_names[] = {
    [AGENT] = "agent", [PEER] = "peer",         [REGION] = "region",      [GRANT] = "grant",
    [PIECES] = "list", [TRANSFER] = "transfer", [WORKSPACE] = "workspace"};

static PyTypeObject *handle_type;
static unsigned fork_count;

/* Needs no GIL. */
static void free_pointer(enum kind kind, void *pointer)
{
    switch (kind) {
    case AGENT:
        plait_agent_destroy(pointer);
        break;
    case PEER:
        plait_peer_close(pointer);
        break;
    case REGION:
        plait_region_close(pointer);
        break;
    case GRANT:
        plait_grant_revoke(pointer);
        break;
    case PIECES:
        plait_pieces_release(pointer);
        break;
    case TRANSFER:
        plait_transfer_release(pointer);
        break;
    case WORKSPACE:
        plait_workspace_destroy(pointer);
        break;
    }
}

PyObject *handle_new(plait_status status, enum kind kind, void *pointer)
{
    if (status)
        return raise_last_error(status);
    struct handle *handle = as_handle(PyType_GenericAlloc(handle_type, 0));
    if (!handle) {
        free_pointer(kind, pointer);
        return NULL;
    }
    handle->kind = kind;
    handle->pointer = pointer;
    handle->fork_count = fork_count;
    return &handle->ob_base;
}

void *handle_get(PyObject *object, enum kind kind)
{
    if (!Py_IS_TYPE(object, handle_type) || as_handle(object)->kind != kind)
        return PyErr_Format(PyExc_TypeError, "expected the handle of one %s", kind_names[kind]);
    if (!as_handle(object)->pointer)
        return raise_error(PLAIT_ERR_STALE, "the %s is closed", kind_names[kind]);
    return as_handle(object)->pointer;
}

plait_region **handle_get_regions(PyObject *tuple, bool *any_read_only)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    plait_region **regions = count < 0 ? NULL : allocate(count, sizeof *regions);
    for (Py_ssize_t i = 0; regions && i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (!(regions[i] = handle_get(item, REGION))) {
            PyMem_Free(regions);
            return NULL;
        }
        *any_read_only |= as_handle(item)->read_only;
    }
    return regions;
}

PyThreadState *handle_enter(PyObject *object)
{
    as_handle(object)->users++;
    return PyEval_SaveThread();
}

/* In this order, since a daemon thread never gets the GIL back once the interpreter is exiting. */
void handle_leave(PyObject *object, PyThreadState *thread)
{
    as_handle(object)->users--;
    PyEval_RestoreThread(thread);
}

static bool must_stop_waiting(void *context)
{
    const struct long_wait *wait = context;
    return as_handle(wait->handle)->closing || __atomic_load_n(wait->stopped, __ATOMIC_RELAXED);
}

bool long_wait_begin(struct long_wait *wait)
{
    wait->stopped = PyByteArray_AsString(wait->stop);
    plait_status status = plait_thread_set_interrupt(must_stop_waiting, wait);
    if (status) {
        raise_last_error(status);
        return false;
    }
    wait->thread = handle_enter(wait->handle);
    return true;
}

void long_wait_end(struct long_wait *wait)
{
    plait_thread_set_interrupt(NULL, NULL);
    handle_leave(wait->handle, wait->thread);
}

/* A second closer waits for the first, so that to both a return means that it is closed. */
static void free_when_unused(struct handle *handle, void *pointer)
{
    if (pointer)
        handle->closing = true;
    PyThreadState *thread = PyEval_SaveThread();
    if (pointer) {
        while (handle->users > 0)
            usleep(CLOSE_POLL_US);
        free_pointer(handle->kind, pointer);
        handle->closing = false;
    } else {
        while (handle->closing)
            usleep(CLOSE_POLL_US);
    }
    PyEval_RestoreThread(thread);
}

static void close_handle(struct handle *handle)
{
    void *pointer = handle->pointer;
    struct loan *loan = handle->loan;
    handle->pointer = handle->loan = NULL;
    /* Giving up the GIL can cost milliseconds, and these never wait. A fork leaves no thread to
     * wait for. */
    bool at_once = handle->kind == PIECES || handle->kind == TRANSFER ||
                   (handle->kind == REGION && pointer && !loan) || handle->fork_count != fork_count;
    if (at_once)
        free_pointer(handle->kind, pointer);
    else if (pointer || handle->closing)
        free_when_unused(handle, pointer);
    loan_end(loan);
}

static PyObject *close_method(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    /* These last as long as their object, so a call that was given one needs no other guard. */
    if (as_handle(object)->kind != PIECES && as_handle(object)->kind != TRANSFER)
        close_handle(as_handle(object));
    Py_RETURN_NONE;
}

static void deallocate(PyObject *object)
{
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (as_handle(object)->weak_references)
        PyObject_ClearWeakRefs(object);
    close_handle(as_handle(object));
    PyObject_Free(object);
    Py_DECREF(type);
}

static void count_fork(void)
{
    fork_count++;
}

bool handles_init(PyObject *module)
{
    static PyMethodDef methods[] = {{"close", close_method, METH_NOARGS, NULL}, {0}};
    static PyMemberDef members[] = {{"__weaklistoffset__", T_PYSSIZET,
                                     offsetof(struct handle, weak_references), READONLY, NULL},
                                    {0}};
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};
    static PyType_Spec spec = {.name = "plait._native.Handle",
                               .basicsize = sizeof(struct handle),
                               .flags =
                                   Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
                               .slots = slots};
    if (pthread_atfork(NULL, NULL, count_fork)) {
        PyErr_NoMemory();
        return false;
    }
    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return handle_type && PyModule_AddType(module, handle_type) == 0;
}
