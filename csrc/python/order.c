/* The functions of order/order.h. Each takes the order as a tuple of its members. */
#include "python/binding.h"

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

PyMethodDef py_order_functions[] = {
    {"order_records", order_records, METH_VARARGS, "The records at a range of positions."},
    {"order_window", order_window, METH_VARARGS, "The slots in the mix at a position."},
    {"order_slots", order_slots, METH_VARARGS, "The records in a range of slots."},
    {NULL, NULL, 0, NULL},
};
