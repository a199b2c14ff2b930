/* Snapshots and deltas. Every buffer is measured here. Only the addresses in a table of spans are
 * taken on trust, and the package gets those from arrays that it holds. */
#include "native.h"

#include "dlpack.h"

static PyObject *tuple_of(const int64_t *numbers, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* (address, GPU or -1, read-only, DLPack's type code or -1, item size, shape, strides) */
static PyObject *array_describe(PyObject *Py_UNUSED(module), PyObject *source)
{
    struct array array;
    struct loan *loan = loan_begin(source, &array);
    if (!loan)
        return NULL;
    const struct dlpack_tensor *tensor = NULL;
    if (loan->legacy)
        tensor = &loan->legacy->tensor;
    if (loan->versioned)
        tensor = &loan->versioned->tensor;
    int device = -1;
    int type = -1;
    if (tensor)
        type = tensor->type;
    if (tensor && array.memory == PLAIT_MEMORY_CUDA)
        device = tensor->device_id;
    loan_end(loan);
    return Py_BuildValue("NiOiLNN", PyLong_FromVoidPtr(array.start), device,
                         as_bool(array.read_only), type, (long long)array.item_bytes,
                         tuple_of(array.shape, array.dimensions),
                         tuple_of(array.stride_bytes, array.dimensions));
}

static PyObject *workspace_create(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device = 0;
    if (!PyArg_ParseTuple(arguments, "i", &device))
        return NULL;
    plait_workspace *workspace = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    plait_status status = plait_workspace_create(device, &workspace);
    PyEval_RestoreThread(thread);
    return handle_new(status, WORKSPACE, workspace);
}

static PyObject *workspace_wait(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle, *number;
    if (!PyArg_ParseTuple(arguments, "OO", &handle, &number))
        return NULL;
    void *stream = PyLong_AsVoidPtr(number);
    plait_workspace *workspace = NULL;
    if (PyErr_Occurred() || !(workspace = handle_get(handle, WORKSPACE)))
        return NULL;
    PyThreadState *thread = handle_enter(handle);
    plait_status status = plait_workspace_wait(workspace, stream);
    handle_leave(handle, thread);
    return none_or_raise(status);
}

static PyObject *workspace_pin(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *handle = NULL;
    Py_buffer memory;
    int pins = 0;
    if (!PyArg_ParseTuple(arguments, "Ow*p", &handle, &memory, &pins))
        return NULL;
    PyObject *result = NULL;
    plait_workspace *workspace = handle_get(handle, WORKSPACE);
    if (workspace) {
        PyThreadState *thread = handle_enter(handle);
        plait_status status = pins ? plait_workspace_pin(workspace, memory.buf, memory.len)
                                   : plait_workspace_unpin(workspace, memory.buf);
        handle_leave(handle, thread);
        result = none_or_raise(status);
    }
    PyBuffer_Release(&memory);
    return result;
}

enum buffer {
    SPANS,
    SNAPSHOT,
    DIGESTS,
    STARTS,
    CHANGES,
    BUFFER_COUNT
};

enum call {
    SAVE,
    LOAD,
    FIND,
    APPLY,
    PREDICT,
    CUT,
    CALL_COUNT
};

/* The buffers are whole: they begin with slab 0, whichever slabs the call is for. */
struct request {
    enum call call;
    Py_buffer buffers[BUFFER_COUNT];
    plait_slabs slabs;
    plait_delta delta;
    uint32_t *counts, *found;
};

static bool borrow(PyObject *source, Py_buffer *buffer, bool writes, size_t alignment)
{
    if (source == Py_None)
        return true;
    if (PyObject_GetBuffer(source, buffer, writes ? PyBUF_WRITABLE : PyBUF_SIMPLE))
        return false;
    if (buffer->len && (uintptr_t)buffer->buf % alignment)
        return raise_error(PLAIT_ERR_INVALID, "a table is not aligned to its numbers");
    return true;
}

/* The item `first` of a buffer that must have `end` of them, or NULL if none was given. */
static bool locate(const Py_buffer *buffer, size_t item_bytes, uint64_t first, uint64_t end,
                   void **item)
{
    if (!buffer->obj)
        return true;
    if (end > (size_t)buffer->len / item_bytes)
        return raise_error(PLAIT_ERR_RANGE, "a buffer is too short for the slabs");
    *item = (char *)buffer->buf + first * item_bytes;
    return true;
}

static bool lay_out(struct request *request)
{
    const Py_buffer *buffers = request->buffers;
    plait_slabs *slabs = &request->slabs;
    uint64_t first = slabs->first;
    uint64_t end = first + slabs->count;
    if (!locate(&buffers[DIGESTS], sizeof(plait_digest), first, end, (void **)&slabs->digests))
        return false;
    slabs->spans = buffers[SPANS].buf;
    slabs->span_count = buffers[SPANS].len / sizeof(plait_span);
    if (request->call == CUT) { /* the snapshot and the delta are the source's */
        first = 0;
        end = buffers[SNAPSHOT].len / PLAIT_SLAB_BYTES;
    }
    request->delta.changes = buffers[CHANGES].buf;
    request->delta.change_count = buffers[CHANGES].len / sizeof(uint32_t);
    return locate(&buffers[SNAPSHOT], PLAIT_SLAB_BYTES, first, end, &slabs->snapshot) &&
           locate(&buffers[STARTS], sizeof(uint64_t), first, end + 1,
                  (void **)&request->delta.starts);
}

/* Needs no GIL. */
static plait_status make_call(struct request *request)
{
    plait_slabs *slabs = &request->slabs;
    switch (request->call) {
    case SAVE:
        return plait_snapshot_save(slabs);
    case LOAD:
        return plait_snapshot_load(slabs);
    case FIND:
        return plait_delta_find(slabs, request->counts, &request->found);
    case APPLY:
        return plait_delta_apply(slabs, &request->delta);
    case PREDICT:
        return plait_delta_predict(slabs, &request->delta);
    default:
        return plait_snapshot_cut(
            slabs, slabs->snapshot, request->buffers[SNAPSHOT].len / PLAIT_SLAB_BYTES,
            request->delta.starts ? &request->delta : NULL, request->counts, &request->found);
    }
}

/* (counts, changes) for a call that finds a delta, and otherwise None. */
static PyObject *run_request(struct request *request, PyObject *handle)
{
    uint64_t count = request->slabs.count;
    if (!lay_out(request) || !(request->counts = allocate(count + 1, sizeof(uint32_t))))
        return NULL;
    plait_status status = PLAIT_OK;
    if (handle == Py_None) {
        PyThreadState *thread = PyEval_SaveThread();
        status = make_call(request);
        PyEval_RestoreThread(thread);
    } else {
        if (!(request->slabs.workspace = handle_get(handle, WORKSPACE)))
            return NULL;
        PyThreadState *thread = handle_enter(handle);
        status = make_call(request);
        handle_leave(handle, thread);
    }
    if (status || !request->found)
        return none_or_raise(status);
    size_t total = 0;
    for (uint64_t i = 0; i < count; i++)
        total += request->counts[i];
    return Py_BuildValue("y#y#", request->counts, (Py_ssize_t)(count * sizeof(uint32_t)),
                         request->found, (Py_ssize_t)(total * sizeof(uint32_t)));
}

static int parse_call(PyObject *name, void *call)
{
    static const char *const names[] = {"save", "load", "find", "apply", "predict", "cut"};
    for (enum call each = 0; each < CALL_COUNT && PyUnicode_Check(name); each++) {
        *(enum call *)call = each;
        if (PyUnicode_CompareWithASCIIString(name, names[each]) == 0)
            return true;
    }
    PyErr_Format(PyExc_TypeError, "%R is not a call on slabs", name);
    return false;
}

static PyObject *slabs_run(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct request request = {.slabs = PLAIT_INIT(plait_slabs)};
    PyObject *workspace, *sources[BUFFER_COUNT];
    int pinned = 0;
    if (!PyArg_ParseTuple(arguments, "O&OOO&O&OpOOO", parse_call, &request.call, &workspace,
                          &sources[SPANS], parse_amount, &request.slabs.first, parse_amount,
                          &request.slabs.count, &sources[SNAPSHOT], &pinned, &sources[DIGESTS],
                          &sources[STARTS], &sources[CHANGES]))
        return NULL;
    request.slabs.pinned = pinned;
    Py_buffer *buffers = request.buffers;
    PyObject *result = NULL;
    if (borrow(sources[SPANS], &buffers[SPANS], false, sizeof(uint64_t)) &&
        borrow(sources[SNAPSHOT], &buffers[SNAPSHOT], request.call == SAVE, 1) &&
        borrow(sources[DIGESTS], &buffers[DIGESTS], true, sizeof(uint64_t)) &&
        borrow(sources[STARTS], &buffers[STARTS], false, sizeof(uint64_t)) &&
        borrow(sources[CHANGES], &buffers[CHANGES], false, sizeof(uint32_t)))
        result = run_request(&request, workspace);
    for (enum buffer each = 0; each < BUFFER_COUNT; each++)
        PyBuffer_Release(&buffers[each]);
    PyMem_Free(request.counts);
    plait_free(request.found);
    return result;
}

PyMethodDef delta_functions[] = {
    {"array_describe", array_describe, METH_O, NULL},
    {"workspace_create", workspace_create, METH_VARARGS, NULL},
    {"workspace_wait", workspace_wait, METH_VARARGS, NULL},
    {"workspace_pin", workspace_pin, METH_VARARGS, NULL},
    {"slabs_run", slabs_run, METH_VARARGS, NULL},
    {0},
};
