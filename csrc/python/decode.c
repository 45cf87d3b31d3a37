/* Stored values to Python objects. Inside this file a failure is NULL with either an exception or
 * a dls_error set; py_blame turns both into the exception that the caller sees. */
#include "python/binding.h"

#include "store/payload.h"

enum {
    WORTH_RELEASING_THE_GIL = 256 << 10
};

typedef struct {
    const py_reading *reading; /* NULL while a key is read */
    const dls_record *record;
    dls_scratch *scratch;
} decoder;

static PyObject *decode(const decoder *decoder, dls_node *node, dls_cursor *values);

static PyObject *malformed(const char *what)
{
    (void)dls_fail_malformed(what);
    return NULL;
}

static PyObject *text_from(dls_bytes bytes)
{
    return PyUnicode_DecodeUTF8((const char *)bytes.data, (Py_ssize_t)bytes.size, "surrogatepass");
}

void py_layout_forget(dls_node *node)
{
    Py_XDECREF((PyObject *)node->bound_key);
    Py_XDECREF((PyObject *)node->bound_detail);
    node->bound_key = node->bound_detail = NULL;
    for (uint32_t i = 0; node->children && i < node->count; i++)
        py_layout_forget(&node->children[i]);
}

void py_record_forget(const dls_record *record)
{
    if (record->has_own_layout)
        py_layout_forget(record->layout);
    for (uint32_t i = 0; record->parts && i < record->parts->count; i++)
        py_record_forget(&record->parts->records[i]);
}

PyArray_Descr *py_node_dtype(dls_node *node)
{
    static PyObject *parse;
    PyObject *known = py_slot_get(&node->bound_detail);
    if (known)
        return (PyArray_Descr *)known;
    PY_SCOPED PyObject *text = text_from(node->detail);
    if (!text || !py_helper("dlstore.values.dtypes", "parse", &parse))
        return NULL;
    PY_SCOPED PyObject *dtype = PyObject_CallOneArg(parse, text);
    if (!dtype)
        return NULL;
    if (!PyArray_DescrCheck(dtype) || PyDataType_REFCHK((PyArray_Descr *)dtype) ||
        (uint64_t)PyDataType_ELSIZE((PyArray_Descr *)dtype) != node->item_size)
        return (PyArray_Descr *)malformed("a dtype does not fit its items");
    return (PyArray_Descr *)py_slot_fill(&node->bound_detail, Py_NewRef(dtype));
}

static bool is_slow(const dls_payload *payload)
{
    return payload->size >= WORTH_RELEASING_THE_GIL || payload->storage == DLS_LINKED;
}

static bool read_payload(const dls_payload *payload, void *out)
{
    PyThreadState *thread = is_slow(payload) ? PyEval_SaveThread() : NULL;
    bool is_read = dls_payload_read(payload, out);
    if (thread)
        PyEval_RestoreThread(thread);
    return is_read;
}

static const uint8_t *view_payload(const dls_payload *payload, dls_scratch *scratch)
{
    if (payload->storage == DLS_INLINE)
        return payload->data;
    PyThreadState *thread = is_slow(payload) ? PyEval_SaveThread() : NULL;
    const uint8_t *bytes = dls_payload_view(payload, scratch);
    if (thread)
        PyEval_RestoreThread(thread);
    return bytes;
}

static PyObject *decode_array(const decoder *decoder, dls_node *node, const dls_payload *payload)
{
    PyArray_Descr *dtype = py_node_dtype(node);
    if (!dtype)
        return NULL;
    if (!decoder->reading->copies && dls_payload_is_mapped(payload)) {
        const uint8_t *items = view_payload(payload, NULL);
        PyObject *owner = decoder->reading->view;
        return items ? py_array_new(dtype, payload->ndim, payload->shape, items, owner) : NULL;
    }
    PY_SCOPED PyObject *array = py_array_new(dtype, payload->ndim, payload->shape, NULL, NULL);
    if (!array || !read_payload(payload, PyArray_DATA((PyArrayObject *)array)))
        return NULL;
    /* Whether a record happens to be compressed must not decide what a program may do. */
    if (!decoder->reading->copies)
        PyArray_CLEARFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    return Py_NewRef(array);
}

/* NumPy does not check, and Python would answer with a SystemError. */
static bool are_code_points(const uint8_t *data, uint64_t size)
{
    Py_UCS4 point = 0;
    for (uint64_t at = 0; at < size && point <= 0x10FFFF; at += sizeof point)
        memcpy(&point, data + at, sizeof point);
    return point <= 0x10FFFF;
}

