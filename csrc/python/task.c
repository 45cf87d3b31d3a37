/* _core.Pool and _core.Task: a gather that runs on C threads, which never take the GIL. */
#include "python/gather.h"

typedef struct {
    PyObject_HEAD
    dls_pool pool;
} py_pool;

static PyObject *pool_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    unsigned threads;
    if (!PyArg_ParseTuple(arguments, "I", &threads))
        return NULL;
    py_pool *self = (py_pool *)type->tp_alloc(type, 0);
    if (self)
        self->pool = (dls_pool){.name = "dlstore-loader", .max_threads = threads};
    return (PyObject *)self;
}

/* Tasks keep their pool alive, so its threads are idle by now and leave at once. */
static void pool_dealloc(PyObject *self)
{
    dls_pool_close(&((py_pool *)self)->pool);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject py_pool_type = {
    PY_TYPE("Pool", py_pool),
    .tp_new = pool_new,
    .tp_dealloc = pool_dealloc,
};

typedef struct {
    PyObject_HEAD
    PyObject *arguments; /* keeps all that the job points to alive */
    py_gather *gather;
    void **outputs;
    bool is_started;
    dls_job job;
} py_task;

static bool point_at(py_task *self, uint32_t number, PyObject *array)
{
    uint64_t row_size = self->job.plan->row_sizes[number];
    if (row_size == DLS_RAGGED) {
        self->outputs[number] = dls_alloc_zeroed(self->job.count, sizeof(dls_op_output));
        return self->outputs[number] || py_raise();
    }
    PyArrayObject *rows = (PyArrayObject *)array;
    if (!PyArray_Check(array) || !PyArray_ISCARRAY(rows) ||
        (uint64_t)PyArray_NBYTES(rows) != row_size * self->job.count)
        return PyErr_BadArgument();
    self->outputs[number] = PyArray_DATA(rows);
    return true;
}

static PyObject *task_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    PY_SCOPED py_task *self = (py_task *)type->tp_alloc(type, 0);
    py_pool *pool;
    py_numbers indices, epochs, positions;
    PyObject *arrays;
    if (!self || !PyArg_ParseTuple(arguments, "O!O!O&O&O&kkO!", &py_pool_type, &pool,
                                   &py_gather_type, &self->gather, py_numbers_from, &indices,
                                   py_numbers_from, &epochs, py_numbers_from, &positions,
                                   &self->job.seed, &self->job.piece, &PyTuple_Type, &arrays))
        return NULL;
    self->arguments = Py_NewRef(arguments);
    dls_job *job = &self->job;
    const dls_plan *plan = job->plan = &self->gather->plan;
    if (!py_check_indices(plan->arena, indices))
        return NULL;
    if (epochs.count != indices.count || positions.count != indices.count || job->piece == 0 ||
        PyTuple_GET_SIZE(arrays) != plan->output_count)
        return PyErr_Format(PyExc_ValueError, "the task does not fit its gather");
    job->count = indices.count;
    job->indices = indices.items;
    job->epochs = epochs.items;
    job->positions = positions.items;
    job->outputs = self->outputs = dls_alloc_zeroed(plan->output_count, sizeof *self->outputs);
    job->needs_pillow = dls_alloc_zeroed(job->count, plan->stage_count);
    if (!job->outputs || !job->needs_pillow)
        return py_raise();
    for (uint32_t i = 0; i < plan->output_count; i++)
        if (!point_at(self, i, PyTuple_GET_ITEM(arrays, i)))
            return NULL;
    self->is_started = true;
    dls_job_start(job, &pool->pool);
    return Py_NewRef(self);
}

