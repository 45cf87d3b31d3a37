/* The one place where the core's errors become exceptions. */
#include "python/binding.h"

static PyObject *corrupt_error(void)
{
    static PyObject *type;
    return py_helper("dlstore.errors", "CorruptError", &type);
}

static PyObject *type_for(dls_error_kind kind)
{
    static PyObject *format_error;
    if (kind == DLS_FORMAT)
        return py_helper("dlstore.errors", "FormatError", &format_error);
    if (kind == DLS_CORRUPT)
        return corrupt_error();
    return kind == DLS_INDEX ? PyExc_IndexError : PyExc_ValueError;
}

/* It has no index: the record is not at fault, and must not be skipped. */
static PyObject *raise_remote(int number, PyObject *text)
{
    static PyObject *make;
    PY_SCOPED PyObject *exception = py_helper("dlstore.errors", "remote_error", &make)
                                        ? PyObject_CallFunction(make, "iO", number, text)
                                        : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    return NULL;
}

PyObject *py_raise(void)
{
    const dls_error *error = dls_error_last();
    dls_error_kind kind = error->kind;
    int number = error->number;
    int64_t index = error->index;
    if (py_raise_interruption())
        return NULL;
    /* While 16 are alive, PyErr_NoMemory gives one shared error, which never frees its frames. */
    if (kind == DLS_NO_MEMORY) {
        PyErr_SetNone(PyExc_MemoryError);
        return NULL;
    }
    PY_SCOPED PyObject *text = PyUnicode_DecodeFSDefault(error->text);
    if (text && kind == DLS_REMOTE)
        return raise_remote(number, text);
    PyObject *type = !text ? NULL : kind == DLS_SYSTEM ? PyExc_OSError : type_for(kind);
    if (!type)
        return NULL;
    PY_SCOPED PyObject *exception =
        kind == DLS_SYSTEM ? PyObject_CallFunction(type, "isO", number, strerror(number), text)
                           : PyObject_CallOneArg(type, text);
    PY_SCOPED PyObject *value = exception ? PyLong_FromLong(index) : NULL;
    if (value && (index < 0 || PyObject_SetAttrString(exception, "index", value) == 0))
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    return NULL;
}

bool py_error_to_core(void)
{
    if (!PyErr_Occurred())
        return true;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    /* NumPy and the UTF-8 decoder answer malformed data with kinds of ValueError. */
    PyObject *corrupt = corrupt_error();
    PY_SCOPED PyObject *text = corrupt && (PyErr_GivenExceptionMatches(type, corrupt) ||
                                           PyErr_GivenExceptionMatches(type, PyExc_ValueError))
                                   ? PyObject_Str(value)
                                   : NULL;
    const char *cause = text ? PyUnicode_AsUTF8(text) : NULL;
    PyErr_Restore(type, value, traceback);
    if (!cause)
        return false;
    PyErr_Clear();
    dls_error_set(DLS_CORRUPT, "%s", cause);
    return true;
}

PyObject *py_blame(const dls_view *view, uint64_t index)
{
    if (!py_error_to_core())
        return NULL;
    dls_view_blame(view, index);
    return py_raise();
}