static PyObject *decode_scalar(dls_node *node, const dls_payload *payload)
{
    PyArray_Descr *dtype = py_node_dtype(node);
    if (!dtype)
        return NULL;
    _Alignas(DLS_ALIGNMENT) uint8_t item[32];
    if (PyTypeNum_ISNUMBER(dtype->type_num) && payload->size <= sizeof item)
        return PyArray_Scalar(memcpy(item, payload->data, payload->size), dtype, NULL);
    if (dtype->type_num == NPY_UNICODE && !are_code_points(payload->data, payload->size))
        return malformed("a string holds a number that is no character");
    PyObject *array = py_array_new(dtype, 0, NULL, NULL, NULL);
    if (!array)
        return NULL;
    memcpy(PyArray_DATA((PyArrayObject *)array), payload->data, payload->size);
    return PyArray_Return((PyArrayObject *)array);
}

static PyObject *decode_bytes(const dls_payload *payload)
{
    if (!dls_payload_confirm_size(payload))
        return NULL;
    PY_SCOPED PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)payload->size);
    return bytes && read_payload(payload, PyBytes_AS_STRING(bytes)) ? Py_NewRef(bytes) : NULL;
}

static PyObject *decode_text(const decoder *decoder, const dls_payload *payload)
{
    const uint8_t *bytes = view_payload(payload, decoder->scratch);
    return bytes ? text_from((dls_bytes){bytes, payload->size}) : NULL;
}

static PyObject *decode_image(const py_reading *reading, dls_node *node, const dls_payload *payload)
{
    if (!reading->on_image)
        return decode_bytes(payload);
    PyObject *mode = py_slot_get(&node->bound_detail);
    if (!mode && !(mode = py_slot_fill(&node->bound_detail, text_from(node->detail))))
        return NULL;
    if (reading->on_link && payload->storage == DLS_LINKED)
        return PyObject_CallFunction(
            reading->on_link, "y#KLO", payload->link.data, (Py_ssize_t)payload->link.size,
            (unsigned long long)payload->size, (long long)payload->modified_ns, mode);
    PY_SCOPED PyObject *bytes = decode_bytes(payload);
    return bytes ? PyObject_CallFunctionObjArgs(reading->on_image, bytes, mode, NULL) : NULL;
}

/* Calls a helper on `argument`, which it takes over. */
static PyObject *convert(const char *module, const char *name, PyObject **cache, PyObject *argument)
{
    PY_SCOPED PyObject *owned = argument;
    return owned && py_helper(module, name, cache) ? PyObject_CallOneArg(*cache, owned) : NULL;
}

/* Not inlined, to keep the large dls_payload out of every level of the recursion. */
__attribute__((noinline)) static PyObject *decode_payload(const decoder *decoder, dls_node *node,
                                                          dls_cursor *values)
{
    static PyObject *path, *big_int;
    dls_payload payload;
    if (!dls_payload_parse(decoder->record, node, values, &payload))
        return NULL;
    switch (node->tag) {
    case DLS_STR:
        return decode_text(decoder, &payload);
    case DLS_BYTES:
        return decode_bytes(&payload);
    case DLS_PATH:
        return convert("pathlib", "Path", &path, decode_text(decoder, &payload));
    case DLS_BIGINT:
        return convert("dlstore.values.encoding", "int_from_bytes", &big_int,
                       decode_bytes(&payload));
    case DLS_SCALAR:
        return decode_scalar(node, &payload);
    default:
        if (!decoder->reading)
            return malformed("a key cannot be hashed");
        if (node->tag == DLS_IMAGE)
            return decode_image(decoder->reading, node, &payload);
        PyObject *array = decode_array(decoder, node, &payload);
        if (array && decoder->reading->on_array)
            Py_SETREF(array, PyObject_CallOneArg(decoder->reading->on_array, array));
        return array;
    }
}

static inline PyObject *decode_float(dls_cursor *values)
{
    double value;
    return dls_cursor_copy(values, sizeof value, &value) ? PyFloat_FromDouble(value) : NULL;
}

static inline PyObject *decode_varint(dls_cursor *values)
{
    int64_t value;
    return dls_cursor_signed_varint(values, &value) ? PyLong_FromLong(value) : NULL;
}

static PyObject *decode_list(const decoder *decoder, dls_node *node, dls_cursor *values)
{
    dls_list items;
    if (!dls_list_begin(node, values, &items))
        return NULL;
    PY_SCOPED PyObject *list = PyList_New((Py_ssize_t)items.count);
    if (!list)
        return NULL;
    dls_tag packed = dls_list_is_packed(node) ? node->children->tag : DLS_NONE;
    for (uint64_t i = 0; i < items.count; i++) {
        PyObject *item;
        if (packed != DLS_NONE) {
            item = packed == DLS_FLOAT ? decode_float(values) : decode_varint(values);
        } else {
            dls_node *layout = dls_list_next(&items, values);
            item = layout ? decode(decoder, layout, values) : NULL;
        }
        if (!item)
            return NULL;
        PyList_SET_ITEM(list, i, item);
    }
    return Py_NewRef(list);
}

