/* _core.Session, and the cache that sessions share. */
#include "python/binding.h"

#include "remote/fetch.h"

#define CACHE "dlstore.cache"

typedef struct {
    PyObject_HEAD
    dls_session *session;
    unsigned counts;
} py_session;

static dls_session *session_of(PyObject *self)
{
    return ((py_session *)self)->session;
}

static void release_cache(PyObject *capsule)
{
    dls_cache_release(PyCapsule_GetPointer(capsule, CACHE));
}

PyObject *py_open_cache(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int disk, memory, keeps_size;
    unsigned long size, spare_size;
    if (!PyArg_ParseTuple(arguments, "ikpik", &disk, &size, &keeps_size, &memory, &spare_size))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    dls_cache *cache = dls_cache_new(disk, size, keeps_size, memory, spare_size);
    PyEval_RestoreThread(thread);
    PyObject *capsule = cache ? PyCapsule_New(cache, CACHE, release_cache) : py_raise();
    if (!capsule)
        dls_cache_release(cache);
    return capsule;
}

PyObject *py_cache_trouble(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const dls_cache *cache = PyCapsule_GetPointer(capsule, CACHE);
    return cache ? PyLong_FromLong(dls_cache_trouble(cache)) : NULL;
}

static PyObject *session_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PyObject *capsule;
    long counts;
    unsigned long key, patience_ns;
    dls_cache *cache;
    if (!PyArg_ParseTuple(arguments, "Olkk", &capsule, &counts, &key, &patience_ns) ||
        !(cache = PyCapsule_GetPointer(capsule, CACHE)))
        return NULL;
    PY_SCOPED py_session *self = (py_session *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->counts = counts < 0 ? dls_cache_new_counts(cache) : (unsigned)counts;
    self->session = dls_session_new(cache, self->counts, key, patience_ns);
    return self->session ? Py_NewRef(self) : py_raise();
}

static void session_dealloc(PyObject *self)
{
    dls_session_release(session_of(self));
    Py_TYPE(self)->tp_free(self);
}

dls_remote_object *py_session_object(PyObject *session, unsigned long number)
{
    PY_LOCK(session);
    const dls_buffer *objects = &session_of(session)->objects;
    if (number < DLS_COUNT(dls_remote_object *, objects))
        return DLS_ITEMS(dls_remote_object *, objects)[number];
    PyErr_SetString(PyExc_IndexError, "no such object");
    return NULL;
}

static PyObject *session_add(PyObject *self, PyObject *argument)
{
    const char *name;
    if (!PyArg_Parse(argument, "y", &name))
        return NULL;
    PY_LOCK(self);
    const dls_remote_object *object = dls_session_add(session_of(self), name);
    return object ? PyLong_FromUnsignedLong(object->number) : py_raise();
}

static PyObject *session_read(PyObject *self, PyObject *arguments)
{
    PyObject *numbers;
    unsigned long offset, size;
    if (!PyArg_ParseTuple(arguments, "O!kk", &PyTuple_Type, &numbers, &offset, &size))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(numbers);
    DLS_SCOPED dls_piece *pieces = dls_alloc_zeroed((size_t)count, sizeof *pieces);
    PY_SCOPED PyObject *found = pieces ? PyList_New(count) : py_raise();
    for (Py_ssize_t i = 0; found && i < count; i++) {
        dls_remote_object *object =
            py_session_object(self, PyLong_AsUnsignedLong(PyTuple_GET_ITEM(numbers, i)));
        PyObject *bytes = object ? PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size) : NULL;
        if (!bytes)
            return NULL;
        PyList_SET_ITEM(found, i, bytes);
        pieces[i] = (dls_piece){object, offset, size, (uint8_t *)PyByteArray_AS_STRING(bytes),
                                DLS_PAST_CACHE};
    }
    if (found && !dls_fetch(pieces, size ? (uint64_t)count : 0))
        return py_raise();
    return Py_XNewRef(found);
}

static PyObject *session_size(PyObject *self, PyObject *argument)
{
    const dls_remote_object *object = py_session_object(self, PyLong_AsUnsignedLong(argument));
    return object ? PyLong_FromLong((long)object->size) : NULL;
}

static PyObject *session_counts(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const dls_counts *counts = session_of(self)->counts;
    return Py_BuildValue("kkkkkk", (uint64_t)counts->requests, (uint64_t)counts->retries,
                         (uint64_t)counts->bytes_fetched, (uint64_t)counts->hits,
                         (uint64_t)counts->misses, (uint64_t)counts->wait_ns);
}

static PyObject *session_add_wait(PyObject *self, PyObject *argument)
{
    unsigned long nanoseconds;
    if (!PyArg_Parse(argument, "k", &nanoseconds))
        return NULL;
    session_of(self)->counts->wait_ns += nanoseconds;
    Py_RETURN_NONE;
}

static PyObject *session_counts_number(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(((py_session *)self)->counts);
}

static PyObject *session_room(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(dls_session_room(session_of(self)));
}

static PyMethodDef methods[] = {
    {"add", session_add, METH_O, NULL},           {"read", session_read, METH_VARARGS, NULL},
    {"size", session_size, METH_O, NULL},         {"counts", session_counts, METH_NOARGS, NULL},
    {"add_wait", session_add_wait, METH_O, NULL}, {0},
};

static PyGetSetDef properties[] = {
    {"counts_number", .get = session_counts_number},
    {"room", .get = session_room},
    {0},
};

PyTypeObject py_session_type = {
    PY_TYPE("Session", py_session), .tp_new = session_new,   .tp_dealloc = session_dealloc,
    .tp_methods = methods,          .tp_getset = properties,
};
