/* _core.Writer. dlstore.Writer sees to it that one thread uses it at a time. */
#include "python/binding.h"

#include "write/writer.h"

typedef struct {
    PyObject_HEAD
    dls_writer *writer;
} py_writer;

static PyObject *writer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)keywords;
    const char *path;
    int destination, compresses;
    if (!PyArg_ParseTuple(arguments, "yip", &path, &destination, &compresses))
        return NULL;
    PY_SCOPED py_writer *self = (py_writer *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->writer = dls_writer_open(path, (dls_destination)destination, compresses);
    return self->writer ? Py_NewRef(self) : py_raise();
}

static dls_writer *writer_of(PyObject *self)
{
    return ((py_writer *)self)->writer;
}

static void writer_dealloc(PyObject *self)
{
    dls_writer_free(writer_of(self));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *writer_add(PyObject *self, PyObject *arguments)
{
    PyObject *record, *trail;
    unsigned long long origin;
    const char *name;
    Py_ssize_t name_size;
    if (!PyArg_ParseTuple(arguments, "OKy#O!", &record, &origin, &name, &name_size, &PyList_Type,
                          &trail))
        return NULL;
    dls_encoder *encoder = dls_writer_encoder(writer_of(self));
    PY_SCOPED PyObject *kept = PyList_New(0);
    if (!kept || !py_encode(encoder, record, kept, trail))
        return NULL;
    PyThreadState *thread = encoder->blobs.size ? PyEval_SaveThread() : NULL;
    bool is_added = dls_writer_add(writer_of(self), origin,
                                   (dls_bytes){(const uint8_t *)name, (uint64_t)name_size});
    if (thread)
        PyEval_RestoreThread(thread);
    return is_added ? Py_NewRef(Py_None) : py_raise();
}

static PyObject *writer_commit(PyObject *self, PyObject *arguments)
{
    DLS_CLEANUP(dls_encoder_free) dls_encoder manifest = {.apart_from = 1 << 20};
    DLS_CLEANUP(dls_encoder_free) dls_encoder metadata = {.apart_from = 1 << 20};
    dls_commit commit = {.manifest = &manifest, .metadata = &metadata};
    PyObject *manifest_object, *metadata_object, *trail;
    const char *link_root, *set_id;
    Py_ssize_t set_id_size;
    if (!PyArg_ParseTuple(arguments, "OOy(y#II)O!", &manifest_object, &metadata_object, &link_root,
                          &set_id, &set_id_size, &commit.shard.number, &commit.shard.count,
                          &PyList_Type, &trail))
        return NULL;
    if (set_id_size != sizeof commit.shard.set_id)
        return PyErr_Format(PyExc_ValueError, "a set's id has 16 bytes, not %zd", set_id_size);
    memcpy(commit.shard.set_id, set_id, sizeof commit.shard.set_id);
    commit.link_root = (dls_bytes){(const uint8_t *)link_root, strlen(link_root)};
    PY_SCOPED PyObject *kept = PyList_New(0);
    if (!kept || !py_encode(&manifest, manifest_object, kept, trail) ||
        !py_encode(&metadata, metadata_object, kept, trail))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_committed = dls_writer_commit(writer_of(self), commit);
    PyEval_RestoreThread(thread);
    return is_committed ? Py_NewRef(Py_None) : py_raise();
}

static PyObject *writer_count(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLong(dls_writer_count(writer_of(self)));
}

static PyObject *writer_size(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLong(dls_writer_size(writer_of(self)));
}

static PyObject *writer_descriptor(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromLong(dls_writer_descriptor(writer_of(self)));
}

static PyMethodDef methods[] = {
    {"add", writer_add, METH_VARARGS, NULL},
    {"commit", writer_commit, METH_VARARGS, NULL},
    {"count", writer_count, METH_NOARGS, NULL},
    {"size", writer_size, METH_NOARGS, NULL},
    {"descriptor", writer_descriptor, METH_NOARGS, NULL},
    {0},
};

PyTypeObject py_writer_type = {
    PY_TYPE("Writer", py_writer),
    .tp_new = writer_new,
    .tp_dealloc = writer_dealloc,
    .tp_methods = methods,
};
