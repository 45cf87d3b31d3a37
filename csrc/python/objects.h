/* The binding's own types, as its files see each other's. */
#ifndef DLS_OBJECTS_H
#define DLS_OBJECTS_H

#include "python/binding.h"

#include "store/finder.h"
#include "view/arena.h"
#include "write/encoder.h"

/* How the definition of each type begins. */
#define PY_TYPE(name, structure)                                                                   \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "dlstore._core." name,                                \
                                .tp_basicsize = sizeof(structure)

/* _core.Arena. Views keep it as their base, so its mappings last as long as any of them. */
typedef struct py_arena {
    PyObject_HEAD
    dls_arena *arena;
    struct py_arena *base; /* of windows */
} py_arena;

/* _core.Fields: some paths into records, ready to be found. */
typedef struct {
    PyObject_HEAD
    dls_finder finder;
    uint32_t count;
    uint32_t *numbers; /* the finder's number for each path */
} py_fields;

extern PyTypeObject py_arena_type, py_fields_type, py_records_type, py_ticket_type, py_writer_type,
    py_gather_type, py_task_type, py_pool_type;

/* Adds a tuple of keys and positions to a finder. */
bool py_finder_add_path(dls_finder *finder, PyObject *path, uint32_t *number);

/* How values become objects. */
typedef struct {
    py_arena *arena;
    const py_fields *fields; /* NULL for whole records; otherwise a sample is a tuple of these */
    PyObject *on_image;      /* called with an image's bytes and mode; NULL gives the bytes */
    PyObject *on_link;       /* called with a link's path, size, time and mode; NULL follows it */
    PyObject *on_array;      /* if set, each array goes through it */
    bool copies;             /* arrays are writable copies, not read-only views */
} py_reading;

PyObject *py_read_record(const py_reading *reading, uint64_t index);
PyObject *py_read_section(py_arena *arena, const dls_store *store, dls_section_id id);
PyObject *py_read_key(dls_bytes key);

/* Makes a pending exception the core's last error, if it speaks of bad data. False if it does not,
 * and it stays pending. */
bool py_error_to_core(void);
/* Raises what went wrong while a record was read, with the record's name. Returns NULL. */
PyObject *py_blame(const dls_arena *arena, uint64_t index);

/* Borrowed, and valid until py_layout_forget, which drops all objects made for a layout. */
PyArray_Descr *py_node_dtype(dls_node *node);
void py_layout_forget(dls_node *node);

/* A new C-ordered array. With `data` it is a read-only view that keeps `owner` alive. */
PyObject *py_array_new(PyArray_Descr *dtype, uint32_t ndim, const uint64_t *shape, const void *data,
                       PyObject *owner);

/* For "O&": borrows a contiguous int64 array of one axis. */
typedef struct {
    const int64_t *items;
    uint64_t count;
} py_numbers;
int py_numbers_from(PyObject *object, void *numbers);
bool py_all_below(py_numbers numbers, uint64_t bound);
bool py_check_indices(const dls_arena *arena, py_numbers indices);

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

/* Waits without the GIL, and gives signal handlers their turn. False if one of them raised. */
struct dls_work;
bool py_await(struct dls_work *work);

/* Arena methods that have files of their own. */
PyObject *py_arena_values(PyObject *self, PyObject *arguments);
PyObject *py_arena_columns(PyObject *self, PyObject *arguments);
PyObject *py_arena_buffer(PyObject *self, PyObject *arguments);
PyObject *py_arena_shape(PyObject *self, PyObject *arguments);
PyObject *py_arena_read_box(PyObject *self, PyObject *arguments);
PyObject *py_arena_prefetch(PyObject *self, PyObject *argument);

#endif
