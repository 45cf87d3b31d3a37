/* What the Loader's worker processes need of C. */
#include "python/binding.h"

#include <malloc.h>
#include <sys/mman.h>

/* Python's own mmap would hold a descriptor for as long as a batch is kept. */
typedef struct {
    PyObject_HEAD
    void *data;
    Py_ssize_t size;
} py_mapping;

static PyObject *mapping_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    int descriptor;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "in", &descriptor, &size))
        return NULL;
    PY_SCOPED py_mapping *self = (py_mapping *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    void *data = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (data == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    self->data = data;
    self->size = size;
    return Py_NewRef(self);
}

static void mapping_dealloc(PyObject *object)
{
    py_mapping *self = (py_mapping *)object;
    if (self->data)
        munmap(self->data, (size_t)self->size);
    Py_TYPE(object)->tp_free(object);
}

static int mapping_buffer(PyObject *object, Py_buffer *view, int flags)
{
    py_mapping *self = (py_mapping *)object;
    return PyBuffer_FillInfo(view, object, self->data, self->size, 0, flags);
}

PyTypeObject py_mapping_type = {
    PY_TYPE("Mapping", py_mapping),
    .tp_new = mapping_new,
    .tp_dealloc = mapping_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = mapping_buffer},
};

/* glibc gives a batch's samples back to the kernel, and the next batch faults them in again. */
static PyObject *keep_freed_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* the most that it allows */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
    Py_RETURN_NONE;
}

PyMethodDef py_worker_functions[] = {
    {"keep_freed_memory", keep_freed_memory, METH_NOARGS, NULL},
    {0},
};
