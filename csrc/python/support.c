/* Small things that several of the binding's types need. */
#include "python/binding.h"

enum {
    SIGNAL_CHECK_NS = 50000000
};

#ifdef Py_GIL_DISABLED
/* The sanitizer cannot see the locks of an interpreter that was built without it. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define TELL_SANITIZER(event, object) __tsan_##event(object)
#else
#define TELL_SANITIZER(event, object)
#endif

void py_lock_begin(py_lock *lock, PyObject *object)
{
    PyCriticalSection_Begin(&lock->section, lock->object = object);
    TELL_SANITIZER(acquire, object);
}

void py_unlock(py_lock *lock)
{
    TELL_SANITIZER(release, lock->object);
    PyCriticalSection_End(&lock->section);
}
#endif

PyObject *py_slot_fill(void *slot, PyObject *made)
{
    PyObject *first = NULL;
    if (!made || __atomic_compare_exchange_n((PyObject **)slot, &first, made, false,
                                             __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return made;
    Py_DECREF(made);
    return first;
}

PyObject *py_helper(const char *module, const char *name, PyObject **cache)
{
    PyObject *found = py_slot_get(cache);
    if (found)
        return found;
    PY_SCOPED PyObject *imported = PyImport_ImportModule(module);
    return imported ? py_slot_fill(cache, PyObject_GetAttrString(imported, name)) : NULL;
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

static bool out_of_range(PyObject *index, uint64_t count)
{
    if (index)
        PyErr_Format(PyExc_IndexError, "index %S is out of range for %lu records", index, count);
    return false;
}

bool py_check_indices(const dls_view *view, py_numbers indices)
{
    /* Without branches, so that it becomes vector code: an index out of range sets the sign bit. */
    uint64_t signs = 0, at = 0;
    for (uint64_t i = 0; i < indices.count; i++)
        signs |= (uint64_t)indices.items[i] | (view->count - 1 - (uint64_t)indices.items[i]);
    if (signs >> 63 == 0)
        return true;
    while (at + 1 < indices.count && (uint64_t)indices.items[at] < view->count)
        at++;
    PY_SCOPED PyObject *index = PyLong_FromLong(indices.items[at]);
    return out_of_range(index, view->count);
}

int64_t py_index_from(PyObject *integer, uint64_t count)
{
    int overflow;
    int64_t index = PyLong_AsLongAndOverflow(integer, &overflow);
    if (index == -1 && PyErr_Occurred())
        return -1;
    index += index < 0 ? (int64_t)count : 0;
    return (!overflow && (uint64_t)index < count) || out_of_range(integer, count) ? index : -1;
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
