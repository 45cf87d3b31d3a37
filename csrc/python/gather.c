/* _core.Gather: a plan for batches, and running it on the calling thread. */
#include "python/gather.h"

/* Reads a shape in which None, given as -1, marks an axis that varies. Returns its length. */
static int parse_shape(PyObject *shape, int most_axes, int64_t *sides)
{
    if (!PyTuple_Check(shape) || PyTuple_GET_SIZE(shape) > most_axes) {
        PyErr_Format(PyExc_ValueError, "a batch cannot be made of arrays of shape %R", shape);
        return -1;
    }
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(shape); axis++) {
        PyObject *side = PyTuple_GET_ITEM(shape, axis);
        sides[axis] = side == Py_None ? -1 : PyLong_AsLong(side);
    }
    return PyErr_Occurred() ? -1 : (int)PyTuple_GET_SIZE(shape);
}

/* (dtype, shape), where the shape is None for a ragged output. */
static bool add_output(py_gather *self, PyObject *description)
{
    py_output output = {0};
    PyObject *shape;
    uint64_t row_size = DLS_RAGGED;
    if (!PyArg_Parse(description, "(O!O)", &PyArrayDescr_Type, &output.dtype, &shape))
        return false;
    if (shape != Py_None) {
        int ndim = parse_shape(shape, DLS_MAX_DIMS, (int64_t *)output.shape + 1);
        if (ndim < 0)
            return false;
        output.ndim = (uint32_t)ndim + 1;
        if (!dls_shape_size(output.shape + 1, (uint32_t)ndim,
                            (uint64_t)PyDataType_ELSIZE(output.dtype), &row_size))
            return py_raise() != NULL;
    }
    dls_buffer_put(&self->outputs, &output, sizeof output);
    dls_buffer_put(&self->row_sizes, &row_size, sizeof row_size);
    self->plan.output_count++;
    return true;
}

/* (path, output) */
static bool add_copy(py_gather *self, PyObject *description)
{
    PyObject *path, *output;
    uint32_t field;
    if (!PyArg_Parse(description, "(OO)", &path, &output) ||
        !py_finder_add_path(&self->finder, path, &field))
        return false;
    dls_buffer_put(&self->copied_fields, &field, sizeof field);
    self->plan.copy_count++;
    return add_output(self, output);
}

/* (path, item size, shape), where the shape is None for an image. */
static bool add_input(py_gather *self, PyObject *description)
{
    dls_stage_input input = {0};
    PyObject *path, *shape;
    if (!PyArg_Parse(description, "(OkO)", &path, &input.item_size, &shape) ||
        !py_finder_add_path(&self->finder, path, &input.field))
        return false;
    input.is_image = shape == Py_None;
    int ndim = input.is_image ? 0 : parse_shape(shape, DLS_OPS_MAX_DIMS, input.shape);
    input.ndim = (uint32_t)ndim;
    dls_buffer_put(&self->inputs, &input, sizeof input);
    self->plan.input_count++;
    return ndim >= 0;
}

static bool add_each(py_gather *self, PyObject *descriptions, bool (*add)(py_gather *, PyObject *))
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(descriptions); i++)
        if (!add(self, PyTuple_GET_ITEM(descriptions, i)))
            return false;
    return true;
}

/* (pipeline, inputs, outputs) */
static bool add_stage(py_gather *self, PyObject *description)
{
    PyObject *pipeline, *inputs, *outputs;
    if (!PyArg_Parse(description, "(OO!O!)", &pipeline, &PyTuple_Type, &inputs, &PyTuple_Type,
                     &outputs))
        return false;
    dls_stage stage = {py_pipeline_get(pipeline), (uint32_t)PyTuple_GET_SIZE(inputs),
                       (uint32_t)PyTuple_GET_SIZE(outputs)};
    dls_buffer_put(&self->stages, &stage, sizeof stage);
    self->plan.stage_count++;
    return stage.pipeline && add_each(self, inputs, add_input) &&
           add_each(self, outputs, add_output);
}

static PyObject *gather_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    py_arena *arena;
    PyObject *copies, *stages;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &py_arena_type, &arena, &PyTuple_Type, &copies,
                          &PyTuple_Type, &stages))
        return NULL;
    PY_SCOPED py_gather *self = (py_gather *)type->tp_alloc(type, 0);
    if (!self || !add_each(self, copies, add_copy) || !add_each(self, stages, add_stage))
        return NULL;
    if (self->copied_fields.failed || self->stages.failed || self->inputs.failed ||
        self->row_sizes.failed || self->outputs.failed)
        return PyErr_NoMemory();
    self->arguments = Py_NewRef(arguments);
    self->plan.arena = arena->arena;
    self->plan.finder = &self->finder;
    self->plan.copied_fields = DLS_ITEMS(uint32_t, &self->copied_fields);
    self->plan.stages = DLS_ITEMS(dls_stage, &self->stages);
    self->plan.inputs = DLS_ITEMS(dls_stage_input, &self->inputs);
    self->plan.row_sizes = DLS_ITEMS(uint64_t, &self->row_sizes);
    return Py_NewRef(self);
}

static void gather_dealloc(PyObject *object)
{
    py_gather *self = (py_gather *)object;
    dls_finder_free(&self->finder);
    dls_buffer_free(&self->copied_fields);
    dls_buffer_free(&self->stages);
    dls_buffer_free(&self->inputs);
    dls_buffer_free(&self->row_sizes);
    dls_buffer_free(&self->outputs);
    Py_XDECREF(self->arguments);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *gather_run(PyObject *object, PyObject *argument)
{
    py_gather *self = (py_gather *)object;
    const dls_plan *plan = &self->plan;
    py_numbers indices;
    if (!py_numbers_from(argument, &indices) || !py_check_indices(plan->arena, indices) ||
        (plan->stage_count > 0 && !PyErr_BadArgument()))
        return NULL;
    DLS_SCOPED void **rows = dls_alloc(plan->output_count * sizeof *rows);
    if (!rows)
        return py_raise();
    PY_SCOPED PyObject *arrays = PyList_New(plan->output_count);
    if (!arrays)
        return NULL;
    for (uint32_t i = 0; i < plan->output_count; i++) {
        py_output *output = &DLS_ITEMS(py_output, &self->outputs)[i];
        output->shape[0] = indices.count;
        PyObject *array = py_array_new(output->dtype, output->ndim, output->shape, NULL, NULL);
        if (!array)
            return PyErr_Occurred() ? NULL : py_raise();
        PyList_SET_ITEM(arrays, i, array);
        rows[i] = PyArray_DATA((PyArrayObject *)array);
    }
    dls_job job = {.plan = plan, .count = indices.count, .piece = indices.count};
    job.indices = indices.items;
    job.outputs = rows;
    PyThreadState *thread = PyEval_SaveThread();
    dls_job_run(&job);
    PyEval_RestoreThread(thread);
    if (!job.has_failed)
        return Py_NewRef(arrays);
    *dls_error_last() = job.failure;
    return py_raise();
}

static PyMethodDef methods[] = {{"run", gather_run, METH_O, NULL}, {0}};

PyTypeObject py_gather_type = {
    PY_TYPE("Gather", py_gather),
    .tp_new = gather_new,
    .tp_dealloc = gather_dealloc,
    .tp_methods = methods,
};