static void task_dealloc(PyObject *object)
{
    py_task *self = (py_task *)object;
    dls_job *job = &self->job;
    job->is_stopped = true;
    if (self->is_started && !dls_work_wait(&job->work, 0)) {
        PyThreadState *thread = PyEval_SaveThread();
        dls_work_wait(&job->work, DLS_FOREVER);
        PyEval_RestoreThread(thread);
    }
    for (uint32_t i = 0; self->outputs && i < job->plan->output_count; i++) {
        if (job->plan->row_sizes[i] != DLS_RAGGED || !self->outputs[i])
            continue;
        for (uint64_t sample = 0; sample < job->count; sample++)
            dls_free(((dls_op_output *)self->outputs[i])[sample].data);
        dls_free(self->outputs[i]);
    }
    dls_free(self->outputs);
    dls_free(job->needs_pillow);
    Py_XDECREF(self->arguments);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *task_cancel(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    ((py_task *)self)->job.is_stopped = true;
    Py_RETURN_NONE;
}

/* (sample, stage, key) for all that Python has yet to do. */
static PyObject *list_for_pillow(const dls_job *job)
{
    PY_SCOPED PyObject *list = PyList_New(0);
    uint32_t stages = job->plan->stage_count;
    for (uint64_t i = 0; list && i < job->count * stages; i++) {
        if (!job->needs_pillow[i])
            continue;
        PY_SCOPED PyObject *item = Py_BuildValue(
            "kkk", i / stages, i % stages, dls_job_key(job, i / stages, (uint32_t)(i % stages)));
        if (!item || PyList_Append(list, item) < 0)
            return NULL;
    }
    return Py_XNewRef(list);
}

static PyObject *task_wait(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    dls_job *job = &((py_task *)self)->job;
    if (!py_await(&job->work))
        return NULL;
    if (job->has_failed) {
        *dls_error_last() = job->failure;
        return py_raise();
    }
    if (job->is_stopped || dls_work_is_abandoned(&job->work))
        return PyErr_Format(PyExc_RuntimeError, "this pass over the loader was closed, or began "
                                                "in the parent of this process");
    return list_for_pillow(job);
}

static void free_capsule(PyObject *capsule)
{
    dls_free(PyCapsule_GetPointer(capsule, NULL));
}

static PyObject *adopt_array(PyArray_Descr *dtype, dls_op_output *output)
{
    if (!output->data)
        Py_RETURN_NONE;
    void *data = output->data;
    PY_SCOPED PyObject *owner = PyCapsule_New(data, NULL, free_capsule);
    if (!owner)
        return NULL;
    output->data = NULL;
    PyObject *array = py_array_new(dtype, output->ndim, output->shape, data, owner);
    if (array)
        PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_WRITEABLE);
    return array;
}

static PyObject *task_take_ragged(PyObject *object, PyObject *argument)
{
    py_task *self = (py_task *)object;
    unsigned long number = PyLong_AsUnsignedLong(argument);
    if (number >= self->job.plan->output_count || self->job.plan->row_sizes[number] != DLS_RAGGED ||
        !dls_work_wait(&self->job.work, 0))
        return PyErr_Format(PyExc_ValueError, "no such ragged output is ready");
    PyArray_Descr *dtype = DLS_ITEMS(py_output, &self->gather->outputs)[number].dtype;
    PY_SCOPED PyObject *arrays = PyList_New((Py_ssize_t)self->job.count);
    for (uint64_t i = 0; arrays && i < self->job.count; i++) {
        PyObject *array = adopt_array(dtype, &((dls_op_output *)self->outputs[number])[i]);
        if (!array)
            return NULL;
        PyList_SET_ITEM(arrays, i, array);
    }
    return Py_XNewRef(arrays);
}

static PyObject *task_times(PyObject *self, PyObject *Py_UNUSED(nothing))
{
    const dls_job_times *times = &((py_task *)self)->job.times;
    return Py_BuildValue("kkkk", (uint64_t)times->io_ns, (uint64_t)times->decode_ns,
                         (uint64_t)times->busy_ns, (uint64_t)times->bytes_read);
}

static PyMethodDef methods[] = {
    {"wait", task_wait, METH_NOARGS, NULL},
    {"cancel", task_cancel, METH_NOARGS, NULL},
    {"take_ragged", task_take_ragged, METH_O, NULL},
    {"times", task_times, METH_NOARGS, NULL},
    {0},
};

PyTypeObject py_task_type = {
    PY_TYPE("Task", py_task),
    .tp_new = task_new,
    .tp_dealloc = task_dealloc,
    .tp_methods = methods,
};
