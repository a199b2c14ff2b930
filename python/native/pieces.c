/* Makes lists of pieces from index arrays, tables, the layouts of views and other lists. */
#include "native.h"

enum {
    RANGE_COLUMNS = 3, /* offset, length, region */
    RUN_COLUMNS = 5,   /* then stride, count */
    MAX_VIEW_RUNS = 1 << 24,
};

static PyObject *wrap(plait_status status, plait_pieces *pieces, bool read_only)
{
    PyObject *handle = handle_new(status, PIECES, pieces);
    if (handle)
        as_handle(handle)->read_only = read_only;
    return handle;
}

static struct loan *borrow_integers(PyObject *source, int dimensions, struct array *array)
{
    struct loan *loan = loan_begin(source, array);
    if (!loan)
        return NULL;
    int64_t bytes = array->item_bytes;
    bool integers =
        array->item_kind != ITEM_OTHER && (bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8);
    if (array->memory != PLAIT_MEMORY_HOST)
        raise_error(PLAIT_ERR_INVALID, "indices must be in host memory, not on a GPU");
    else if (array->dimensions != dimensions)
        raise_error(PLAIT_ERR_INVALID, "expected a %d-dimensional array, not a %d-dimensional one",
                    dimensions, array->dimensions);
    else if (array->item_count && !integers)
        raise_error(PLAIT_ERR_INVALID, "expected an array of integers in the native byte order");
    else
        return loan;
    loan_end(loan);
    return NULL;
}

/* Unsigned values from 2^63 up come out negative, and are refused with the negative ones. */
static int64_t integer_at(const struct array *array, int64_t offset)
{
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        int64_t i64;
    } item;
    const char *at = array->start + offset;
    bool is_signed = array->item_kind == ITEM_SIGNED;
    switch (array->item_bytes) {
    case 1:
        memcpy(&item, at, 1);
        return is_signed ? (int8_t)item.u8 : (int64_t)item.u8;
    case 2:
        memcpy(&item, at, 2);
        return is_signed ? (int16_t)item.u16 : (int64_t)item.u16;
    case 4:
        memcpy(&item, at, 4);
        return is_signed ? (int32_t)item.u32 : (int64_t)item.u32;
    default:
        memcpy(&item, at, 8);
        return item.i64;
    }
}

/* Frees `indices` if it fails. */
static uint32_t *set_index(uint32_t *indices, size_t position, long long index)
{
    indices[position] = (uint32_t)index;
    if (index == indices[position])
        return indices;
    PyMem_Free(indices);
    if (PyErr_Occurred())
        return NULL;
    return raise_error(PLAIT_ERR_RANGE, "index %lld is out of range", index);
}

/* Negative if it fails. */
static long long index_of_item(PyObject *item)
{
    int overflow = 0;
    /* A plain integer runs no code, so it is read without a write to its count of references. */
    long long index = PyLong_CheckExact(item) ? PyLong_AsLongLongAndOverflow(item, &overflow) : -1;
    if (index >= 0)
        return index;
    if (PyBool_Check(item)) {
        raise_error(PLAIT_ERR_INVALID, "expected integers, not a mask of booleans");
        return -1;
    }
    Py_INCREF(item);
    index = PyLong_AsLongLongAndOverflow(item, &overflow);
    Py_DECREF(item);
    if (overflow)
        raise_error(PLAIT_ERR_RANGE, "an index does not fit in 63 bits");
    return index;
}

/* An item's __index__() may change the list, so each item is asked for anew. */
static uint32_t *read_index_list(PyObject *list, size_t *count)
{
    *count = PyList_Size(list);
    uint32_t *indices = allocate(*count, sizeof *indices);
    for (size_t i = 0; indices && i < *count; i++) {
        PyObject *item = PyList_GetItem(list, (Py_ssize_t)i);
        indices = set_index(indices, i, item ? index_of_item(item) : -1);
    }
    return indices;
}

static uint32_t *read_indices(PyObject *source, size_t *count)
{
    if (PyList_Check(source))
        return read_index_list(source, count);
    struct array array;
    struct loan *loan = borrow_integers(source, 1, &array);
    if (!loan)
        return NULL;
    *count = array.item_count;
    uint32_t *indices = allocate(*count, sizeof *indices);
    for (int64_t i = 0; indices && i < array.item_count; i++)
        indices = set_index(indices, i, integer_at(&array, i * array.stride_bytes[0]));
    loan_end(loan);
    return indices;
}

