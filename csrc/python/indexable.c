/* _core.Indexable, the base of ArenaDataset. It is what lets ds[i] run no Python code. */
#include "python/binding.h"

#include "view/prefetch.h"

typedef struct {
    PyObject_HEAD
    PyObject *view; /* NULL once closed */
    PyObject *fields, *on_image, *finish;
    bool copies;
    Py_ssize_t length;
} py_indexable;

static int traverse(PyObject *object, visitproc visit, void *arg)
{
    py_indexable *self = (py_indexable *)object;
    Py_VISIT(self->on_image);
    Py_VISIT(self->finish);
    return 0;
}

static int clear(PyObject *object)
{
    py_indexable *self = (py_indexable *)object;
    Py_CLEAR(self->view);
    Py_CLEAR(self->fields);
    Py_CLEAR(self->on_image);
    Py_CLEAR(self->finish);
    return 0;
}

static void dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *attach(PyObject *object, PyObject *arguments)
{
    py_indexable *self = (py_indexable *)object;
    PyObject *view, *fields, *on_image, *finish;
    int copies;
    if (!PyArg_ParseTuple(arguments, "O!OOpO", &py_view_type, &view, &fields, &on_image, &copies,
                          &finish) ||
        (fields != Py_None && !Py_IS_TYPE(fields, &py_fields_type) && !PyErr_BadArgument()))
        return NULL;
    PY_LOCK(self);
    self->copies = copies;
    self->length = (Py_ssize_t)py_view_of(view)->count;
    Py_XSETREF(self->view, Py_NewRef(view));
    Py_XSETREF(self->fields, Py_XNewRef(py_unless_none(fields)));
    Py_XSETREF(self->on_image, Py_XNewRef(py_unless_none(on_image)));
    Py_XSETREF(self->finish, Py_XNewRef(py_unless_none(finish)));
    Py_RETURN_NONE;
}

static PyObject *detach(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    PY_LOCK(self);
    clear(self);
    Py_RETURN_NONE;
}

static PyObject *index_by_other(PyObject *self, PyObject *key)
{
    /* Python's method cache would keep each fresh copy of the name. */
    static PyObject *name;
    if (!py_slot_get(&name) && !py_slot_fill(&name, PyUnicode_InternFromString("_index_by_other")))
        return NULL;
    return PyObject_CallMethodOneArg(self, name, key);
}

enum {
    MOST_HELPERS = 2 /* functions in a row that may lie between two of a dataset's own methods */
};

/* Torch's fetcher, if it is reading this dataset by any way through others. */
static PyFrameObject *find_fetcher(void)
{
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    for (int left = MOST_HELPERS; frame && left >= 0; left--) {
        PY_SCOPED PyCodeObject *code = PyFrame_GetCode(frame);
        const char *name = PyUnicode_IS_ASCII(code->co_name) ? PyUnicode_DATA(code->co_name) : "";
        if (name[0] == 'f' && strcmp(name, "fetch") == 0) {
            PY_SCOPED PyObject *globals = PyFrame_GetGlobals(frame);
            if (PyDict_GetItemString(globals, "_BaseDatasetFetcher"))
                return frame;
        }
        if (name[0] == '_' && name[1] == '_')
            left = MOST_HELPERS + 1;
        Py_SETREF(frame, left ? PyFrame_GetBack(frame) : NULL);
    }
    return NULL;
}

static bool guard_fetcher(bool copies)
{
    static PyObject *guard;
    PY_SCOPED PyFrameObject *fetcher = find_fetcher();
    if (!fetcher)
        return !PyErr_Occurred();
    if (!py_helper("dlstore.batches.stock_loader", "guard_fetcher", &guard))
        return false;
    PY_SCOPED PyObject *result =
        PyObject_CallFunctionObjArgs(guard, fetcher, copies ? Py_True : Py_False, NULL);
    return result;
}

static PyObject *item(PyObject *object, PyObject *key)
{
    /* Another thread may close the dataset, or change its options, while this one reads. */
    PY_SCOPED PyObject *view = NULL;
    PY_SCOPED PyObject *fields = NULL;
    PY_SCOPED PyObject *on_image = NULL;
    PY_SCOPED PyObject *finish = NULL;
    bool copies;
    {
        py_indexable *self = (py_indexable *)object;
        PY_LOCK(self);
        view = Py_XNewRef(self->view);
        fields = Py_XNewRef(self->fields);
        on_image = Py_XNewRef(self->on_image);
        finish = Py_XNewRef(self->finish);
        copies = self->copies;
    }
    if (!view)
        return PyErr_Format(PyExc_ValueError, "the dataset is closed");
    if (PyBool_Check(key) || (!PyLong_Check(key) && !PyArray_IsScalar(key, Integer)))
        return index_by_other(object, key);
    int64_t index = py_index_from(key, py_view_of(view)->count);
    if (index < 0 || !guard_fetcher(copies))
        return NULL;
    if (DLS_UNLIKELY(py_view_of(view)->session))
        dls_prefetch_one(py_view_of(view), (uint64_t)index);
    py_reading reading = {view, (py_fields *)fields, on_image, .copies = copies};
    PyObject *record = py_read_record(&reading, (uint64_t)index);
    if (record && finish)
        Py_SETREF(record, PyObject_CallOneArg(finish, record));
    return record;
}

static Py_ssize_t length(PyObject *self)
{
    PY_LOCK(self);
    return ((py_indexable *)self)->length;
}

PyTypeObject py_indexable_type = {
    PY_TYPE("Indexable", py_indexable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_as_mapping = &(PyMappingMethods){.mp_length = length, .mp_subscript = item},
    .tp_methods = (PyMethodDef[]){{"_attach", attach, METH_VARARGS, NULL},
                                  {"_detach", detach, METH_NOARGS, NULL},
                                  {0}},
};
