/* _core.Fields, and reading a part of one field. */
#include "python/binding.h"

#include "store/payload.h"

bool py_key_bytes(PyObject *key, dls_encoder *encoder, dls_bytes *bytes)
{
    if (!py_encode_key(encoder, key))
        return false;
    dls_cursor with_size = dls_cursor_over(encoder->layout.data, encoder->layout.size);
    return (dls_encoder_end(encoder) && dls_cursor_text(&with_size, bytes)) || py_raise();
}

bool py_finder_add_path(dls_finder *finder, PyObject *path, uint32_t *number)
{
    if (!PyTuple_Check(path) || PyTuple_GET_SIZE(path) > DLS_MAX_DEPTH) {
        PyErr_SetString(PyExc_TypeError, "a path is a short tuple of keys and positions");
        return false;
    }
    *number = DLS_ROOT;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(path); i++) {
        PyObject *step = PyTuple_GET_ITEM(path, i);
        int overflow = 0;
        long position = PyLong_CheckExact(step) ? PyLong_AsLongAndOverflow(step, &overflow) : -1;
        DLS_CLEANUP(dls_encoder_free) dls_encoder encoder = {0};
        dls_bytes key = {0};
        if (!py_key_bytes(step, &encoder, &key))
            return false;
        if (!dls_finder_add(finder, *number, key, (uint32_t)dls_min((uint64_t)position, DLS_ABSENT),
                            number))
            return py_raise() != NULL;
    }
    return true;
}

static PyObject *fields_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PY_SCOPED py_fields *self = (py_fields *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->count = (uint32_t)PyTuple_GET_SIZE(arguments);
    self->without = keywords ? Py_XNewRef(PyDict_GetItemString(keywords, "without")) : NULL;
    if (self->without && PyTuple_Size(self->without) != self->count)
        return PyErr_Format(PyExc_TypeError, "without needs an item for each path");
    self->numbers = dls_alloc_zeroed(self->count, sizeof *self->numbers);
    if (!self->numbers)
        return py_raise();
    for (uint32_t i = 0; i < self->count; i++)
        if (!py_finder_add_path(&self->finder, PyTuple_GET_ITEM(arguments, i), &self->numbers[i]))
            return NULL;
    return Py_NewRef(self);
}

static void fields_dealloc(PyObject *object)
{
    py_fields *self = (py_fields *)object;
    dls_finder_free(&self->finder);
    dls_free(self->numbers);
    Py_XDECREF(self->without);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject py_fields_type = {
    PY_TYPE("Fields", py_fields),
    .tp_new = fields_new,
    .tp_dealloc = fields_dealloc,
};

static bool bad_argument(void)
{
    PyErr_BadArgument();
    return false;
}

/* One field of one record. */
typedef struct {
    const dls_view *view;
    uint64_t index;
    dls_scratch scratch;
    dls_record record;
    bool is_open;
    dls_node *node;
    dls_payload payload;
} found;

static void found_free(found *found)
{
    if (found->is_open)
        py_record_forget(&found->record);
    dls_scratch_free(&found->scratch);
}

static bool blame(const found *found)
{
    py_blame(found->view, found->index);
    return false;
}

/* The arguments begin with an index and a Fields of one path; `rest` takes up to two more. Where
 * the field is absent or has no bytes of its own, that is a LookupError for Python to explain. */
static bool find(PyObject *self, PyObject *arguments, found *found, PyObject **rest)
{
    py_fields *fields;
    PyObject *given;
    found->view = py_view_of(self);
    if (!PyArg_ParseTuple(arguments, "OO!|OO", &given, &py_fields_type, &fields, &rest[0],
                          &rest[1]))
        return false;
    int64_t index = py_index_from(given, found->view->count);
    if (index < 0 || (fields->count != 1 && !bad_argument()))
        return false;
    found->index = (uint64_t)index;
    dls_value values[DLS_MAX_DEPTH + 1], *value = &values[fields->finder.last];
    found->is_open = dls_view_open(found->view, found->index, &found->scratch, &found->record);
    if (!found->is_open || !dls_finder_run(&fields->finder, &found->record, values))
        return blame(found);
    found->node = value->node;
    if (!value->node || value->node->tag < DLS_STR || value->node->tag >= DLS_LIST) {
        PyErr_SetNone(PyExc_KeyError);
        return false;
    }
    return dls_payload_parse(value->record, value->node, &value->cursor, &found->payload) ||
           blame(found);
}

PyObject *py_view_buffer(PyObject *self, PyObject *arguments)
{
    DLS_CLEANUP(found_free) found found = {0};
    PyObject *unused[2];
    if (!find(self, arguments, &found, unused))
        return NULL;
    const dls_payload *payload = &found.payload;
    PY_SCOPED PyObject *bytes = NULL;
    if (dls_payload_is_mapped(payload)) {
        PY_SCOPED PyArray_Descr *uint8 = PyArray_DescrFromType(NPY_UINT8);
        const uint8_t *mapped = dls_payload_view(payload, NULL);
        bytes = mapped ? py_array_new(uint8, 1, &payload->size, mapped, self) : NULL;
    } else if (dls_payload_confirm_size(payload)) {
        bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)payload->size);
        if (bytes && !dls_payload_read(payload, PyBytes_AS_STRING(bytes)))
            Py_CLEAR(bytes);
    }
    return bytes ? PyMemoryView_FromObject(bytes) : py_blame(found.view, found.index);
}

