/* The module dlstore._core, and the one place where C errors become exceptions. */
#define DLS_IMPORTS_NUMPY
#include "python/binding.h"

static void raise_ours(const char *name, PyObject *text)
{
    PY_SCOPED PyObject *errors = PyImport_ImportModule("dlstore.errors");
    PY_SCOPED PyObject *type = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (type)
        PyErr_SetObject(type, text);
}

PyObject *py_raise(void)
{
    const dls_error *error = dls_error_last();
    if (error->kind == DLS_NO_MEMORY)
        return PyErr_NoMemory();
    PY_SCOPED PyObject *text = PyUnicode_DecodeFSDefault(error->text);
    if (!text)
        return NULL;
    if (error->kind == DLS_SYSTEM) {
        errno = error->number;
        PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, text);
    } else if (error->kind == DLS_FORMAT || error->kind == DLS_CORRUPT) {
        raise_ours(error->kind == DLS_FORMAT ? "FormatError" : "CorruptError", text);
    } else {
        PyErr_SetObject(error->kind == DLS_INDEX ? PyExc_IndexError : PyExc_ValueError, text);
    }
    return NULL;
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "dlstore._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void)
{
    import_array();
    PY_SCOPED PyObject *module = PyModule_Create(&definition);
    if (!module || !py_order_register(module) || !py_pipeline_register(module))
        return NULL;
    return Py_NewRef(module);
}
