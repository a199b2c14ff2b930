/* plait._native: the C API as functions over opaque handles. The package above it gives them their
 * Python shape, but all that keeps the interpreter alive is here, whatever the caller does.
 *
 * Unless it says otherwise a function needs the GIL, and false or NULL means an exception is set.
 */
#ifndef PLAIT_PYTHON_NATIVE_H
#define PLAIT_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <plait/plait.h>

#include <string.h>

/* ---- module.c ---- */

/* Both raise the class of `status`, and return NULL. */
void *raise_error(plait_status status, const char *format, ...);
void *raise_last_error(plait_status status);
PyObject *none_or_raise(plait_status status);
/* Frees `bytes`, which a call that returned `status` made. */
PyObject *take_bytes(plait_status status, void *bytes, size_t size);
/* A peer's names need not be UTF-8. */
PyObject *decode(const char *text);
/* For "O&": an offset or a length, to uint64_t. */
int parse_amount(PyObject *number, void *amount);
/* Zeroed; free it with PyMem_Free(). */
void *allocate(size_t count, size_t size);

static inline double as_seconds(uint64_t ns)
{
    return (double)ns / 1e9;
}

/* A borrowed reference, for "O". */
static inline PyObject *as_bool(bool value)
{
    return value ? Py_True : Py_False;
}

/* ---- loan.c ---- */

enum {
    MAX_DIMENSIONS = 64
};

/* An object's memory, which stays where it is until loan_end(). */
struct loan {
    Py_buffer buffer;
    struct dlpack_legacy *legacy;
    struct dlpack_versioned *versioned;
};

enum item_kind {
    ITEM_OTHER,
    ITEM_SIGNED,
    ITEM_UNSIGNED,
};

struct array {
    char *start;
    plait_memory memory;
    bool read_only;
    enum item_kind item_kind;
    int64_t item_bytes;
    int64_t item_count;
    int dimensions;
    int64_t shape[MAX_DIMENSIONS];
    int64_t stride_bytes[MAX_DIMENSIONS];
};

/* Borrows from an object with the buffer protocol, or consumes a DLPack capsule. */
struct loan *loan_begin(PyObject *source, struct array *array);
/* May run Python code. An exception that is set stays set. */
void loan_end(struct loan *loan);
/* Folds dimensions that follow on in memory into each other, and the innermost into the item. What
 * is left of a contiguous array is one item and no dimensions. */
void array_fold(struct array *array);

/* ---- handle.c ---- */

enum kind {
    AGENT,
    PEER,
    REGION,
    GRANT,
    PIECES,
    TRANSFER,
    WORKSPACE,
};

struct handle {
    PyObject ob_base;
    PyObject *weak_references;
    enum kind kind;
    void *pointer;     /* NULL once closing has begun */
    struct loan *loan; /* a local region's memory */
    bool read_only;    /* of a region or of pieces; the library sees only the pages' rights */
    unsigned fork_count;
    _Atomic unsigned users; /* calls under way without the GIL */
    _Atomic bool closing;
};

bool handles_init(PyObject *module);
/* Takes `pointer`, which a call that returned `status` made. */
PyObject *handle_new(plait_status status, enum kind kind, void *pointer);
/* The pointer is good until the GIL is released or Python code runs, either of which may close the
 * handle. So ask for it after every argument has been converted. */
void *handle_get(PyObject *object, enum kind kind);
/* The same for a tuple of regions. Free the result with PyMem_Free(). */
plait_region **handle_get_regions(PyObject *tuple, bool *any_read_only);
/* Between these two the GIL is released, and whoever closes the handle waits: keep it short. */
PyThreadState *handle_enter(PyObject *object);
void handle_leave(PyObject *object, PyThreadState *thread);

/* A long wait for metadata. It ends early once the handle is being closed, or the first byte of the
 * bytearray `stop` is set. */
struct long_wait {
    PyObject *handle, *stop;
    const char *stopped;
    PyThreadState *thread;
};

/* As handle_enter() and handle_leave(). False with an exception set. */
bool long_wait_begin(struct long_wait *wait);
void long_wait_end(struct long_wait *wait);

static inline struct handle *as_handle(PyObject *object)
{
    return (struct handle *)object;
}

extern PyMethodDef agent_functions[], region_functions[], peer_functions[], pieces_functions[],
    transfer_functions[], delta_functions[];

#endif
