/* The methods of a _core.View of shards: what its files say of themselves. */
#include "python/binding.h"

#include "format/header.h"

const dls_store *py_store_at(PyObject *self, unsigned long shard)
{
    const dls_shards *shards =
        Py_IS_TYPE(self, &py_view_type) ? (dls_shards *)py_view_of(self) : NULL;
    if (shards && shards->view.kind == &dls_shards_kind && shard < shards->store_count)
        return &shards->stores[shard];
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

PyObject *py_shards_header(PyObject *self, PyObject *argument)
{
    const dls_store *store = py_store_at(self, PyLong_AsUnsignedLong(argument));
    if (!store)
        return NULL;
    return Py_BuildValue("kIIkky#y#IINi", store->record_count, store->version, store->features,
                         store->file.size, store->raw_size, store->digest,
                         (Py_ssize_t)sizeof store->digest, store->shard.set_id,
                         (Py_ssize_t)sizeof store->shard.set_id, store->shard.number,
                         store->shard.count, sections_of(store), store->file.fd);
}

PyObject *py_shards_document(PyObject *self, PyObject *arguments)
{
    unsigned long shard;
    dls_section_id id;
    if (!PyArg_ParseTuple(arguments, "kO&", &shard, section_from, &id))
        return NULL;
    const dls_store *store = py_store_at(self, shard);
    return store ? py_read_section(self, store, id) : NULL;
}

PyObject *py_shards_read_section(PyObject *self, PyObject *arguments)
{
    unsigned long shard, offset;
    dls_section_id id;
    DLS_CLEANUP(PyBuffer_Release) Py_buffer out = {0};
    if (!PyArg_ParseTuple(arguments, "kO&kw*", &shard, section_from, &id, &offset, &out))
        return NULL;
    const dls_store *store = py_store_at(self, shard);
    if (!store)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_read = dls_store_read_section(store, id, offset, (uint64_t)out.len, out.buf);
    PyEval_RestoreThread(thread);
    return is_read ? Py_NewRef(Py_None) : raise_for(store);
}

PyObject *py_shards_fetch_sections(PyObject *self, PyObject *parts)
{
    DLS_CLEANUP(dls_ranges_free) dls_ranges ranges = {0};
    if (!PyList_Check(parts) && !PyErr_BadArgument())
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(parts); i++) {
        unsigned long shard, offset, size;
        dls_section_id id;
        const dls_store *store;
        if (!PyArg_Parse(PyList_GET_ITEM(parts, i), "(kO&kk)", &shard, section_from, &id, &offset,
                         &size) ||
            !(store = py_store_at(self, shard)))
            return NULL;
        dls_extent section = store->sections[id];
        if (offset < section.size)
            dls_ranges_add(
                &ranges, &store->file,
                (dls_extent){section.offset + offset, dls_min(size, section.size - offset)});
    }
    PyThreadState *thread = PyEval_SaveThread();
    dls_ranges_fetch(&ranges, NULL);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyObject *py_shards_opening(PyObject *self, PyObject *argument)
{
    const dls_store *store = py_store_at(self, PyLong_AsUnsignedLong(argument));
    if (!store)
        return NULL;
    dls_extent opening = dls_store_opening(store);
    PY_SCOPED PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)opening.size);
    if (bytes &&
        !dls_file_read(&store->file, opening.offset, opening.size, PyBytes_AS_STRING(bytes)))
        return raise_for(store);
    return Py_XNewRef(bytes);
}

/* The whole of a local file, unchecked. */
PyObject *py_shards_contents(PyObject *self, PyObject *argument)
{
    const dls_store *store = py_store_at(self, PyLong_AsUnsignedLong(argument));
    if (!store)
        return NULL;
    PY_SCOPED PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)store->file.size);
    if (bytes && !dls_file_read_raw(&store->file, 0, store->file.size, PyBytes_AS_STRING(bytes)))
        return raise_for(store);
    return Py_XNewRef(bytes);
}

PyObject *py_shards_recheck(PyObject *self, PyObject *arguments)
{
    unsigned long shard, first;
    DLS_CLEANUP(PyBuffer_Release) Py_buffer sound = {0};
    if (!PyArg_ParseTuple(arguments, "kkw*", &shard, &first, &sound))
        return NULL;
    const dls_store *store = py_store_at(self, shard);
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
