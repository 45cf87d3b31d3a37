/* A function to make each kind of view. */
#include "python/binding.h"

#include "io/io.h"

PyObject *py_view_wrap(dls_view *view, PyObject *arguments)
{
    py_view *self = view ? PyObject_New(py_view, &py_view_type) : NULL;
    if (!self) {
        dls_view_release(view);
        return view ? NULL : py_raise();
    }
    self->view = view;
    self->arguments = Py_NewRef(arguments);
    return (PyObject *)self;
}

/* From a tuple of Views, into dls_alloc'd memory. */
static dls_view **views_in(PyObject *tuple)
{
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    for (Py_ssize_t i = 0; i < count || i == 0; i++)
        if (count == 0 || !Py_IS_TYPE(PyTuple_GET_ITEM(tuple, i), &py_view_type))
            return (dls_view **)PyErr_Format(PyExc_TypeError, "expected some views");
    dls_view **views = dls_alloc(count * sizeof *views);
    for (Py_ssize_t i = 0; views && i < count; i++)
        views[i] = py_view_of(PyTuple_GET_ITEM(tuple, i));
    return views ? views : (dls_view **)py_raise();
}

int py_array_type_from(PyObject *tuple, void *out)
{
    dls_array_type *type = out;
    py_numbers shape;
    if (!PyArg_Parse(tuple, "(y#kO&)", &type->dtype.data, &type->dtype.size, &type->item_size,
                     py_numbers_from, &shape))
        return false;
    type->ndim = (uint32_t)shape.count;
    type->shape = (const uint64_t *)shape.items;
    return shape.count <= DLS_MAX_DIMS || PyErr_BadArgument();
}

/* A path and a descriptor, or a session and the members of a dls_remote_store. */
static bool source_from(PyObject *tuple, dls_shard_source *source)
{
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) == 2)
        return PyArg_Parse(tuple, "(yi)", &source->path, &source->fd);
    dls_remote_store *remote = &source->remote;
    PyObject *session;
    unsigned long number;
    return PyArg_ParseTuple(tuple, "O!ky#y#k", &py_session_type, &session, &number,
                            &remote->header.data, &remote->header.size, &remote->opening.data,
                            &remote->opening.size, &remote->salt) &&
           (remote->object = py_session_object(session, number));
}

static PyObject *open_shards(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *files;
    int access, verifies;
    if (!PyArg_ParseTuple(arguments, "O!ip", &PyTuple_Type, &files, &access, &verifies))
        return NULL;
    dls_io_read_environment();
    uint32_t count = (uint32_t)PyTuple_GET_SIZE(files);
    DLS_SCOPED dls_shard_source *sources = dls_alloc_zeroed(count, sizeof *sources);
    if (!sources)
        return py_raise();
    for (uint32_t i = 0; i < count; i++)
        if (!source_from(PyTuple_GET_ITEM(files, i), &sources[i]))
            return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    dls_view *view =
        dls_shards_open(sources, count, (dls_open_options){(dls_access)access, verifies});
    PyEval_RestoreThread(thread);
    return py_view_wrap(view, Py_None);
}

static PyObject *select_range(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *source;
    int64_t start, step, count;
    if (!PyArg_ParseTuple(arguments, "O!lll", &py_view_type, &source, &start, &step, &count) ||
        !py_check_indices(
            py_view_of(source),
            (py_numbers){(int64_t[]){start, start + (count - 1) * step}, count ? 2 : 0}))
        return NULL;
    return py_view_wrap(dls_selection_new(py_view_of(source), count, NULL, start, step), source);
}

/* Also returns the view's own copy of the indices, so that the caller need not keep another. */
static PyObject *select_indices(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *source;
    py_numbers chosen;
    if (!PyArg_ParseTuple(arguments, "O!O&", &py_view_type, &source, py_numbers_from, &chosen) ||
        !py_check_indices(py_view_of(source), chosen))
        return NULL;
    PY_SCOPED PyObject *view = py_view_wrap(
        dls_selection_new(py_view_of(source), chosen.count, chosen.items, 0, 0), source);
    if (!view)
        return NULL;
    PY_SCOPED PyArray_Descr *int64 = PyArray_DescrFromType(NPY_INT64);
    const int64_t *kept = ((dls_selection *)py_view_of(view))->chosen;
    return Py_BuildValue("ON", view, py_array_new(int64, 1, &chosen.count, kept, view));
}

