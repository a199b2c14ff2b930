/* The module itself, and conversions that every part needs. */
#include "native.h"

static PyObject *error_classes; /* by status; the package fills it */

void *raise_error(plait_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    if (!message)
        return NULL;
    PyObject *class = PyObject_CallMethod(error_classes, "get", "iO", status, PyExc_RuntimeError);
    if (class)
        PyErr_SetObject(class, message);
    Py_XDECREF(class);
    Py_DECREF(message);
    return NULL;
}

void *raise_last_error(plait_status status)
{
    return raise_error(status, "%s", plait_last_error());
}

PyObject *none_or_raise(plait_status status)
{
    if (status)
        return raise_last_error(status);
    Py_RETURN_NONE;
}

PyObject *take_bytes(plait_status status, void *bytes, size_t size)
{
    if (status)
        return raise_last_error(status);
    PyObject *copy = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
    plait_free(bytes);
    return copy;
}

PyObject *decode(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

int parse_amount(PyObject *number, void *amount)
{
    int overflow = 0;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (value < 0 && !PyErr_Occurred())
        raise_error(PLAIT_ERR_RANGE, "%R is out of range for an offset, a size or a count", number);
    *(uint64_t *)amount = (uint64_t)value;
    return value >= 0;
}

void *allocate(size_t count, size_t size)
{
    void *memory = PyMem_Calloc(count, size);
    if (!memory)
        return raise_error(PLAIT_ERR_NO_MEMORY, "no memory for %zu entries", count);
    return memory;
}

static PyObject *advice(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int status = 0;
    if (!PyArg_ParseTuple(arguments, "i", &status))
        return NULL;
    return PyLong_FromLong(plait_status_advice(status));
}

static PyObject *cpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLong(plait_cpu_count());
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {
        {"advice", advice, METH_VARARGS, NULL}, {"cpu_count", cpu_count, METH_NOARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "plait._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (!module || !handles_init(module) || !(error_classes = PyDict_New()) ||
        PyModule_AddObjectRef(module, "error_classes", error_classes) ||
        PyModule_AddStringConstant(module, "version", plait_version()) ||
        PyModule_AddFunctions(module, agent_functions) ||
        PyModule_AddFunctions(module, region_functions) ||
        PyModule_AddFunctions(module, peer_functions) ||
        PyModule_AddFunctions(module, pieces_functions) ||
        PyModule_AddFunctions(module, transfer_functions) ||
        PyModule_AddFunctions(module, delta_functions))
        Py_CLEAR(module);
    return module;
}