static PyObject *decode_tuple(const decoder *decoder, dls_node *node, dls_cursor *values)
{
    PY_SCOPED PyObject *tuple = PyTuple_New(node->count);
    for (uint32_t i = 0; tuple && i < node->count; i++) {
        PyObject *item = decode(decoder, &node->children[i], values);
        if (!item)
            return NULL;
        PyTuple_SET_ITEM(tuple, i, item);
    }
    return Py_XNewRef(tuple);
}

PyObject *py_read_key(dls_bytes key)
{
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_cursor cursor = dls_cursor_over(key.data, key.size);
    dls_node layout;
    if (!dls_layout_parse(&cursor, &scratch, &layout))
        return NULL;
    dls_record record = {.values = dls_cursor_over(cursor.at, dls_cursor_left(&cursor))};
    PY_SCOPED PyObject *object =
        decode(&(decoder){NULL, &record, &scratch}, &layout, &record.values);
    py_layout_forget(&layout);
    if (!object || PyObject_Hash(object) != -1)
        return Py_XNewRef(object);
    PyErr_Clear();
    return malformed("a key cannot be hashed");
}

static inline PyObject *key_of(dls_node *child)
{
    PyObject *key = py_slot_get(&child->bound_key);
    return key ? key : py_slot_fill(&child->bound_key, py_read_key(child->key));
}

/* A dict with the node's keys. Copying one is much faster than growing one. */
static PyObject *make_blank(dls_node *node)
{
    PY_SCOPED PyObject *blank = PyDict_New();
    for (uint32_t i = 0; blank && i < node->count; i++) {
        PyObject *key = key_of(&node->children[i]);
        if (!key || PyDict_SetItem(blank, key, Py_None) < 0)
            return NULL;
    }
    return Py_XNewRef(blank);
}

static PyObject *decode_dict(const decoder *decoder, dls_node *node, dls_cursor *values)
{
    PyObject *blank = py_slot_get(&node->bound_detail);
    if (!blank && !(blank = py_slot_fill(&node->bound_detail, make_blank(node))))
        return NULL;
    PY_SCOPED PyObject *dict = PyDict_Copy(blank);
    for (uint32_t i = 0; dict && i < node->count; i++) {
        PY_SCOPED PyObject *value = decode(decoder, &node->children[i], values);
        if (!value || PyDict_SetItem(dict, py_slot_get(&node->children[i].bound_key), value) < 0)
            return NULL;
    }
    return Py_XNewRef(dict);
}

static PyObject *decode(const decoder *decoder, dls_node *node, dls_cursor *values)
{
    int64_t number = 0;
    switch (node->tag) {
    case DLS_NONE:
        Py_RETURN_NONE;
    case DLS_BOOL:
        return dls_cursor_copy(values, 1, &number) ? PyBool_FromLong(number) : NULL;
    case DLS_INT:
        return dls_cursor_copy(values, sizeof number, &number) ? PyLong_FromLong(number) : NULL;
    case DLS_FLOAT:
        return decode_float(values);
    case DLS_VARINT:
        return decode_varint(values);
    case DLS_TUPLE:
        return decode_tuple(decoder, node, values);
    case DLS_LIST:
    case DLS_DICT:
        if (!decoder->reading)
            return malformed("a key cannot be hashed");
        return (node->tag == DLS_LIST ? decode_list : decode_dict)(decoder, node, values);
    default:
        return decode_payload(decoder, node, values);
    }
}

static PyObject *decode_value(const py_reading *reading, dls_value value, dls_scratch *scratch);

static PyObject *decode_items(const py_reading *reading, dls_value value, dls_scratch *scratch)
{
    dls_list items;
    PY_SCOPED PyObject *list = dls_list_begin(value.node, &value.cursor, &items)
                                   ? PyList_New((Py_ssize_t)items.count)
                                   : NULL;
    for (uint64_t i = 0; list && i < items.count; i++) {
        dls_value field;
        PyObject *item = dls_value_next_item(&value, &items, &field)
                             ? decode_value(reading, field, scratch)
                             : NULL;
        if (!item)
            return NULL;
        PyList_SET_ITEM(list, i, item);
    }
    return Py_XNewRef(list);
}

