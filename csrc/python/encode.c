/* Python objects to stored values. Python converts or refuses all but the exact types. */
#include "python/binding.h"

typedef struct walk {
    dls_encoder *encoder;
    PyObject *kept; /* NULL while a key is encoded */
    PyObject *trail;
    unsigned depth;
    uint64_t listed_values; /* in tuples and dicts, in lists */
} walk;

static bool encode(walk *walk, PyObject *value);

static dls_bytes bytes_of(PyObject *bytes)
{
    return (dls_bytes){(const uint8_t *)PyBytes_AS_STRING(bytes),
                       (uint64_t)PyBytes_GET_SIZE(bytes)};
}

/* Returns the object that owns the UTF-8. Lone surrogates, as in odd file names, pass through. */
static PyObject *utf8_of(PyObject *text, dls_bytes *out)
{
    if (PyUnicode_IS_COMPACT_ASCII(text)) {
        *out = (dls_bytes){PyUnicode_DATA(text), (uint64_t)PyUnicode_GET_LENGTH(text)};
        return Py_NewRef(text);
    }
    PyObject *bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    if (bytes)
        *out = bytes_of(bytes);
    return bytes;
}

/* Keeps the owner of bytes that the encoder may have borrowed. */
static bool keep(walk *walk, PyObject *owner)
{
    return walk->encoder->blobs.size == 0 || PyList_Append(walk->kept, owner) == 0;
}

static bool refuse(PyObject *type, const char *message)
{
    PyErr_SetString(type, message);
    return false;
}

static bool encode_text(walk *walk, dls_tag tag, PyObject *text)
{
    dls_bytes utf8;
    PY_SCOPED PyObject *owner = utf8_of(text, &utf8);
    if (owner)
        dls_encode_bytes(walk->encoder, tag, utf8);
    return owner && keep(walk, owner);
}

static bool fits_int64(PyObject *value, int64_t *number)
{
    int overflow;
    *number = PyLong_AsLongAndOverflow(value, &overflow);
    return !overflow;
}

static bool encode_int(walk *walk, PyObject *value)
{
    static PyObject *to_bytes;
    int64_t number;
    if (fits_int64(value, &number)) {
        dls_encode_int(walk->encoder, number);
        return true;
    }
    if (!py_helper("dlstore.values.encoding", "int_to_bytes", &to_bytes))
        return false;
    PY_SCOPED PyObject *bytes = PyObject_CallOneArg(to_bytes, value);
    if (bytes)
        dls_encode_bytes(walk->encoder, DLS_BIGINT, bytes_of(bytes));
    return bytes && keep(walk, bytes);
}

static bool encode_array(walk *walk, PyArrayObject *value, bool is_scalar)
{
    static PyObject *describe;
    if (!py_helper("dlstore.values.dtypes", "describe", &describe))
        return false;
    PY_SCOPED PyObject *described = PyObject_CallOneArg(describe, (PyObject *)PyArray_DESCR(value));
    PyObject *name;
    PyArray_Descr *native;
    if (!described || !PyArg_ParseTuple(described, "SO!", &name, &PyArrayDescr_Type, &native))
        return false;
    Py_INCREF(native);
    PY_SCOPED PyArrayObject *array =
        (PyArrayObject *)PyArray_FromArray(value, native, NPY_ARRAY_C_CONTIGUOUS);
    if (!array)
        return false;
    dls_bytes items = {PyArray_DATA(array), (uint64_t)PyArray_NBYTES(array)};
    dls_array_type type = {bytes_of(name), (uint64_t)PyArray_ITEMSIZE(array),
                           (uint32_t)PyArray_NDIM(array), (const uint64_t *)PyArray_DIMS(array)};
    if (is_scalar)
        dls_encode_scalar(walk->encoder, type.dtype, items);
    else
        dls_encode_array(walk->encoder, type, items);
    return keep(walk, (PyObject *)array);
}