static PyObject *concatenate(PyObject *Py_UNUSED(module), PyObject *sources)
{
    DLS_SCOPED dls_view **views = views_in(sources);
    return views ? py_view_wrap(dls_concatenation_new(views, PyTuple_GET_SIZE(sources)), sources)
                 : NULL;
}

static PyObject *narrow(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *source, *paths;
    if (!PyArg_ParseTuple(arguments, "O!O!", &py_view_type, &source, &PyTuple_Type, &paths))
        return NULL;
    uint32_t count = (uint32_t)PyTuple_GET_SIZE(paths), added = 0;
    DLS_SCOPED uint32_t *fields = dls_alloc(count * sizeof *fields);
    if (!fields)
        return py_raise();
    dls_finder finder = {0};
    while (added < count &&
           py_finder_add_path(&finder, PyTuple_GET_ITEM(paths, added), &fields[added]))
        added++;
    if (added == count)
        return py_view_wrap(dls_narrowing_new(py_view_of(source), finder, fields, count), source);
    dls_finder_free(&finder);
    return NULL;
}

static bool add_field(dls_view *join, PyObject *description)
{
    PyObject *key, *path;
    dls_origin origin;
    dls_bytes bytes;
    DLS_CLEANUP(dls_encoder_free) dls_encoder encoder = {0};
    return PyArg_Parse(description, "(OIO)", &key, &origin.part, &path) &&
           (origin.part < join->source_count || PyErr_BadArgument()) &&
           py_finder_add_path(dls_join_finder(join, origin.part), path, &origin.field) &&
           py_key_bytes(key, &encoder, &bytes) && (dls_join_add(join, bytes, origin) || py_raise());
}

static PyObject *join(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *sources, *fields;
    int is_dict;
    if (!PyArg_ParseTuple(arguments, "O!pO!", &PyTuple_Type, &sources, &is_dict, &PyTuple_Type,
                          &fields))
        return NULL;
    DLS_SCOPED dls_view **views = views_in(sources);
    uint32_t count = PyTuple_GET_SIZE(sources), field_count = PyTuple_GET_SIZE(fields);
    for (uint32_t i = 0; views && i < count; i++)
        if (views[i]->count != views[0]->count)
            return PyErr_Format(PyExc_ValueError, "joined views must be of one length");
    PY_SCOPED PyObject *view =
        views
            ? py_view_wrap(dls_join_new(views, count, is_dict ? DLS_DICT : DLS_TUPLE, field_count),
                           sources)
            : NULL;
    for (uint32_t i = 0; view && i < field_count; i++)
        if (!add_field(py_view_of(view), PyTuple_GET_ITEM(fields, i)))
            return NULL;
    return Py_XNewRef(view);
}

static PyObject *rows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    DLS_CLEANUP(PyBuffer_Release) Py_buffer data = {0};
    uint64_t count, size;
    dls_array_type type;
    if (!PyArg_ParseTuple(arguments, "y*kO&", &data, &count, py_array_type_from, &type))
        return NULL;
    if (!dls_shape_size(type.shape, type.ndim, type.item_size, &size) ||
        size * count != (uint64_t)data.len)
        return PyErr_Format(PyExc_ValueError, "the rows do not fill their memory");
    return py_view_wrap(dls_rows_new(data.buf, count, type), arguments);
}

PyMethodDef py_view_functions[] = {
    {"open_shards", open_shards, METH_VARARGS, NULL},
    {"select_range", select_range, METH_VARARGS, NULL},
    {"select_indices", select_indices, METH_VARARGS, NULL},
    {"concatenate", concatenate, METH_VARARGS, NULL},
    {"narrow", narrow, METH_VARARGS, NULL},
    {"join", join, METH_VARARGS, NULL},
    {"rows", rows, METH_VARARGS, NULL},
    {0},
};
