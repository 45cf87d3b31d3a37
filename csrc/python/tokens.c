/* The functions that make windows and packed rows. */
#include "python/binding.h"

#include "view/best_fit.h"

/* For "O&": an int64 array, or None. One that lies in a store is not copied. */
static int lent_from(PyObject *object, void *out)
{
    py_numbers numbers = {0};
    if (object != Py_None && !py_numbers_from(object, &numbers))
        return false;
    PyObject *base = numbers.items ? PyArray_BASE((PyArrayObject *)object) : NULL;
    *(dls_lent *)out =
        (dls_lent){(const uint64_t *)numbers.items, numbers.count,
                   base && Py_IS_TYPE(base, &py_view_type) ? py_view_of(base) : NULL};
    return true;
}

/* For "O&": appends a dls_stretch to a buffer for each item of a list. */
static int stretches_from(PyObject *list, void *buffer)
{
    if (!PyList_Check(list))
        return PyErr_BadArgument();
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        dls_stretch stretch = {0};
        PyObject *view;
        unsigned long shard;
        if (!PyArg_Parse(PyList_GET_ITEM(list, i), "(kkkOkkO&)", &stretch.records, &stretch.rows,
                         &stretch.before, &view, &shard, &stretch.column, lent_from,
                         &stretch.totals))
            return false;
        if (view != Py_None && !(stretch.store = py_store_at(view, shard)))
            return false;
        dls_buffer_put(buffer, &stretch, sizeof stretch);
    }
    return !((dls_buffer *)buffer)->failed || py_raise();
}

static PyObject *windows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *source, *path;
    DLS_CLEANUP(dls_buffer_free) dls_buffer stretches = {0};
    uint64_t stride;
    dls_array_type type;
    if (!PyArg_ParseTuple(arguments, "O!OO&kO&", &py_view_type, &source, &path, stretches_from,
                          &stretches, &stride, py_array_type_from, &type))
        return NULL;
    if (!stride || !type.ndim || !type.shape[0])
        return PyErr_Format(PyExc_ValueError, "these are no windows");
    dls_finder finder = {0};
    if (py_finder_add_path(&finder, path, &(uint32_t){0}))
        return py_view_wrap(dls_windows_new(py_view_of(source), finder,
                                            DLS_ITEMS(dls_stretch, &stretches),
                                            DLS_COUNT(dls_stretch, &stretches), stride, type),
                            source);
    dls_finder_free(&finder);
    return NULL;
}

static bool field_from(PyObject *description, dls_finder *finder, dls_scratch *memory,
                       dls_packed_field *field)
{
    static const uint64_t item_sizes[] = {0, sizeof(int64_t), sizeof(int32_t), sizeof(int64_t)};
    DLS_CLEANUP(dls_encoder_free) dls_encoder encoder = {0};
    PyObject *key, *path;
    unsigned role;
    if (!PyArg_Parse(description, "(OIOO&y#)", &key, &role, &path, py_array_type_from, &field->type,
                     &field->padding.data, &field->padding.size) ||
        !py_key_bytes(key, &encoder, &field->key))
        return false;
    if (role > DLS_PACKED_DOCUMENTS || !field->type.ndim || !field->type.item_size ||
        field->padding.size != field->type.item_size ||
        (role && (field->type.ndim != 1 || field->type.item_size != item_sizes[role])))
        return PyErr_BadArgument();
    uint8_t *kept = dls_scratch_take(memory, field->key.size);
    if (!kept)
        return py_raise() != NULL;
    field->key.data = memcpy(kept, field->key.data, field->key.size);
    field->role = role;
    return role || py_finder_add_path(finder, path, &field->field);
}

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *source, *described;
    DLS_CLEANUP(dls_buffer_free) dls_buffer stretches = {0};
    DLS_CLEANUP(dls_scratch_free) dls_scratch memory = {0};
    dls_packing_plan plan;
    if (!PyArg_ParseTuple(arguments, "O!O!O&O&O&k", &py_view_type, &source, &PyTuple_Type,
                          &described, stretches_from, &stretches, lent_from, &plan.pieces,
                          lent_from, &plan.row_starts, &plan.longest))
        return NULL;
    plan.stretches = DLS_ITEMS(dls_stretch, &stretches);
    plan.stretch_count = DLS_COUNT(dls_stretch, &stretches);
    uint32_t count = (uint32_t)PyTuple_GET_SIZE(described), done = 0;
    dls_packed_field *fields = dls_scratch_take(&memory, count * sizeof *fields);
    if (!fields)
        return py_raise();
    dls_finder finder = {0};
    while (done < count &&
           field_from(PyTuple_GET_ITEM(described, done), &finder, &memory, &fields[done]) &&
           fields[done].type.shape[0] == fields->type.shape[0])
        done++;
    if (done == count && count && fields->role == DLS_PACKED_TOKENS && fields->type.shape[0] &&
        (!plan.row_starts.items || plan.row_starts.count))
        return py_view_wrap(dls_packing_new(py_view_of(source), finder, fields, count, plan),
                            source);
    dls_finder_free(&finder);
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "these make no rows");
}

static void free_items(PyObject *capsule)
{
    dls_free(PyCapsule_GetPointer(capsule, NULL));
}

/* Takes the buffer's memory over. */
static PyObject *array_of(dls_buffer *buffer)
{
    uint64_t count = DLS_COUNT(int64_t, buffer);
    PY_SCOPED PyArray_Descr *dtype = PyArray_DescrFromType(NPY_INT64);
    PY_SCOPED PyObject *owner = count ? PyCapsule_New(buffer->data, NULL, free_items) : NULL;
    if (count && !owner)
        return NULL;
    const void *items = count ? buffer->data : NULL;
    if (count)
        *buffer = (dls_buffer){0};
    return py_array_new(dtype, 1, &count, items, owner);
}

static PyObject *best_fit(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    py_numbers lengths;
    uint64_t row_length;
    if (!PyArg_ParseTuple(arguments, "O&k", py_numbers_from, &lengths, &row_length) ||
        ((row_length == 0 || row_length > DLS_LONGEST_ROW) && !PyErr_BadArgument()))
        return NULL;
    DLS_CLEANUP(dls_buffer_free) dls_buffer pieces = {0};
    DLS_CLEANUP(dls_buffer_free) dls_buffer starts = {0};
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = dls_best_fit(lengths.items, lengths.count, row_length, &pieces, &starts);
    PyEval_RestoreThread(thread);
    return is_done ? Py_BuildValue("NN", array_of(&pieces), array_of(&starts)) : py_raise();
}

PyMethodDef py_token_functions[] = {
    {"windows", windows, METH_VARARGS, NULL},
    {"pack", pack, METH_VARARGS, NULL},
    {"best_fit", best_fit, METH_VARARGS, NULL},
    {0},
};