static bool encode_image(walk *walk, PyObject *parts)
{
    PyObject *mode, *content;
    unsigned long long size = 0;
    long long modified_ns = 0;
    if (!PyArg_ParseTuple(parts, "SS|KL", &mode, &content, &size, &modified_ns))
        return false;
    if (PyTuple_GET_SIZE(parts) > 2)
        dls_encode_link(walk->encoder, bytes_of(mode), bytes_of(content), size, modified_ns);
    else
        dls_encode_image(walk->encoder, bytes_of(mode), bytes_of(content));
    return keep(walk, content);
}

/* Python knows the rarer types. It gives a path as its text, an image as a tuple, and other
 * containers as plain ones. */
static bool encode_other(walk *walk, PyObject *value)
{
    static PyObject *convert;
    if (!py_helper("dlstore.values.encoding", "convert", &convert))
        return false;
    PY_SCOPED PyObject *plain = PyObject_CallOneArg(convert, value);
    if (!plain)
        return false;
    if (PyUnicode_Check(plain))
        return encode_text(walk, DLS_PATH, plain);
    if (PyTuple_Check(value))
        return encode(walk, plain);
    if (!walk->kept)
        return refuse(PyExc_TypeError,
                      "a tensor, an image, a mapping or a dataclass cannot be a key");
    if (PyDict_CheckExact(plain))
        return encode(walk, plain);
    return PyArray_Check(plain) ? encode_array(walk, (PyArrayObject *)plain, false)
                                : encode_image(walk, plain);
}

/* Notes a step on the way to the value at fault. */
static bool fail_below(walk *walk, PyObject *key, Py_ssize_t position)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PY_SCOPED PyObject *step = key ? Py_NewRef(key) : PyLong_FromSsize_t(position);
    if (step && walk->trail)
        PyList_Append(walk->trail, step);
    PyErr_Restore(type, value, traceback);
    return false;
}

static bool encode_tuple(walk *walk, PyObject *tuple)
{
    dls_encode_fields(walk->encoder, DLS_TUPLE, (uint32_t)PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if (!encode(walk, PyTuple_GET_ITEM(tuple, i)))
            return fail_below(walk, NULL, i);
    return true;
}

bool py_encode_key(dls_encoder *encoder, PyObject *key)
{
    if (PyUnicode_CheckExact(key)) {
        dls_bytes utf8;
        PY_SCOPED PyObject *owner = utf8_of(key, &utf8);
        if (owner)
            dls_encode_text_key(encoder, utf8);
        return owner != NULL;
    }
    DLS_CLEANUP(dls_encoder_free) dls_encoder alone = {0};
    if (PyObject_Hash(key) == -1 || !encode(&(walk){.encoder = &alone}, key))
        return false;
    if (!dls_encoder_end(&alone))
        return py_raise() != NULL;
    dls_encode_key(encoder, &alone);
    return true;
}

static bool encode_dict(walk *walk, PyObject *dict)
{
    PY_LOCK(dict);
    Py_ssize_t count = PyDict_GET_SIZE(dict), seen = 0, at = 0;
    dls_encode_fields(walk->encoder, DLS_DICT, (uint32_t)count);
    for (PyObject *key, *value; PyDict_Next(dict, &at, &key, &value); seen++) {
        PY_SCOPED PyObject *held_key = Py_NewRef(key);
        PY_SCOPED PyObject *held_value = Py_NewRef(value);
        if (!py_encode_key(walk->encoder, held_key) || !encode(walk, held_value))
            return fail_below(walk, held_key, 0);
    }
    return seen == count || refuse(PyExc_RuntimeError, "a dict changed while it was being stored");
}

/* The tag that all items would get, if it lets the list be packed; otherwise DLS_NONE. */
static dls_tag packed_tag(PyObject *list)
{
    Py_ssize_t count = PyList_GET_SIZE(list);
    bool are_floats = count > 0 && PyFloat_CheckExact(PyList_GET_ITEM(list, 0));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyList_GET_ITEM(list, i);
        int64_t number;
        if (are_floats ? !PyFloat_CheckExact(item)
                       : !PyLong_CheckExact(item) || !fits_int64(item, &number))
            return DLS_NONE;
    }
    return count == 0 ? DLS_NONE : are_floats ? DLS_FLOAT : DLS_VARINT;
}

