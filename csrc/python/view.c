/* _core.View, and the methods that every kind has. */
#include "python/binding.h"

#include "view/prefetch.h"
#include "view/survey.h"

static void view_dealloc(PyObject *self)
{
    dls_view *view = py_view_of(self);
    const dls_shards *shards = view->kind == &dls_shards_kind ? (dls_shards *)view : NULL;
    for (uint32_t i = 0; shards && i < shards->store_count; i++)
        for (uint32_t j = 0; j < shards->stores[i].layout_count; j++)
            py_layout_forget(&shards->stores[i].layouts[j]);
    py_layout_forget(&view->layout);
    view->own_fetching.is_unwanted = true;
    dls_view_release(view);
    Py_DECREF(((py_view *)self)->arguments);
    Py_TYPE(self)->tp_free(self);
}

static Py_ssize_t view_length(PyObject *self)
{
    return (Py_ssize_t)py_view_of(self)->count;
}

static bool is_list_of_ints(PyObject *object)
{
    for (Py_ssize_t i = 0; PyList_CheckExact(object) && i < PyList_GET_SIZE(object); i++)
        if (!PyLong_CheckExact(PyList_GET_ITEM(object, i)))
            return false;
    return PyList_CheckExact(object);
}

static PyObject *view_indices(PyObject *self, PyObject *given)
{
    static PyObject *as_indices;
    PY_LOCK(given);
    bool is_list = is_list_of_ints(given);
    PY_SCOPED PyObject *converted = NULL;
    py_numbers numbers = {NULL, is_list ? (uint64_t)PyList_GET_SIZE(given) : 0};
    if (!is_list && !py_numbers_from(given, &numbers)) {
        PyErr_Clear();
        if (!py_helper("dlstore.values.indices", "as_indices", &as_indices) ||
            !(converted = PyObject_CallOneArg(as_indices, given)) ||
            !py_numbers_from(converted, &numbers))
            return NULL;
    }
    PY_SCOPED PyObject *result = PyArray_SimpleNew(1, (npy_intp *)&numbers.count, NPY_INT64);
    if (!result)
        return NULL;
    int64_t *indices = PyArray_DATA((PyArrayObject *)result);
    int64_t count = (int64_t)py_view_of(self)->count;
    for (uint64_t i = 0; is_list && i < numbers.count; i++)
        if ((indices[i] = py_index_from(PyList_GET_ITEM(given, i), count)) < 0)
            return NULL;
    for (uint64_t i = 0; !is_list && i < numbers.count; i++)
        indices[i] =
            numbers.items[i] + (numbers.items[i] < 0 && numbers.items[i] >= -count) * count;
    return py_check_indices(py_view_of(self), (py_numbers){indices, numbers.count})
               ? Py_NewRef(result)
               : NULL;
}

static PyObject *view_name(PyObject *self, PyObject *argument)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_bytes name;
    int64_t index = py_index_from(argument, py_view_of(self)->count);
    if (index < 0)
        return NULL;
    if (!dls_view_name(py_view_of(self), (uint64_t)index, &scratch, &name))
        return py_blame(py_view_of(self), (uint64_t)index);
    return name.size ? PyUnicode_DecodeUTF8((const char *)name.data, (Py_ssize_t)name.size,
                                            "surrogateescape")
                     : Py_NewRef(Py_None);
}

static PyObject *view_describe(PyObject *self, PyObject *argument)
{
    int64_t index = py_index_from(argument, py_view_of(self)->count);
    if (index < 0)
        return NULL;
    dls_error_set(DLS_VALUE, "%s", "");
    dls_view_blame(py_view_of(self), (uint64_t)index);
    return PyUnicode_DecodeFSDefault(dls_error_last()->text);
}

static PyObject *view_fetch(PyObject *self, PyObject *argument)
{
    py_numbers indices;
    if (!py_numbers_from(argument, &indices) || !py_check_indices(py_view_of(self), indices))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t size = dls_prefetch_now(py_view_of(self), indices.items, indices.count, UINT64_MAX);
    PyEval_RestoreThread(thread);
    return PyLong_FromUnsignedLong(size);
}

static PyObject *view_survey(PyObject *self, PyObject *argument)
{
    py_numbers indices;
    if (!py_numbers_from(argument, &indices) || !py_check_indices(py_view_of(self), indices))
        return NULL;
    DLS_CLEANUP(dls_buffer_free) dls_buffer examples = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = dls_survey(py_view_of(self), indices.items, indices.count, &examples);
    PyEval_RestoreThread(thread);
    dls_bytes bytes = dls_buffer_bytes(&examples);
    return is_done ? PyBytes_FromStringAndSize((const char *)bytes.data, (Py_ssize_t)bytes.size)
                   : py_raise();
}

static PyObject *view_in_memory(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(py_view_of(self)->is_in_memory);
}

static PyMethodDef methods[] = {
    {"indices", view_indices, METH_O, NULL},
    {"name", view_name, METH_O, NULL},
    {"describe", view_describe, METH_O, NULL},
    {"fetch", view_fetch, METH_O, NULL},
    {"survey", view_survey, METH_O, NULL},
    {"prefetch", py_view_prefetch, METH_VARARGS, NULL},
    {"values", py_view_values, METH_VARARGS, NULL},
    {"columns", py_view_columns, METH_VARARGS, NULL},
    {"buffer", py_view_buffer, METH_VARARGS, NULL},
    {"shape", py_view_shape, METH_VARARGS, NULL},
    {"shapes", py_view_shapes, METH_VARARGS, NULL},
    {"read_part", py_view_read_part, METH_VARARGS, NULL},
    {"read_box", py_view_read_box, METH_VARARGS, NULL},
    {"header", py_shards_header, METH_O, NULL},
    {"document", py_shards_document, METH_VARARGS, NULL},
    {"read_section", py_shards_read_section, METH_VARARGS, NULL},
    {"fetch_sections", py_shards_fetch_sections, METH_O, NULL},
    {"opening", py_shards_opening, METH_O, NULL},
    {"contents", py_shards_contents, METH_O, NULL},
    {"recheck", py_shards_recheck, METH_VARARGS, NULL},
    {0},
};

PyTypeObject py_view_type = {
    PY_TYPE("View", py_view),
    .tp_dealloc = view_dealloc,
    .tp_as_mapping = &(PyMappingMethods){.mp_length = view_length},
    .tp_methods = methods,
    .tp_getset = (PyGetSetDef[]){{"in_memory", .get = view_in_memory}, {0}},
};
