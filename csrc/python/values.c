/* Many records as Python objects: in a list, or in a list for each field. */
#include "python/binding.h"

#include "view/prefetch.h"
#include "view/preload.h"

static bool parse(PyObject *self, PyObject *arguments, py_numbers *indices, py_reading *reading)
{
    PyObject *fields, *on_image, *on_array = Py_None, *on_link = Py_None;
    int copies;
    if (!PyArg_ParseTuple(arguments, "O&OOp|OO", py_numbers_from, indices, &fields, &on_image,
                          &copies, &on_array, &on_link))
        return false;
    *reading = (py_reading){self, .copies = copies};
    reading->fields = Py_IS_TYPE(fields, &py_fields_type) ? (py_fields *)fields : NULL;
    reading->on_image = py_unless_none(on_image);
    reading->on_array = py_unless_none(on_array);
    reading->on_link = py_unless_none(on_link);
    return py_check_indices(py_view_of(reading->view), *indices);
}

static PyObject *read_next(const py_reading *reading, py_numbers indices, uint64_t at,
                           dls_fetched *span)
{
    dls_view *view = py_view_of(reading->view);
    if (view->session && dls_fetched_renew(span, view, at))
        dls_prefetch_now(view, indices.items + at, indices.count - at, UINT64_MAX);
    if (at % DLS_PRELOAD_BURST == 0)
        dls_preload_records(view, indices.items + at, indices.count - at, false);
    return py_read_record(reading, (uint64_t)indices.items[at]);
}

PyObject *py_view_values(PyObject *self, PyObject *arguments)
{
    py_numbers indices;
    py_reading reading;
    dls_fetched span = {0};
    if (!parse(self, arguments, &indices, &reading))
        return NULL;
    PY_SCOPED PyObject *values = PyList_New((Py_ssize_t)indices.count);
    for (uint64_t i = 0; values && i < indices.count; i++) {
        PyObject *value = read_next(&reading, indices, i, &span);
        if (!value)
            return NULL;
        PyList_SET_ITEM(values, i, value);
    }
    return Py_XNewRef(values);
}

PyObject *py_view_columns(PyObject *self, PyObject *arguments)
{
    py_numbers indices;
    py_reading reading;
    dls_fetched span = {0};
    if (!parse(self, arguments, &indices, &reading) || (!reading.fields && !PyErr_BadArgument()))
        return NULL;
    PY_SCOPED PyObject *columns = PyList_New(reading.fields->count);
    for (uint32_t field = 0; columns && field < reading.fields->count; field++) {
        PyObject *column = PyList_New((Py_ssize_t)indices.count);
        if (!column)
            return NULL;
        PyList_SET_ITEM(columns, field, column);
    }
    for (uint64_t i = 0; columns && i < indices.count; i++) {
        PY_SCOPED PyObject *row = read_next(&reading, indices, i, &span);
        if (!row)
            return NULL;
        for (uint32_t field = 0; field < reading.fields->count; field++)
            PyList_SET_ITEM(PyList_GET_ITEM(columns, field), i,
                            Py_NewRef(PyTuple_GET_ITEM(row, field)));
    }
    return Py_XNewRef(columns);
}
