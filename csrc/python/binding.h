/* What the files of the binding share. Include it first. _core.pyi says what each type is for. */
#ifndef DLS_BINDING_H
#define DLS_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL dlstore_numpy_api
#ifndef DLS_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "batch/task.h"
#include "view/kinds.h"
#include "write/encoder.h"

/* `PY_SCOPED PyObject *x = ...;` drops its reference when it goes out of scope. */
#define PY_SCOPED DLS_CLEANUP(py_release_at)
static inline void py_release_at(void *pointer_to_object)
{
    Py_XDECREF(*(PyObject **)pointer_to_object);
}

/* Without a GIL, keeps other threads off `object` until the scope ends. Like the GIL, it is let go
 * whenever this thread waits. */
#ifdef Py_GIL_DISABLED
#define PY_LOCK(object)                                                                            \
    DLS_CLEANUP(py_unlock) py_lock lock;                                                           \
    py_lock_begin(&lock, (PyObject *)(object))
typedef struct {
    PyCriticalSection section;
    PyObject *object;
} py_lock;
void py_lock_begin(py_lock *lock, PyObject *object);
void py_unlock(py_lock *lock);
#else
#define PY_LOCK(object) (void)(object)
#endif

/* A slot holds an object that is made on demand, by whichever thread comes first. Both give a
 * borrowed reference, and py_slot_fill takes `made` over. */
static inline PyObject *py_slot_get(void *slot)
{
    return __atomic_load_n((PyObject **)slot, __ATOMIC_ACQUIRE);
}
PyObject *py_slot_fill(void *slot, PyObject *made);

/* How the definition of each type begins. */
#define PY_TYPE(name, structure)                                                                   \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "dlstore._core." name,                                \
                                .tp_basicsize = sizeof(structure)

/* Zero-copy arrays keep one as their base, so its mappings last as long as any of them. */
typedef struct {
    PyObject_HEAD
    dls_view *view;
    PyObject *arguments; /* keeps the sources alive, and the objects made for their layouts */
} py_view;

typedef struct {
    PyObject_HEAD
    dls_finder finder;
    uint32_t count;
    uint32_t *numbers; /* the finder's number for each path */
    PyObject *without; /* NULL, or for each path None or the keys to leave out of its dicts */
} py_fields;

typedef struct {
    PyObject_HEAD
    dls_pipeline pipeline;
    dls_scratch memory; /* holds all that `pipeline` points to */
    PyObject *dtypes;   /* a tuple, with one for each chain */
} py_pipeline;

typedef struct {
    PyObject_HEAD
    dls_gather gather;
    PyObject *arguments; /* keeps all that `gather` points to alive */
    PyObject *copies;    /* one of them */
    dls_scratch memory;
} py_gather;

extern PyTypeObject py_view_type, py_fields_type, py_indexable_type, py_ticket_type, py_writer_type,
    py_pipeline_type, py_gather_type, py_task_type, py_pool_type, py_mapping_type, py_session_type;
/* Makes Python's changes to the environment safe for threads that are in getenv. */
bool py_guard_environment(void);

extern PyMethodDef py_view_functions[], py_order_functions[], py_memory_functions[],
    py_mix_functions[], py_remote_functions[], py_token_functions[], py_mixture_functions[];

static inline dls_view *py_view_of(PyObject *object)
{
    return ((py_view *)object)->view;
}

/* Takes the view over, and keeps `arguments`. Without a view it raises the last error. */
PyObject *py_view_wrap(dls_view *view, PyObject *arguments);
/* Of a View of shards; or NULL with an exception. */
const dls_store *py_store_at(PyObject *self, unsigned long shard);
/* For "O&": the text of a dtype, its item size, and a shape, as a dls_array_type. */
int py_array_type_from(PyObject *tuple, void *out);

/* Raises the calling thread's last dls_error as a Python exception, and returns NULL. */
PyObject *py_raise(void);
/* Makes a pending exception the core's last error, if it speaks of bad data. False if it does not,
 * and it stays pending. */
bool py_error_to_core(void);
/* Raises what went wrong while a record was read, with the record's name. Returns NULL. */
PyObject *py_blame(const dls_view *view, uint64_t index);

