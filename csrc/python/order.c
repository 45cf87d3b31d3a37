/* The functions of order/. An order is given as a tuple of its members. */
#include "python/binding.h"

#include "order/buckets.h"
#include "order/order.h"

static bool refuse(const char *text)
{
    PyErr_SetString(PyExc_ValueError, text);
    return false;
}

/* A converter for PyArg_ParseTuple. The weights are borrowed from the tuple. */
static int parse_order(PyObject *members, void *out)
{
    Py_ssize_t count, block, depth, shares;
    unsigned long long key;
    PyObject *sums;
    if (!PyTuple_Check(members))
        return refuse("an order is a tuple");
    if (!PyArg_ParseTuple(members, "nKnnnO", &count, &key, &block, &depth, &shares, &sums))
        return false;
    if (count < 1 || count > PY_SSIZE_T_MAX / 2 || block < 0 || block > count || depth < 1 ||
        depth > DLS_ORDER_MAX_DEPTH || shares < 1)
        return refuse("an order's count, block, depth or shares is out of range");
    PyArrayObject *array = PyArray_Check(sums) ? (PyArrayObject *)sums : NULL;
    if (sums != Py_None && (!array || PyArray_TYPE(array) != NPY_DOUBLE ||
                            !PyArray_ISCARRAY_RO(array) || PyArray_SIZE(array) != count))
        return refuse("an order's weights are a contiguous float64 array, one for each record");
    *(dls_order *)out =
        (dls_order){count, key, block, depth, shares, array ? PyArray_DATA(array) : NULL};
    return true;
}

static bool check_range(const dls_order *order, Py_ssize_t first, Py_ssize_t stride,
                        Py_ssize_t length)
{
    Py_ssize_t count = (Py_ssize_t)order->count;
    if (first < 0 || first >= count || stride < 1 || length < 1 ||
        length - 1 > (count - 1 - first) / stride)
        return refuse("the positions lie outside the order");
    return true;
}

static bool check_blocks(const dls_order *order)
{
    return order->block || refuse("only a block shuffle has slots");
}

static PyObject *order_records(PyObject *Py_UNUSED(module), PyObject *args)
{
    dls_order order;
    Py_ssize_t first, stride, length;
    if (!PyArg_ParseTuple(args, "O&nnn", parse_order, &order, &first, &stride, &length) ||
        !check_range(&order, first, stride, length))
        return NULL;
    PyObject *records = PyArray_SimpleNew(1, &length, NPY_INT64);
    if (records)
        dls_order_records(&order, first, stride, length, PyArray_DATA((PyArrayObject *)records));
    return records;
}

static PyObject *order_window(PyObject *Py_UNUSED(module), PyObject *args)
{
    dls_order order;
    Py_ssize_t position;
    if (!PyArg_ParseTuple(args, "O&n", parse_order, &order, &position) || !check_blocks(&order) ||
        !check_range(&order, position, 1, 1))
        return NULL;
    uint64_t begin, end;
    dls_order_window(&order, position, &begin, &end);
    return Py_BuildValue("nn", (Py_ssize_t)begin, (Py_ssize_t)end);
}

static PyObject *order_slots(PyObject *Py_UNUSED(module), PyObject *args)
{
    dls_order order;
    Py_ssize_t first, length;
    if (!PyArg_ParseTuple(args, "O&nn", parse_order, &order, &first, &length) ||
        !check_blocks(&order) || !check_range(&order, first, 1, length))
        return NULL;
    PyObject *records = PyArray_SimpleNew(1, &length, NPY_INT64);
    if (records)
        dls_order_slots(&order, first, length, PyArray_DATA((PyArrayObject *)records));
    return records;
}

static void *data_of(PyObject *array)
{
    return PyArray_DATA((PyArrayObject *)array);
}

/* A contiguous array of one axis, converted if it is not that already. */
static PyObject *vector_of(PyObject *given, int type, int flags)
{
    return PyArray_FROMANY(given, type, 1, 1, NPY_ARRAY_IN_ARRAY | flags);
}

static PyObject *zeros(npy_intp count, int type)
{
    return PyArray_ZEROS(1, &count, type, 0);
}

static PyObject *order_draws(PyObject *Py_UNUSED(module), PyObject *args)
{
    dls_order order;
    py_numbers strata;
    if (!PyArg_ParseTuple(args, "O&O&", parse_order, &order, py_numbers_from, &strata))
        return NULL;
    PyObject *records = zeros((npy_intp)strata.count, NPY_INT64);
    if (records) {
        memcpy(data_of(records), strata.items, strata.count * sizeof *strata.items);
        dls_order_draw(&order, strata.count, data_of(records));
    }
    return records;
}

