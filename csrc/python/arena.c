/* _core.Arena: open stores, by the numbers that their records have there. */
#include "python/objects.h"

#include "format/header.h"
#include "view/prefetch.h"
#include "view/windows.h"

static dls_arena *arena_of(PyObject *self)
{
    return ((py_arena *)self)->arena;
}

static PyObject *wrap(dls_arena *arena, PyObject *base)
{
    if (!arena)
        return py_raise();
    py_arena *self = PyObject_New(py_arena, &py_arena_type);
    if (!self) {
        dls_arena_release(arena);
        return NULL;
    }
    self->arena = arena;
    self->base = (py_arena *)Py_XNewRef(base);
    return (PyObject *)self;
}

static PyObject *arena_new(PyTypeObject *Py_UNUSED(type), PyObject *arguments,
                           PyObject *Py_UNUSED(keywords))
{
    PyObject *files;
    int access, verifies;
    if (!PyArg_ParseTuple(arguments, "O!ip", &PyTuple_Type, &files, &access, &verifies))
        return NULL;
    uint32_t count = (uint32_t)PyTuple_GET_SIZE(files);
    DLS_SCOPED const char **paths = dls_alloc_zeroed(count, sizeof *paths);
    DLS_SCOPED int *fds = dls_alloc_zeroed(count, sizeof *fds);
    if (!paths || !fds)
        return py_raise();
    for (uint32_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyTuple_GET_ITEM(files, i), "(yi)", &paths[i], &fds[i]))
            return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    dls_arena *arena =
        dls_arena_open(paths, fds, count, (dls_open_options){(dls_access)access, verifies});
    PyEval_RestoreThread(thread);
    return wrap(arena, NULL);
}

static void arena_dealloc(PyObject *self)
{
    dls_arena *arena = arena_of(self);
    for (uint32_t i = 0; i < arena->store_count; i++)
        for (uint32_t j = 0; j < arena->stores[i].layout_count; j++)
            py_layout_forget(&arena->stores[i].layouts[j]);
    if (arena->windows)
        py_layout_forget(&arena->windows->layout);
    arena->is_unwanted = true;
    dls_arena_release(arena);
    Py_XDECREF(((py_arena *)self)->base);
    Py_TYPE(self)->tp_free(self);
}

static Py_ssize_t arena_length(PyObject *self)
{
    return (Py_ssize_t)arena_of(self)->count;
}

static const dls_store *store_at(PyObject *self, unsigned long shard)
{
    if (shard < arena_of(self)->store_count)
        return &arena_of(self)->stores[shard];
    PyErr_SetString(PyExc_IndexError, "no such shard");
    return NULL;
}

static int section_from(PyObject *name, void *id)
{
    for (unsigned i = 0; PyUnicode_Check(name) && i < DLS_CHECKSUMS; i++)
        if (PyUnicode_CompareWithASCIIString(name, dls_section_names[i]) == 0) {
            *(dls_section_id *)id = i;
            return 1;
        }
    return PyErr_BadArgument();
}

static PyObject *raise_for(const dls_store *store)
{
    dls_error_add_place("%s", store->file.path);
    return py_raise();
}

static PyObject *sections_of(const dls_store *store)
{
    PY_SCOPED PyObject *sections = PyDict_New();
    for (unsigned id = 0; sections && id < DLS_SECTION_COUNT; id++) {
        if (store->sections[id].offset == 0)
            continue;
        PY_SCOPED PyObject *extent =
            Py_BuildValue("kk", store->sections[id].offset, store->sections[id].size);
        if (!extent || PyDict_SetItemString(sections, dls_section_names[id], extent) < 0)
            return NULL;
    }
    return Py_XNewRef(sections);
}

static PyObject *arena_shard(PyObject *self, PyObject *argument)
{
    const dls_store *store = store_at(self, PyLong_AsUnsignedLong(argument));
    if (!store)
        return NULL;
    return Py_BuildValue("kIIkky#y#IINi", store->record_count, store->version, store->features,
                         store->file.size, store->raw_size, store->digest,
                         (Py_ssize_t)sizeof store->digest, store->shard.set_id,
                         (Py_ssize_t)sizeof store->shard.set_id, store->shard.number,
                         store->shard.count, sections_of(store), store->file.fd);
}

static PyObject *arena_document(PyObject *self, PyObject *arguments)
{
    unsigned long shard;
    dls_section_id id;
    if (!PyArg_ParseTuple(arguments, "kO&", &shard, section_from, &id))
        return NULL;
    const dls_store *store = store_at(self, shard);
    return store ? py_read_section((py_arena *)self, store, id) : NULL;
}

static PyObject *arena_read_section(PyObject *self, PyObject *arguments)
{
    unsigned long shard, offset;
    dls_section_id id;
    DLS_CLEANUP(PyBuffer_Release) Py_buffer out = {0};
    if (!PyArg_ParseTuple(arguments, "kO&kw*", &shard, section_from, &id, &offset, &out))
        return NULL;
    const dls_store *store = store_at(self, shard);
    if (!store)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_read = dls_store_read_section(store, id, offset, (uint64_t)out.len, out.buf);
    PyEval_RestoreThread(thread);
    return is_read ? Py_NewRef(Py_None) : raise_for(store);
}

