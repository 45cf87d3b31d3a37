/* Small things that several of the binding's types need. */
#include "python/objects.h"

#include "core/pool.h"

enum {
    SIGNAL_CHECK_NS = 50000000
};

PyObject *py_helper(const char *module, const char *name, PyObject **cache)
{
    if (!*cache) {
        PY_SCOPED PyObject *imported = PyImport_ImportModule(module);
        *cache = imported ? PyObject_GetAttrString(imported, name) : NULL;
    }
    return *cache;
}

int py_numbers_from(PyObject *object, void *numbers)
{
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || PyArray_TYPE(array) != NPY_INT64 ||
        PyArray_NDIM(array) != 1 || !PyArray_ISCARRAY_RO(array)) {
        PyErr_SetString(PyExc_TypeError, "expected a contiguous int64 array of one axis");
        return 0;
    }
    *(py_numbers *)numbers = (py_numbers){PyArray_DATA(array), (uint64_t)PyArray_DIM(array, 0)};
    return 1;
}

bool py_check_indices(const dls_arena *arena, py_numbers indices)
{
    for (uint64_t i = 0; i < indices.count; i++)
        if ((uint64_t)indices.items[i] >= arena->count) {
            PyErr_Format(PyExc_IndexError, "index %ld is out of range for %lu records",
                         indices.items[i], arena->count);
            return false;
        }
    return true;
}

bool py_await(dls_work *work)
{
    bool is_done = dls_work_wait(work, 0);
    while (!is_done && PyErr_CheckSignals() == 0) {
        PyThreadState *thread = PyEval_SaveThread();
        is_done = dls_work_wait(work, SIGNAL_CHECK_NS);
        PyEval_RestoreThread(thread);
    }
    return is_done;
}
