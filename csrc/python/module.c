/* The module dlstore._core. Its stubs, in _core.pyi, say what everything is for. */
#define DLS_IMPORTS_NUMPY
#include "python/binding.h"

#include "io/io.h"
#include "media/decoder.h"

static PyObject *io_uring_errno(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromLong(dls_io_uring_errno());
}

static PyObject *io_backend(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    dls_io_read_environment();
    return PyUnicode_FromString(dls_io_uses_uring() ? "io_uring" : "threads");
}

static PyObject *decode_key(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *key;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &key, &size))
        return NULL;
    PyObject *object = py_read_key((dls_bytes){(const uint8_t *)key, (uint64_t)size});
    return object || !py_error_to_core() ? object : py_raise();
}

static PyObject *check_storable(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *record, *trail;
    DLS_CLEANUP(dls_encoder_free) dls_encoder encoder = {.apart_from = DLS_PAGE};
    PY_SCOPED PyObject *kept = PyList_New(0);
    if (!kept || !PyArg_ParseTuple(arguments, "OO!", &record, &PyList_Type, &trail) ||
        !py_encode(&encoder, record, kept, trail))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *is_sound_image(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const uint8_t *file;
    Py_ssize_t size;
    int everything;
    if (!PyArg_ParseTuple(arguments, "y#p", &file, &size, &everything))
        return NULL;
    dls_image_verdict verdict;
    PyThreadState *thread = PyEval_SaveThread();
    bool ok = dls_image_check((dls_bytes){file, (uint64_t)size}, everything, &verdict);
    PyEval_RestoreThread(thread);
    if (!ok)
        return py_raise();
    return verdict == DLS_IMAGE_UNKNOWN ? Py_NewRef(Py_None)
                                        : PyBool_FromLong(verdict == DLS_IMAGE_SOUND);
}

static PyMethodDef functions[] = {
    {"io_backend", io_backend, METH_NOARGS,
     "io_backend()\n--\n\nWhat reads ahead in this process: \"io_uring\" or \"threads\"."},
    {"io_uring_errno", io_uring_errno, METH_NOARGS, NULL},
    {"decode_key", decode_key, METH_VARARGS, NULL},
    {"check_storable", check_storable, METH_VARARGS, NULL},
    {"is_sound_image", is_sound_image, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "dlstore._core", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void)
{
    import_array();
    PyTypeObject *types[] = {&py_view_type,      &py_pipeline_type, &py_fields_type,
                             &py_indexable_type, &py_ticket_type,   &py_writer_type,
                             &py_gather_type,    &py_task_type,     &py_pool_type,
                             &py_mapping_type,   &py_session_type};
    PY_SCOPED PyObject *module = PyModule_Create(&definition);
    if (!module || PyModule_AddFunctions(module, py_view_functions) < 0 ||
        PyModule_AddFunctions(module, py_order_functions) < 0 ||
        PyModule_AddFunctions(module, py_memory_functions) < 0 ||
        PyModule_AddFunctions(module, py_remote_functions) < 0 ||
        PyModule_AddFunctions(module, py_token_functions) < 0 ||
        PyModule_AddFunctions(module, py_mixture_functions) < 0 ||
        PyModule_AddFunctions(module, py_mix_functions) < 0)
        return NULL;
#ifdef Py_GIL_DISABLED
    if (PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        return NULL;
#endif
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]) < 0)
            return NULL;
    return py_guard_environment() ? Py_NewRef(module) : NULL;
}
