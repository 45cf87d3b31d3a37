/* The functions of order/mixture.h, and the shuffle of a mixture's sources. */
#include "python/binding.h"

#include "base/random.h"
#include "order/mixture.h"
#include "order/order_permutation.h"

typedef struct {
    dls_mixture mixture;
    npy_intp sources;
} tree;

static bool is_branch(const tree *tree, int64_t branch, int64_t forks_before)
{
    return branch < forks_before && branch >= -tree->sources;
}

/* For "O&": the forks as an int64 array, the root, the number of sources and a key. */
static int tree_from(PyObject *tuple, void *out)
{
    tree *found = out;
    py_numbers forks;
    if (!PyArg_Parse(tuple, "(O&lnk)", py_numbers_from, &forks, &found->mixture.root,
                     &found->sources, &found->mixture.key))
        return false;
    found->mixture.forks = (const dls_fork *)forks.items;
    bool is_sound = is_branch(found, found->mixture.root, (int64_t)(forks.count / 4));
    for (int64_t i = 0; i < (int64_t)(forks.count / 4); i++) {
        const dls_fork *fork = &found->mixture.forks[i];
        is_sound &= is_branch(found, fork->light, i) && is_branch(found, fork->heavy, i) &&
                    fork->light_weight > 0 && fork->light_weight <= fork->total_weight;
    }
    return is_sound || PyErr_BadArgument();
}

static int64_t *items_of(PyObject *array)
{
    return PyArray_DATA((PyArrayObject *)array);
}

static PyObject *mixture_sources(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    tree tree;
    py_numbers positions;
    if (!PyArg_ParseTuple(arguments, "O&O&", tree_from, &tree, py_numbers_from, &positions))
        return NULL;
    PyObject *found = PyArray_SimpleNew(2, ((npy_intp[]){2, (npy_intp)positions.count}), NPY_INT64);
    for (uint64_t i = 0; found && i < positions.count; i++) {
        uint64_t position = (uint64_t)positions.items[i];
        items_of(found)[i] = (int64_t)dls_mixture_source(&tree.mixture, &position);
        items_of(found)[positions.count + i] = (int64_t)position;
    }
    return found;
}

static PyObject *mixture_counts(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    tree tree;
    unsigned long position;
    if (!PyArg_ParseTuple(arguments, "O&k", tree_from, &tree, &position))
        return NULL;
    PyObject *counts = PyArray_ZEROS(1, &tree.sources, NPY_INT64, 0);
    if (counts)
        dls_mixture_counts(&tree.mixture, position, items_of(counts));
    return counts;
}

static PyObject *shuffle_each(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    py_numbers keys, counts, draws;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", py_numbers_from, &keys, py_numbers_from, &counts,
                          py_numbers_from, &draws) ||
        ((keys.count != draws.count || counts.count != draws.count) && !PyErr_BadArgument()))
        return NULL;
    PY_SCOPED PyObject *records = PyArray_SimpleNew(1, (npy_intp *)&draws.count, NPY_INT64);
    for (uint64_t i = 0; records && i < draws.count; i++) {
        int64_t count = counts.items[i], draw = draws.items[i];
        if ((count <= 0 || draw < 0) && !PyErr_BadArgument())
            return NULL;
        items_of(records)[i] = draw % count;
        dls_permute((uint64_t)count,
                    dls_random_mix((uint64_t)keys.items[i], (uint64_t)(draw / count)), 1,
                    &items_of(records)[i]);
    }
    return Py_XNewRef(records);
}

PyMethodDef py_mixture_functions[] = {
    {"mixture_sources", mixture_sources, METH_VARARGS, NULL},
    {"mixture_counts", mixture_counts, METH_VARARGS, NULL},
    {"shuffle_each", shuffle_each, METH_VARARGS, NULL},
    {0},
};