static bool encode_list(walk *walk, PyObject *list)
{
    dls_encoder *encoder = walk->encoder;
    PY_LOCK(list);
    dls_tag packed = packed_tag(list);
    if (packed != DLS_NONE) {
        dls_encode_packed_list(encoder, packed, (uint64_t)PyList_GET_SIZE(list));
        for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++)
            if (packed == DLS_FLOAT)
                dls_encode_packed_float(encoder, PyFloat_AS_DOUBLE(PyList_GET_ITEM(list, i)));
            else
                dls_encode_packed_int(encoder, PyLong_AsLong(PyList_GET_ITEM(list, i)));
        return true;
    }
    /* Converting an item can run code that changes the list. */
    PY_SCOPED PyObject *items = PyList_AsTuple(list);
    if (!items)
        return false;
    dls_list_encoder state;
    dls_encode_list(encoder, (uint64_t)PyTuple_GET_SIZE(items), &state);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        dls_encode_item(encoder, &state);
        if (!encode(walk, PyTuple_GET_ITEM(items, i)))
            return fail_below(walk, NULL, i);
        dls_encode_item_end(encoder, &state);
    }
    dls_encode_list_end(encoder, &state);
    return true;
}

static bool encode_container(walk *walk, PyObject *value,
                             bool (*encode_items)(struct walk *, PyObject *))
{
    if (walk->depth == DLS_MAX_DEPTH) {
        PyErr_Format(PyExc_ValueError, "nested more than %d deep, or contains itself",
                     DLS_MAX_DEPTH);
        return false;
    }
    if (walk->encoder->open_lists && !PyList_CheckExact(value)) {
        walk->listed_values += (uint64_t)PyObject_Size(value);
        if (walk->listed_values > dls_most_listed_values(walk->encoder->values.size))
            return refuse(PyExc_ValueError, "the lists of one record hold over 16 million values "
                                            "that are None or empty; split the record");
    }
    walk->depth++;
    bool is_encoded = encode_items(walk, value);
    walk->depth--;
    /* Stopping early keeps a record that repeats itself from using up memory. */
    return is_encoded && (dls_encoder_end(walk->encoder) || py_raise());
}

static bool encode(walk *walk, PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    if (type == &PyLong_Type)
        return encode_int(walk, value);
    if (type == &PyUnicode_Type)
        return encode_text(walk, DLS_STR, value);
    if (type == &PyArray_Type)
        return encode_array(walk, (PyArrayObject *)value, false);
    if (type == &PyTuple_Type)
        return encode_container(walk, value, encode_tuple);
    if (type == &PyDict_Type)
        return encode_container(walk, value, encode_dict);
    if (type == &PyList_Type)
        return encode_container(walk, value, encode_list);
    if (type == &PyFloat_Type) {
        dls_encode_float(walk->encoder, PyFloat_AS_DOUBLE(value));
    } else if (type == &PyBool_Type) {
        dls_encode_bool(walk->encoder, value == Py_True);
    } else if (value == Py_None) {
        dls_encode_none(walk->encoder);
    } else if (type == &PyBytes_Type) {
        dls_encode_bytes(walk->encoder, DLS_BYTES, bytes_of(value));
        return keep(walk, value);
    } else if (PyArray_IsScalar(value, Generic)) {
        PY_SCOPED PyObject *array = PyArray_FromScalar(value, NULL);
        return array && encode_array(walk, (PyArrayObject *)array, true);
    } else {
        return encode_other(walk, value);
    }
    return true;
}

bool py_encode(dls_encoder *encoder, PyObject *record, PyObject *kept, PyObject *trail)
{
    dls_encoder_begin(encoder);
    return encode(&(walk){encoder, kept, trail, 0, 0}, record) &&
           (dls_encoder_end(encoder) || py_raise());
}
