/* _core.Ticket: a prefetch that is under way. */
#include "python/binding.h"

#include "view/prefetch.h"

typedef struct {
    PyObject_HEAD
    dls_ticket *ticket;
} py_ticket;

static dls_ticket *ticket_of(PyObject *self)
{
    return ((py_ticket *)self)->ticket;
}

PyObject *py_view_prefetch(PyObject *self, PyObject *arguments)
{
    dls_view *view = py_view_of(self);
    py_numbers indices;
    unsigned long keep = 0;
    if (!PyArg_ParseTuple(arguments, "O&|k", py_numbers_from, &indices, &keep) ||
        !py_check_indices(view, indices))
        return NULL;
    PY_SCOPED py_ticket *result = (py_ticket *)py_ticket_type.tp_alloc(&py_ticket_type, 0);
    if (!result)
        return NULL;
    result->ticket = dls_prefetch_start(view, indices.items, indices.count, keep);
    return result->ticket ? Py_NewRef(result) : py_raise();
}

static void ticket_dealloc(PyObject *self)
{
    dls_ticket_release(ticket_of(self));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *ticket_wait(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    return py_await(&ticket_of(self)->work) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *ticket_cancel(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    ticket_of(self)->is_cancelled = true;
    Py_RETURN_NONE;
}

static PyObject *ticket_done(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(dls_work_wait(&ticket_of(self)->work, 0));
}

static PyObject *ticket_bytes_read(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(ticket_of(self)->bytes_read);
}

static PyMethodDef methods[] = {
    {"wait", ticket_wait, METH_NOARGS, NULL},
    {"cancel", ticket_cancel, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"done", .get = ticket_done},
    {"bytes_read", .get = ticket_bytes_read},
    {0},
};

PyTypeObject py_ticket_type = {
    PY_TYPE("Ticket", py_ticket),
    .tp_dealloc = ticket_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};