static PyObject *arena_recheck(PyObject *self, PyObject *arguments)
{
    unsigned long shard, first;
    DLS_CLEANUP(PyBuffer_Release) Py_buffer sound = {0};
    if (!PyArg_ParseTuple(arguments, "kkw*", &shard, &first, &sound))
        return NULL;
    const dls_store *store = store_at(self, shard);
    if (!store)
        return NULL;
    uint64_t pages = store->file.checksums / DLS_PAGE;
    if (first == 0 || first > pages || (uint64_t)sound.len > pages - first)
        return PyErr_Format(PyExc_IndexError, "no such page");
    PyThreadState *thread = PyEval_SaveThread();
    bool is_read = dls_file_recheck(&store->file, first, (uint64_t)sound.len, sound.buf);
    PyEval_RestoreThread(thread);
    return is_read ? Py_NewRef(Py_None) : raise_for(store);
}

static PyObject *arena_name(PyObject *self, PyObject *argument)
{
    int64_t index = PyLong_AsLong(argument);
    if (PyErr_Occurred() || !py_check_indices(arena_of(self), (py_numbers){&index, 1}))
        return NULL;
    if (arena_of(self)->windows)
        return PyBytes_FromString("");
    uint64_t own_index = (uint64_t)index;
    const dls_store *store = dls_arena_store_of(arena_of(self), &own_index);
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_bytes name;
    if (!dls_store_name(store, own_index, &scratch, &name))
        return py_blame(arena_of(self), (uint64_t)index);
    return PyBytes_FromStringAndSize((const char *)name.data, (Py_ssize_t)name.size);
}

static PyObject *arena_describe(PyObject *self, PyObject *argument)
{
    int64_t index = PyLong_AsLong(argument);
    if (PyErr_Occurred() || !py_check_indices(arena_of(self), (py_numbers){&index, 1}))
        return NULL;
    dls_error_set(DLS_VALUE, "%s", "");
    dls_arena_blame(arena_of(self), (uint64_t)index);
    return PyUnicode_DecodeFSDefault(dls_error_last()->text);
}

static PyObject *arena_fetch(PyObject *self, PyObject *argument)
{
    py_numbers indices;
    if (!py_numbers_from(argument, &indices) || !py_check_indices(arena_of(self), indices))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t size = dls_prefetch_now(arena_of(self), indices.items, indices.count, UINT64_MAX);
    PyEval_RestoreThread(thread);
    return PyLong_FromUnsignedLong(size);
}

static PyObject *arena_windows(PyObject *self, PyObject *arguments)
{
    dls_windows_spec spec = {.base = arena_of(self)};
    PyObject *path, *selection;
    py_numbers ends, shape, records = {NULL, spec.base->count};
    const char *dtype;
    if (!PyArg_ParseTuple(arguments, "OOO&kykO&", &path, &selection, py_numbers_from, &ends,
                          &spec.stride, &dtype, &spec.item_size, py_numbers_from, &shape) ||
        (selection != Py_None &&
         (!py_numbers_from(selection, &records) || !py_check_indices(spec.base, records))))
        return NULL;
    if (spec.base->windows || records.count != ends.count || spec.stride == 0 || shape.count == 0 ||
        shape.count > DLS_MAX_DIMS || shape.items[0] <= 0)
        return PyErr_Format(PyExc_ValueError, "these are no windows");
    uint32_t field;
    if (!py_finder_add_path(&spec.finder, path, &field)) {
        dls_finder_free(&spec.finder);
        return NULL;
    }
    spec.record_count = ends.count;
    spec.records = records.items;
    spec.ends = ends.items;
    spec.dtype = (dls_bytes){(const uint8_t *)dtype, strlen(dtype)};
    spec.ndim = (uint32_t)shape.count;
    spec.shape = (const uint64_t *)shape.items;
    return wrap(dls_windows_open(spec), self);
}

static PyObject *arena_in_memory(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(arena_of(self)->is_in_memory);
}

static PyMethodDef methods[] = {
    {"shard", arena_shard, METH_O, NULL},
    {"document", arena_document, METH_VARARGS, NULL},
    {"read_section", arena_read_section, METH_VARARGS, NULL},
    {"recheck", arena_recheck, METH_VARARGS, NULL},
    {"name", arena_name, METH_O, NULL},
    {"describe", arena_describe, METH_O, NULL},
    {"values", py_arena_values, METH_VARARGS, NULL},
    {"columns", py_arena_columns, METH_VARARGS, NULL},
    {"buffer", py_arena_buffer, METH_VARARGS, NULL},
    {"shape", py_arena_shape, METH_VARARGS, NULL},
    {"read_box", py_arena_read_box, METH_VARARGS, NULL},
    {"fetch", arena_fetch, METH_O, NULL},
    {"prefetch", py_arena_prefetch, METH_O, NULL},
    {"windows", arena_windows, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {{"in_memory", .get = arena_in_memory}, {0}};

PyTypeObject py_arena_type = {
    PY_TYPE("Arena", py_arena),  .tp_new = arena_new,
    .tp_dealloc = arena_dealloc, .tp_as_mapping = &(PyMappingMethods){.mp_length = arena_length},
    .tp_methods = methods,       .tp_getset = properties,
};
