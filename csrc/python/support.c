/* Small things that several of the binding's types need. */
#include "python/objects.h"

#include "base/pool.h"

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

/* Without branches, so that it becomes vector code: a number out of range sets the sign bit. */
bool py_all_below(py_numbers numbers, uint64_t bound)
{
    uint64_t signs = 0;
    for (uint64_t i = 0; i < numbers.count; i++)
        signs |= (uint64_t)numbers.items[i] | (bound - 1 - (uint64_t)numbers.items[i]);
    return signs >> 63 == 0;
}

bool py_check_indices(const dls_arena *arena, py_numbers indices)
{
    if (py_all_below(indices, arena->count))
        return true;
    PyErr_Format(PyExc_IndexError, "an index is out of range for %lu records", arena->count);
    return false;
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
