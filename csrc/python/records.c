/* _core.Records, the base of ArenaDataset. It is what lets ds[i] run no Python code. */
#include "python/objects.h"

typedef struct {
    PyObject_HEAD
    py_arena *arena; /* NULL once closed */
    PyObject *fields, *on_image, *finish;
    bool copies;
    /* Position p is the arena's record chosen[p] or, without those, start + p * step. */
    PyObject *selection;
    const int64_t *chosen;
    int64_t start, step, length;
} py_records;

static int records_traverse(PyObject *object, visitproc visit, void *arg)
{
    py_records *self = (py_records *)object;
    Py_VISIT(self->on_image);
    Py_VISIT(self->finish);
    return 0;
}

static int records_clear(PyObject *object)
{
    py_records *self = (py_records *)object;
    Py_CLEAR(self->arena);
    Py_CLEAR(self->fields);
    Py_CLEAR(self->on_image);
    Py_CLEAR(self->finish);
    Py_CLEAR(self->selection);
    return 0;
}

static void records_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    records_clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *records_attach(PyObject *object, PyObject *arguments)
{
    py_records *self = (py_records *)object;
    py_arena *arena;
    PyObject *selection;
    py_numbers chosen = {0};
    long start = 0, step = 0, length;
    if (!PyArg_ParseTuple(arguments, "O!O", &py_arena_type, &arena, &selection))
        return NULL;
    if (PyTuple_Check(selection)) {
        if (!PyArg_ParseTuple(selection, "lll", &start, &step, &length))
            return NULL;
        int64_t ends[] = {start, start + (length - 1) * step};
        if (!py_check_indices(arena->arena, (py_numbers){ends, length ? 2 : 0}))
            return NULL;
    } else if (py_numbers_from(selection, &chosen) && py_check_indices(arena->arena, chosen)) {
        length = (long)chosen.count;
    } else {
        return NULL;
    }
    self->chosen = chosen.items;
    self->start = start;
    self->step = step;
    self->length = length;
    Py_XSETREF(self->selection, Py_NewRef(selection));
    Py_XSETREF(self->arena, (py_arena *)Py_NewRef(arena));
    Py_RETURN_NONE;
}

static PyObject *records_configure(PyObject *object, PyObject *arguments)
{
    py_records *self = (py_records *)object;
    PyObject *fields, *on_image, *finish;
    int copies;
    if (!PyArg_ParseTuple(arguments, "OOpO", &fields, &on_image, &copies, &finish) ||
        (fields != Py_None && !Py_IS_TYPE(fields, &py_fields_type) && !PyErr_BadArgument()))
        return NULL;
    self->copies = copies;
    Py_XSETREF(self->fields, Py_XNewRef(py_unless_none(fields)));
    Py_XSETREF(self->on_image, Py_XNewRef(py_unless_none(on_image)));
    Py_XSETREF(self->finish, Py_XNewRef(py_unless_none(finish)));
    Py_RETURN_NONE;
}

static PyObject *records_detach(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    records_clear(self);
    Py_RETURN_NONE;
}

static bool is_open(const py_records *self)
{
    if (!self->arena)
        PyErr_SetString(PyExc_ValueError, "the dataset is closed");
    return self->arena != NULL;
}

/* The arena's number for a position, or -1 with an IndexError. */
static inline int64_t locate(const py_records *self, int64_t given)
{
    int64_t position = given < 0 ? given + self->length : given;
    if (DLS_UNLIKELY(position < 0 || position >= self->length)) {
        PyErr_Format(PyExc_IndexError, "index %ld is out of range for %ld records", given,
                     self->length);
        return -1;
    }
    return self->chosen ? self->chosen[position] : self->start + position * self->step;
}

static inline int64_t locate_object(const py_records *self, PyObject *integer)
{
    int overflow;
    int64_t position = PyLong_AsLongAndOverflow(integer, &overflow);
    if (overflow)
        PyErr_Format(PyExc_IndexError, "index %S is out of range for %ld records", integer,
                     self->length);
    return position == -1 && PyErr_Occurred() ? -1 : locate(self, position);
}