PyObject *py_view_read_part(PyObject *self, PyObject *arguments)
{
    DLS_CLEANUP(found_free) found found = {0};
    PyObject *given[2] = {NULL, NULL};
    if (!find(self, arguments, &found, given) || !(given[1] || bad_argument()))
        return NULL;
    if (found.node->tag != DLS_IMAGE && found.node->tag != DLS_BYTES)
        return PyErr_Format(PyExc_KeyError, "not a file");
    uint64_t offset = PyLong_AsUnsignedLong(given[0]);
    uint64_t size = PyErr_Occurred() ? 0 : PyLong_AsUnsignedLong(given[1]);
    if (PyErr_Occurred())
        return NULL;
    dls_extent part = {dls_min(offset, found.payload.size), 0};
    part.size = dls_min(size, found.payload.size - part.offset);
    PY_SCOPED PyObject *bytes = dls_payload_confirm_size(&found.payload)
                                    ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)part.size)
                                    : NULL;
    if (!bytes || !dls_payload_read_part(&found.payload, part, PyBytes_AS_STRING(bytes)))
        return py_blame(found.view, found.index);
    return Py_BuildValue("Ok", bytes, found.payload.size);
}

PyObject *py_view_shape(PyObject *self, PyObject *arguments)
{
    DLS_CLEANUP(found_free) found found = {0};
    PyObject *unused[2];
    if (!find(self, arguments, &found, unused))
        return NULL;
    if (!dls_node_is_array(found.node))
        return PyErr_Format(PyExc_KeyError, "not an array");
    return PyArray_IntTupleFromIntp((int)found.payload.ndim, (const npy_intp *)found.payload.shape);
}

static bool parse_box(const dls_payload *payload, PyObject *const *box, uint64_t *start,
                      uint64_t *count)
{
    int ndim = (int)payload->ndim;
    if (!box[1] || PyArray_IntpFromSequence(box[0], (npy_intp *)start, ndim) != ndim ||
        PyArray_IntpFromSequence(box[1], (npy_intp *)count, ndim) != ndim)
        return !PyErr_Occurred() && bad_argument();
    for (int axis = 0; axis < ndim; axis++)
        if (start[axis] > payload->shape[axis] || count[axis] > payload->shape[axis] - start[axis])
            return bad_argument();
    return true;
}

PyObject *py_view_read_box(PyObject *self, PyObject *arguments)
{
    DLS_CLEANUP(found_free) found found = {0};
    PyObject *box[2] = {NULL, NULL};
    uint64_t start[DLS_MAX_DIMS], count[DLS_MAX_DIMS];
    if (!find(self, arguments, &found, box) || !(dls_node_is_array(found.node) || bad_argument()) ||
        !parse_box(&found.payload, box, start, count))
        return NULL;
    PyArray_Descr *dtype = py_node_dtype(found.node);
    PY_SCOPED PyObject *array =
        dtype ? py_array_new(dtype, found.payload.ndim, count, NULL, NULL) : NULL;
    if (!array)
        return py_blame(found.view, found.index);
    PyThreadState *thread = PyEval_SaveThread();
    bool is_read =
        dls_payload_read_box(&found.payload, start, count, PyArray_DATA((PyArrayObject *)array));
    PyEval_RestoreThread(thread);
    return is_read ? Py_NewRef(array) : py_blame(found.view, found.index);
}