/* Adds a tuple of keys and positions to a finder. */
bool py_finder_add_path(dls_finder *finder, PyObject *path, uint32_t *number);
/* A key as layouts hold it. Its bytes lie in the encoder. */
bool py_key_bytes(PyObject *key, dls_encoder *encoder, dls_bytes *bytes);

/* How values become objects. */
typedef struct {
    PyObject *view;
    const py_fields *fields; /* NULL for whole records; otherwise a sample is a tuple of these */
    PyObject *on_image;      /* called with an image's bytes and mode; NULL gives the bytes */
    PyObject *on_link;       /* called with a link's path, size, time and mode; NULL follows it */
    PyObject *on_array;      /* if set, each array goes through it */
    bool copies;             /* arrays are writable copies, not read-only views */
} py_reading;

PyObject *py_read_record(const py_reading *reading, uint64_t index);
PyObject *py_read_section(PyObject *view, const dls_store *store, dls_section_id id);
PyObject *py_read_key(dls_bytes key);

/* Borrowed, and valid until py_layout_forget, which drops all objects made for a layout. */
PyArray_Descr *py_node_dtype(dls_node *node);
void py_layout_forget(dls_node *node);
/* Call it when done with a record, whose layout may be its own. */
void py_record_forget(const dls_record *record);

/* A new C-ordered array. With `data` it is a read-only view that keeps `owner` alive. */
PyObject *py_array_new(PyArray_Descr *dtype, uint32_t ndim, const uint64_t *shape, const void *data,
                       PyObject *owner);
/* The same, writable, of an array of ops. */
PyObject *py_array_in(PyObject *owner, const dls_array *array, PyObject *dtype);
/* An object that owns a new scratch. */
PyObject *py_scratch_new(dls_scratch **scratch);
/* Takes over the results of a batch step, as two arrays or, without numbers, one a sample. */
PyObject *py_column_take(dls_column *column, PyObject *dtype);

/* For "O&": borrows a C-ordered array as a dls_array. */
int py_array_from(PyObject *object, void *out);

/* For "O&": borrows a contiguous int64 array of one axis. */
typedef struct {
    const int64_t *items;
    uint64_t count;
} py_numbers;
int py_numbers_from(PyObject *object, void *numbers);
bool py_check_indices(const dls_view *view, py_numbers indices);
/* An integer that may count from the end, as an index below `count`; or -1 with an exception. */
int64_t py_index_from(PyObject *integer, uint64_t count);

/* Encodes one record. Objects whose bytes the encoder borrows are appended to `kept`; on failure,
 * the keys and positions that lead to the value at fault go to `trail`, innermost first. */
bool py_encode(dls_encoder *encoder, PyObject *record, PyObject *kept, PyObject *trail);
bool py_encode_key(dls_encoder *encoder, PyObject *key);

/* A function of one of the package's Python modules, kept in *cache. Borrowed. */
PyObject *py_helper(const char *module, const char *name, PyObject **cache);

static inline PyObject *py_unless_none(PyObject *object)
{
    return object == Py_None ? NULL : object;
}

/* Waits without the GIL, and lets signal handlers run. False if one of them raised. */
bool py_await(dls_work *work);

/* Borrowed from a _core.Session; or NULL with an exception. */
dls_remote_object *py_session_object(PyObject *session, unsigned long number);
/* Raises what ended a wait for a server, if that was a signal handler or the exit. */
bool py_raise_interruption(void);

/* Methods of View that have files of their own. */
#define PY_METHOD(name) PyObject *name(PyObject *self, PyObject *arguments)
PY_METHOD(py_view_values);
PY_METHOD(py_view_columns);
PY_METHOD(py_view_buffer);
PY_METHOD(py_view_shape);
PY_METHOD(py_view_shapes);
PY_METHOD(py_view_read_part);
PY_METHOD(py_view_read_box);
PY_METHOD(py_view_prefetch);
PY_METHOD(py_shards_header);
PY_METHOD(py_shards_document);
PY_METHOD(py_shards_read_section);
PY_METHOD(py_shards_fetch_sections);
PY_METHOD(py_shards_opening);
PY_METHOD(py_shards_contents);
PY_METHOD(py_shards_recheck);
/* Of the module. */
PY_METHOD(py_open_cache);
PY_METHOD(py_cache_trouble);

#endif
