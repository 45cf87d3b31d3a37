/* Memory for the batches that Python code makes, above all in worker processes. */
#include "python/binding.h"

#include <malloc.h>
#include <sys/mman.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "write/draft.h"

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

/* Conda's Python is built without os.memfd_create. */
static PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    int descriptor = memfd_create("dlstore", MFD_CLOEXEC);
    return descriptor < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(descriptor);
}

static PyObject *sealed_copy(PyObject *Py_UNUSED(module), PyObject *contents)
{
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(contents, &data, &size) < 0)
        return NULL;
    DLS_CLEANUP(dls_draft_close) dls_draft draft;
    if (!dls_draft_open("<memory>", DLS_IN_MEMORY, &draft) ||
        !dls_write_at(draft.fd, draft.path, 0, data, (size_t)size) || !dls_draft_publish(&draft))
        return py_raise();
    PyObject *descriptor = PyLong_FromLong(draft.fd);
    draft.fd = descriptor ? -1 : draft.fd;
    return descriptor;
}

/* glibc gives a batch's samples back to the kernel, and the next batch faults them in again. */
static PyObject *keep_freed_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 32 << 20); /* the most that it allows */
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
    Py_RETURN_NONE;
}

/* Ordinary stores first read what they overwrite, which for a large batch is a third of the time.
 */
static void copy_past_the_cache(uint8_t *to, const uint8_t *from, size_t size)
{
#ifdef __SSE2__
    size_t head = dls_min(size, -(uintptr_t)to % sizeof(__m128i));
    memcpy(to, from, head);
    for (to += head, from += head, size -= head; size >= sizeof(__m128i); size -= sizeof(__m128i)) {
        _mm_stream_si128((void *)to, _mm_loadu_si128((const void *)from));
        to += sizeof(__m128i);
        from += sizeof(__m128i);
    }
    _mm_sfence();
#endif
    memcpy(to, from, size);
}

static PyObject *stream_copy(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyArrayObject *to, *from;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyArray_Type, &to, &PyArray_Type, &from))
        return NULL;
    if (!PyArray_IS_C_CONTIGUOUS(to) || !PyArray_ISWRITEABLE(to) ||
        !PyArray_IS_C_CONTIGUOUS(from) || PyArray_NBYTES(to) != PyArray_NBYTES(from))
        return PyErr_Format(PyExc_ValueError, "the arrays must be contiguous and of one size");
    PyThreadState *thread = PyEval_SaveThread();
    copy_past_the_cache(PyArray_DATA(to), PyArray_DATA(from), (size_t)PyArray_NBYTES(to));
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyMethodDef py_memory_functions[] = {
    {"memory_file", memory_file, METH_NOARGS, NULL},
    {"sealed_copy", sealed_copy, METH_O, NULL},
    {"keep_freed_memory", keep_freed_memory, METH_NOARGS, NULL},
    {"stream_copy", stream_copy, METH_VARARGS, NULL},
    {0},
};