static PyObject *index_by_other(PyObject *self, PyObject *key)
{
    /* Python's method cache would keep each fresh copy of the name. */
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("_index_by_other")))
        return NULL;
    return PyObject_CallMethodOneArg(self, name, key);
}

static PyObject *records_item(PyObject *object, PyObject *key)
{
    py_records *self = (py_records *)object;
    if (!is_open(self))
        return NULL;
    if (!PyLong_Check(key) && !PyArray_IsScalar(key, Integer))
        return index_by_other(object, key);
    /* Another thread may close the dataset, or change its options, while this one reads. */
    PY_SCOPED PyObject *arena = Py_NewRef(self->arena);
    PY_SCOPED PyObject *fields = Py_XNewRef(self->fields);
    PY_SCOPED PyObject *on_image = Py_XNewRef(self->on_image);
    PY_SCOPED PyObject *finish = Py_XNewRef(self->finish);
    int64_t index = locate_object(self, key);
    if (index < 0)
        return NULL;
    py_reading reading = {(py_arena *)arena, (py_fields *)fields, on_image, .copies = self->copies};
    PyObject *record = py_read_record(&reading, (uint64_t)index);
    if (record && finish)
        Py_SETREF(record, PyObject_CallOneArg(finish, record));
    return record;
}

static Py_ssize_t records_length(PyObject *self)
{
    return ((py_records *)self)->length;
}

static bool is_list_of_ints(PyObject *object)
{
    for (Py_ssize_t i = 0; PyList_CheckExact(object) && i < PyList_GET_SIZE(object); i++)
        if (!PyLong_CheckExact(PyList_GET_ITEM(object, i)))
            return false;
    return PyList_CheckExact(object);
}

static PyObject *records_locate(PyObject *object, PyObject *given)
{
    static PyObject *as_positions;
    py_records *self = (py_records *)object;
    bool is_list = is_list_of_ints(given);
    PY_SCOPED PyObject *converted = NULL;
    py_numbers positions = {NULL, is_list ? (uint64_t)PyList_GET_SIZE(given) : 0};
    if (!is_list && !py_numbers_from(given, &positions)) {
        PyErr_Clear();
        if (!py_helper("dlstore.selection", "as_positions", &as_positions) ||
            !(converted = PyObject_CallOneArg(as_positions, given)) ||
            !py_numbers_from(converted, &positions))
            return NULL;
    }
    PY_SCOPED PyObject *result =
        PyArray_SimpleNew(1, &(npy_intp){(npy_intp)positions.count}, NPY_INT64);
    if (!result || !is_open(self))
        return NULL;
    int64_t *indices = PyArray_DATA((PyArrayObject *)result);
    if (!is_list && !self->chosen && py_all_below(positions, (uint64_t)self->length)) {
        /* The usual case, in a loop that becomes vector code. */
        int64_t start = self->start, step = self->step;
        for (uint64_t i = 0; i < positions.count; i++)
            indices[i] = start + positions.items[i] * step;
        return Py_NewRef(result);
    }
    for (uint64_t i = 0; i < positions.count; i++) {
        indices[i] = is_list ? locate_object(self, PyList_GET_ITEM(given, i))
                             : locate(self, positions.items[i]);
        if (indices[i] < 0)
            return NULL;
    }
    return Py_NewRef(result);
}

static PyObject *records_arena(PyObject *self, void *Py_UNUSED(closure))
{
    return is_open((py_records *)self) ? Py_NewRef(((py_records *)self)->arena) : NULL;
}

static PyMethodDef methods[] = {
    {"_attach", records_attach, METH_VARARGS, NULL},
    {"_configure", records_configure, METH_VARARGS, NULL},
    {"_detach", records_detach, METH_NOARGS, NULL},
    {"_locate", records_locate, METH_O, NULL},
    {0},
};

static PyGetSetDef properties[] = {{"_arena", .get = records_arena}, {0}};

PyTypeObject py_records_type = {
    PY_TYPE("Records", py_records),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = records_dealloc,
    .tp_traverse = records_traverse,
    .tp_clear = records_clear,
    .tp_as_mapping = &(PyMappingMethods){.mp_length = records_length, .mp_subscript = records_item},
    .tp_methods = methods,
    .tp_getset = properties,
};