static PyObject *pieces_blocks(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tuple, *source;
    plait_block_shape shape;
    size_t count = 0;
    uint32_t *indices = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OO&O&O&O&O&", &PyTuple_Type, &tuple, &source, parse_amount,
                          &shape.size, parse_amount, &shape.offset, parse_amount, &shape.length,
                          parse_amount, &shape.stride, parse_amount, &shape.count) ||
        !(indices = read_indices(source, &count)))
        return NULL;
    PyObject *handle = NULL;
    bool read_only = false;
    plait_region **regions = handle_get_regions(tuple, &read_only);
    if (regions) {
        plait_pieces *pieces = NULL;
        plait_status status =
            plait_pieces_blocks(regions, PyTuple_Size(tuple), &shape, indices, count, &pieces);
        handle = wrap(status, pieces, read_only);
    }
    PyMem_Free(regions);
    PyMem_Free(indices);
    return handle;
}

static PyObject *pieces_select(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *whole, *source;
    plait_pieces *from = NULL;
    size_t count = 0;
    uint32_t *indices = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &whole, &source) ||
        !(from = handle_get(whole, PIECES)) || !(indices = read_indices(source, &count)))
        return NULL;
    plait_pieces *pieces = NULL;
    plait_status status = plait_pieces_select(from, indices, count, &pieces);
    PyMem_Free(indices);
    return wrap(status, pieces, as_handle(whole)->read_only);
}

static PyObject *pieces_run(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *region = NULL;
    plait_run run;
    if (!PyArg_ParseTuple(arguments, "OO&O&O&O&", &region, parse_amount, &run.offset, parse_amount,
                          &run.length, parse_amount, &run.stride, parse_amount, &run.count) ||
        !(run.region = handle_get(region, REGION)))
        return NULL;
    plait_pieces *pieces = NULL;
    plait_status status = plait_pieces_runs(&run, 1, &pieces);
    return wrap(status, pieces, as_handle(region)->read_only);
}

static bool read_row(const struct array *table, int64_t row, plait_region **regions,
                     Py_ssize_t region_count, plait_run *run)
{
    int64_t cells[RUN_COLUMNS] = {[RUN_COLUMNS - 1] = 1};
    for (int i = 0; i < table->shape[1]; i++) {
        cells[i] = integer_at(table, row * table->stride_bytes[0] + i * table->stride_bytes[1]);
        if (cells[i] < 0)
            return raise_error(PLAIT_ERR_RANGE, "row %zd holds a negative number", row);
    }
    if (cells[2] >= region_count)
        return raise_error(PLAIT_ERR_RANGE, "row %zd names region %zd, but only %zd were given",
                           row, cells[2], region_count);
    *run = (plait_run){regions[cells[2]], cells[0], cells[1], cells[3], cells[4]};
    return true;
}

static PyObject *list_of_rows(PyObject *tuple, const struct array *table)
{
    if (table->shape[1] != RANGE_COLUMNS && table->shape[1] != RUN_COLUMNS)
        return raise_error(PLAIT_ERR_INVALID,
                           "a row is (offset, length, region), and then perhaps (stride, count)");
    bool read_only = false;
    int64_t count = table->shape[0];
    plait_region **regions = handle_get_regions(tuple, &read_only);
    plait_run *runs = regions ? allocate(count, sizeof *runs) : NULL;
    bool valid = runs != NULL;
    for (int64_t i = 0; valid && i < count; i++)
        valid = read_row(table, i, regions, PyTuple_Size(tuple), &runs[i]);
    PyObject *handle = NULL;
    if (valid) {
        plait_pieces *pieces = NULL;
        plait_status status = plait_pieces_runs(runs, count, &pieces);
        handle = wrap(status, pieces, read_only);
    }
    PyMem_Free(runs);
    PyMem_Free(regions);
    return handle;
}

static PyObject *pieces_table(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tuple, *source;
    struct array table;
    struct loan *loan = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &tuple, &source) ||
        !(loan = borrow_integers(source, 2, &table)))
        return NULL;
    PyObject *handle = list_of_rows(tuple, &table);
    loan_end(loan);
    return handle;
}

/* The innermost dimension of a folded view is a run, unless it steps backwards, and the others
 * repeat it. An offset before the region wraps to one past its end, which the library refuses. */
static plait_run *runs_of_view(const struct array *view, plait_run first, size_t *count)
{
    int outers = view->dimensions;
    first.length = view->item_bytes;
    first.count = 1;
    if (outers && view->stride_bytes[outers - 1] >= 0) {
        first.stride = view->stride_bytes[--outers];
        first.count = view->shape[outers];
    }
    *count = view->item_count / first.count;
    if (*count > MAX_VIEW_RUNS)
        return raise_error(PLAIT_ERR_LIMIT, "the view takes %zu strided runs; the limit is %d",
                           *count, MAX_VIEW_RUNS);
    plait_run *runs = allocate(*count, sizeof *runs);
    for (size_t i = 0; runs && i < *count; i++) {
        runs[i] = first;
        size_t rest = i;
        for (int outer = outers - 1; outer >= 0; outer--) {
            runs[i].offset += rest % view->shape[outer] * view->stride_bytes[outer];
            rest /= view->shape[outer];
        }
    }
    return runs;
}