/* A stored or a joined dict, but for the keys in the set `without`, unless that is NULL. */
static PyObject *decode_some_keys(const py_reading *reading, dls_value value, PyObject *without,
                                  dls_scratch *scratch)
{
    const dls_value *joined = value.record->parts ? dls_record_joined_fields(value.record) : NULL;
    PY_SCOPED PyObject *dict = joined || !value.record->parts ? PyDict_New() : NULL;
    for (uint32_t i = 0; dict && i < value.node->count; i++) {
        dls_node *child = &value.node->children[i];
        dls_value field = joined ? joined[i] : (dls_value){value.record, child, value.cursor, {0}};
        if (!field.node)
            continue;
        PyObject *key = key_of(child);
        if (!key || (!joined && !dls_value_skip(value.record, child, &value.cursor)))
            return NULL;
        int is_left_out = without ? PySet_Contains(without, key) : 0;
        PY_SCOPED PyObject *item = is_left_out ? NULL : decode_value(reading, field, scratch);
        if (is_left_out != 1 && (!item || PyDict_SetItem(dict, key, item) < 0))
            return NULL;
    }
    return Py_XNewRef(dict);
}

/* A tuple of the values of these fields or, without fields, of `count` values. */
static PyObject *decode_values(const py_reading *reading, const dls_value *values,
                               const py_fields *fields, uint32_t count, dls_scratch *scratch)
{
    PY_SCOPED PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        dls_value value = values[fields ? fields->numbers[i] : i];
        PyObject *without =
            fields && fields->without ? PyTuple_GET_ITEM(fields->without, i) : Py_None;
        PyObject *item = without != Py_None && value.node && value.node->tag == DLS_DICT
                             ? decode_some_keys(reading, value, without, scratch)
                             : decode_value(reading, value, scratch);
        if (!item)
            return NULL;
        PyTuple_SET_ITEM(tuple, i, item);
    }
    return Py_XNewRef(tuple);
}

static PyObject *decode_joined(const py_reading *reading, const dls_record *record,
                               dls_scratch *scratch)
{
    if (record->layout->tag == DLS_DICT)
        return decode_some_keys(reading, dls_record_value(record), NULL, scratch);
    const dls_value *fields = dls_record_joined_fields(record);
    return fields ? decode_values(reading, fields, NULL, record->layout->count, scratch) : NULL;
}

static PyObject *decode_value(const py_reading *reading, dls_value value, dls_scratch *scratch)
{
    if (!value.node)
        Py_RETURN_NONE;
    if (value.record->parts)
        return decode_joined(reading, value.record, scratch);
    if (value.item_key.size)
        return decode_items(reading, value, scratch);
    return decode(&(decoder){reading, value.record, scratch}, value.node, &value.cursor);
}

static PyObject *decode_fields(const py_reading *reading, const dls_record *record,
                               dls_scratch *scratch)
{
    const py_fields *fields = reading->fields;
    dls_value few[16], *values = few;
    if (fields->finder.last >= sizeof few / sizeof *few)
        values = dls_scratch_take(scratch, (fields->finder.last + 1UL) * sizeof *values);
    return values && dls_finder_run(&fields->finder, record, values)
               ? decode_values(reading, values, fields, fields->count, scratch)
               : NULL;
}

static PyObject *decode_record(const py_reading *reading, dls_record *record, dls_scratch *scratch)
{
    PyObject *object = reading->fields ? decode_fields(reading, record, scratch)
                       : record->parts ? decode_joined(reading, record, scratch)
                                       : decode(&(decoder){reading, record, scratch},
                                                record->layout, &record->values);
    py_record_forget(record);
    return object;
}

PyObject *py_read_record(const py_reading *reading, uint64_t index)
{
    const dls_view *view = py_view_of(reading->view);
    dls_scratch scratch = {0};
    dls_record record;
    PyObject *object = dls_view_open(view, index, &scratch, &record)
                           ? decode_record(reading, &record, &scratch)
                           : NULL;
    if (scratch.block)
        dls_scratch_free(&scratch);
    return object ? object : py_blame(view, index);
}

PyObject *py_read_section(PyObject *view, const dls_store *store, dls_section_id id)
{
    static PyObject *open_image;
    if (!py_helper("dlstore.values.pillow", "open_image", &open_image))
        return NULL;
    DLS_CLEANUP(dls_scratch_free) dls_scratch scratch = {0};
    dls_record record;
    py_reading reading = {view, .on_image = open_image, .copies = true};
    PyObject *object = dls_record_open_section(store, id, &scratch, &record)
                           ? decode_record(&reading, &record, &scratch)
                           : NULL;
    if (object || !py_error_to_core())
        return object;
    dls_error_add_place("%s", store->file.path);
    return py_raise();
}