static PyObject *length_buckets(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyArrayObject *given;
    if (!PyArg_ParseTuple(args, "O!", &PyArray_Type, &given))
        return NULL;
    bool are_floats = PyArray_ISFLOAT(given);
    npy_intp count = PyArray_SIZE(given);
    PY_SCOPED PyObject *lengths =
        vector_of((PyObject *)given, are_floats ? NPY_DOUBLE : NPY_INT64, NPY_ARRAY_FORCECAST);
    PY_SCOPED PyObject *buckets = lengths ? zeros(count, NPY_UINT16) : NULL;
    PY_SCOPED PyObject *sizes = buckets ? zeros(DLS_LENGTH_CLASSES, NPY_INT64) : NULL;
    PY_SCOPED PyObject *longest = sizes ? zeros(DLS_LENGTH_CLASSES, NPY_DOUBLE) : NULL;
    if (!longest)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    size_t used = dls_length_buckets(data_of(lengths), are_floats, (uint64_t)count,
                                     data_of(buckets), data_of(sizes), data_of(longest));
    PyEval_RestoreThread(thread);
    PY_SCOPED PyObject *used_sizes = PySequence_GetSlice(sizes, 0, (Py_ssize_t)used);
    return used_sizes ? Py_BuildValue("OON", buckets, used_sizes,
                                      PySequence_GetSlice(longest, 0, (Py_ssize_t)used))
                      : NULL;
}

static dls_unsigned unsigned_of(PyObject *array)
{
    return (dls_unsigned){data_of(array), (size_t)PyArray_ITEMSIZE((PyArrayObject *)array)};
}

static PyObject *sort_by_bucket(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyArrayObject *given;
    Py_ssize_t bucket_count;
    PyObject *key;
    if (!PyArg_ParseTuple(args, "O!nO", &PyArray_Type, &given, &bucket_count, &key))
        return NULL;
    npy_intp count = PyArray_SIZE(given);
    dls_order ties = {.count = (uint64_t)count, .depth = 1, .shares = 1};
    ties.key = key == Py_None ? 0 : PyLong_AsUnsignedLongLongMask(key);
    if (PyErr_Occurred())
        return NULL;
    PY_SCOPED PyObject *buckets =
        vector_of((PyObject *)given, PyArray_ITEMSIZE(given) > 2 ? NPY_UINT32 : NPY_UINT16, 0);
    PY_SCOPED PyObject *places = buckets ? zeros(bucket_count, NPY_UINT64) : NULL;
    PY_SCOPED PyObject *sorted =
        places ? zeros(count, count > UINT32_MAX ? NPY_INT64 : NPY_UINT32) : NULL;
    if (!sorted)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool fit = dls_sort_by_bucket(unsigned_of(buckets), ties.count, key == Py_None ? NULL : &ties,
                                  data_of(places), (uint64_t)bucket_count, unsigned_of(sorted));
    PyEval_RestoreThread(thread);
    return fit || refuse("a bucket is out of range") ? Py_NewRef(sorted) : NULL;
}

static PyObject *balanced_sums(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *given;
    Py_ssize_t class_count;
    if (!PyArg_ParseTuple(args, "On", &given, &class_count))
        return NULL;
    PY_SCOPED PyObject *classes = vector_of(given, NPY_INT64, NPY_ARRAY_FORCECAST);
    PY_SCOPED PyObject *weights = classes ? zeros(class_count, NPY_DOUBLE) : NULL;
    PY_SCOPED PyObject *sums = weights ? zeros(PyArray_Size(classes), NPY_DOUBLE) : NULL;
    if (!sums)
        return NULL;
    bool fit = dls_balanced_sums(data_of(classes), (uint64_t)PyArray_Size(classes),
                                 data_of(weights), (uint64_t)class_count, data_of(sums));
    return fit || refuse("a class is out of range") ? Py_NewRef(sums) : NULL;
}

PyMethodDef py_order_functions[] = {
    {"order_records", order_records, METH_VARARGS, "The records at a range of positions."},
    {"order_window", order_window, METH_VARARGS, "The slots in the mix at a position."},
    {"order_slots", order_slots, METH_VARARGS, "The records in a range of slots."},
    {"order_draws", order_draws, METH_VARARGS, "The records drawn from strata of the weights."},
    {"length_buckets", length_buckets, METH_VARARGS, "Buckets, their sizes and their longest."},
    {"sort_by_bucket", sort_by_bucket, METH_VARARGS, "The records by bucket; a key shuffles ties."},
    {"balanced_sums", balanced_sums, METH_VARARGS, "The running sums of balanced weights."},
    {NULL, NULL, 0, NULL},
};