static PyObject *list_of_layout(const struct array *folded, plait_run first, bool read_only)
{
    size_t count = 0;
    plait_run *runs = runs_of_view(folded, first, &count);
    if (!runs)
        return NULL;
    plait_pieces *pieces = NULL;
    plait_status status = plait_pieces_runs(runs, count, &pieces);
    PyMem_Free(runs);
    return wrap(status, pieces, read_only);
}

static PyObject *list_of_view(PyObject *handle, struct array *view)
{
    plait_run first = {.region = handle_get(handle, REGION)};
    if (!first.region)
        return NULL;
    plait_region_info info = PLAIT_INIT(plait_region_info);
    plait_region_describe(first.region, &info);
    array_fold(view);
    first.offset = view->item_bytes ? (uintptr_t)view->start - info.address : 0;
    bool inside = info.memory == view->memory && first.offset < info.size;
    if (info.remote || (view->item_bytes && !inside))
        return raise_error(PLAIT_ERR_RANGE, "the array is not a view of this region's memory");
    return list_of_layout(view, first, as_handle(handle)->read_only || view->read_only);
}

static PyObject *pieces_view(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *region, *source;
    struct array view;
    struct loan *loan = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &region, &source) || !(loan = loan_begin(source, &view)))
        return NULL;
    PyObject *handle = list_of_view(region, &view);
    loan_end(loan);
    return handle;
}

/* `dimensions` has a (count, stride in bytes) for each. */
static bool read_layout(PyObject *dimensions, struct array *layout)
{
    if (PyTuple_Size(dimensions) > MAX_DIMENSIONS)
        return raise_error(PLAIT_ERR_LIMIT, "an array has at most %d dimensions", MAX_DIMENSIONS);
    layout->dimensions = (int)PyTuple_Size(dimensions);
    layout->item_count = 1;
    int64_t bytes = layout->item_bytes;
    for (int i = 0; i < layout->dimensions; i++) {
        if (!PyArg_Parse(PyTuple_GetItem(dimensions, i), "(O&l)", parse_amount, &layout->shape[i],
                         &layout->stride_bytes[i]))
            return false;
        if (__builtin_mul_overflow(bytes, layout->shape[i], &bytes) ||
            __builtin_mul_overflow(layout->item_count, layout->shape[i], &layout->item_count))
            return raise_error(PLAIT_ERR_LIMIT, "the array's size does not fit in 63 bits");
    }
    return true;
}

/* As a view, but of any region, and with no memory behind it. */
static PyObject *pieces_layout(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *region, *dimensions;
    plait_run first = {0};
    struct array layout = {0};
    if (!PyArg_ParseTuple(arguments, "OO&O&O!", &region, parse_amount, &first.offset, parse_amount,
                          &layout.item_bytes, &PyTuple_Type, &dimensions) ||
        !read_layout(dimensions, &layout) || !(first.region = handle_get(region, REGION)))
        return NULL;
    array_fold(&layout);
    if (!layout.item_bytes)
        first.offset = 0;
    return list_of_layout(&layout, first, as_handle(region)->read_only);
}

static PyObject *pieces_join(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    if (!PyTuple_Check(tuple))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of lists");
    Py_ssize_t count = PyTuple_Size(tuple);
    plait_pieces **lists = allocate(count, sizeof *lists);
    bool valid = lists != NULL;
    bool read_only = false;
    for (Py_ssize_t i = 0; valid && i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        lists[i] = handle_get(item, PIECES);
        valid = lists[i] != NULL;
        read_only |= valid && as_handle(item)->read_only;
    }
    PyObject *handle = NULL;
    if (valid) {
        plait_pieces *pieces = NULL;
        plait_status status = plait_pieces_join(lists, count, &pieces);
        handle = wrap(status, pieces, read_only);
    }
    PyMem_Free(lists);
    return handle;
}

static PyObject *pieces_bytes(PyObject *Py_UNUSED(module), PyObject *handle)
{
    plait_pieces *pieces = handle_get(handle, PIECES);
    return pieces ? PyLong_FromUnsignedLongLong(plait_pieces_bytes(pieces)) : NULL;
}

PyMethodDef pieces_functions[] = {
    {"pieces_blocks", pieces_blocks, METH_VARARGS, NULL},
    {"pieces_select", pieces_select, METH_VARARGS, NULL},
    {"pieces_run", pieces_run, METH_VARARGS, NULL},
    {"pieces_table", pieces_table, METH_VARARGS, NULL},
    {"pieces_view", pieces_view, METH_VARARGS, NULL},
    {"pieces_layout", pieces_layout, METH_VARARGS, NULL},
    {"pieces_join", pieces_join, METH_O, NULL},
    {"pieces_bytes", pieces_bytes, METH_O, NULL},
    {0},
};
