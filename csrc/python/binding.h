/* What all files of the binding share. Include it first. */
#ifndef DLS_BINDING_H
#define DLS_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL dlstore_numpy_api
#ifndef DLS_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "base/sys.h"

/* Raises the calling thread's last dls_error as a Python exception, and returns NULL. */
PyObject *py_raise(void);

/* `PY_SCOPED PyObject *x = ...;` drops its reference when it goes out of scope. */
#define PY_SCOPED DLS_CLEANUP(py_release_at)
static inline void py_release_at(void *pointer_to_object)
{
    Py_XDECREF(*(PyObject **)pointer_to_object);
}

/* Each adds its file's types and functions to the module; false means that an exception is set. */
bool py_order_register(PyObject *module);
bool py_pipeline_register(PyObject *module);

/* The pipeline inside a _core.Pipeline, or NULL with a TypeError. */
const struct dls_pipeline *py_pipeline_get(PyObject *object);

#endif
