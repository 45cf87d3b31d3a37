/* _core.Pipeline and _core.pad_sequences. The tuples parsed here come from dlstore/ops/chain.py. */
#include "python/binding.h"

#include "ops/steps.h"

typedef struct {
    PyObject_HEAD
    dls_pipeline pipeline;
    dls_scratch memory; /* holds all that `pipeline` points to */
    PyObject *dtypes;   /* a tuple, with one for each output */
} Pipeline;

static void *take(Pipeline *self, size_t size)
{
    void *memory = dls_scratch_take(&self->memory, size);
    return memory ? memory : py_raise();
}

static const void *keep(Pipeline *self, const char *data, Py_ssize_t size)
{
    void *copy = take(self, size);
    return copy ? memcpy(copy, data, size) : NULL;
}

static bool parse_step(Pipeline *self, PyObject *tuple, dls_step *step)
{
    *step = (dls_step){0};
    dls_conversion *conversion = &step->conversion;
    const char *fill, *offsets, *scales;
    Py_ssize_t fill_size, offsets_size, scales_size;
    int pad_if_needed;
    if (!PyArg_ParseTuple(
            tuple, "iK(LL)L((LL)(LL))piy#(dd)(dd)iidiidy#y#", &step->kind, &step->draw,
            &step->size[0], &step->size[1], &step->longest, &step->padding[0][0],
            &step->padding[0][1], &step->padding[1][0], &step->padding[1][1], &pad_if_needed,
            &step->border.mode, &fill, &fill_size, &step->area[0], &step->area[1], &step->ratio[0],
            &step->ratio[1], &step->filter, &step->axis, &step->chance, &conversion->from,
            &conversion->to, &conversion->gain, &offsets, &offsets_size, &scales, &scales_size))
        return false;
    step->pad_if_needed = pad_if_needed;
    step->border.fill = keep(self, fill, fill_size);
    step->border.fill_size = fill_size;
    conversion->offsets = keep(self, offsets, offsets_size);
    conversion->scales = keep(self, scales, scales_size);
    conversion->period = (int64_t)(dls_min(offsets_size, scales_size) / sizeof(double));
    return step->border.fill && conversion->offsets && conversion->scales;
}

/* Returns the dtype of the chain's output, borrowed. */
static PyObject *parse_chain(Pipeline *self, PyObject *tuple, dls_chain *chain)
{
    PyObject *list, *dtype;
    int planar;
    if (!PyArg_ParseTuple(tuple, "O!pO!KK", &PyList_Type, &list, &planar, &PyArrayDescr_Type,
                          &dtype, &chain->item_size, &chain->row_size))
        return NULL;
    dls_step *steps = take(self, PyList_GET_SIZE(list) * sizeof *steps);
    chain->steps = steps;
    chain->step_count = PyList_GET_SIZE(list);
    chain->planar = planar;
    for (Py_ssize_t i = 0; steps && i < PyList_GET_SIZE(list); i++)
        if (!parse_step(self, PyList_GET_ITEM(list, i), &steps[i]))
            return NULL;
    return steps ? dtype : NULL;
}

static bool parse_pipeline(Pipeline *self, PyObject *field_list, PyObject *chain_list)
{
    Py_ssize_t field_count = PyList_GET_SIZE(field_list), chain_count = PyList_GET_SIZE(chain_list);
    if (field_count == 0 || chain_count == 0 || chain_count % field_count != 0) {
        PyErr_SetString(PyExc_ValueError, "each field needs the same number of chains");
        return false;
    }
    dls_op_field *fields = take(self, field_count * sizeof *fields);
    dls_chain *chains = take(self, chain_count * sizeof *chains);
    if (!fields || !chains || !(self->dtypes = PyTuple_New(chain_count)))
        return false;
    for (Py_ssize_t i = 0; i < field_count; i++) {
        int spatial;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(field_list, i), "LLip", &fields[i].item_size,
                              &fields[i].channels, &fields[i].jpeg_channels, &spatial))
            return false;
        fields[i].spatial = spatial;
    }
    for (Py_ssize_t i = 0; i < chain_count; i++) {
        PyObject *dtype = parse_chain(self, PyList_GET_ITEM(chain_list, i), &chains[i]);
        if (!dtype)
            return false;
        PyTuple_SET_ITEM(self->dtypes, i, Py_NewRef(dtype));
    }
    self->pipeline = (dls_pipeline){NULL, field_count, chain_count / field_count, fields, chains};
    return true;
}

static PyObject *pipeline_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *fields, *chains;
    int portable;
    if (!PyArg_ParseTuple(args, "O!O!p", &PyList_Type, &fields, &PyList_Type, &chains, &portable))
        return NULL;
    PY_SCOPED Pipeline *self = (Pipeline *)type->tp_alloc(type, 0);
    if (!self || !parse_pipeline(self, fields, chains))
        return NULL;
    self->pipeline.kernels = portable ? &dls_kernels_portable : dls_kernels_best();
    return Py_NewRef(self);
}

static void pipeline_dealloc(PyObject *object)
{
    Pipeline *self = (Pipeline *)object;
    dls_scratch_free(&self->memory);
    Py_XDECREF(self->dtypes);
    Py_TYPE(object)->tp_free(object);
}

static bool is_c_array(PyObject *value)
{
    if (PyArray_Check(value) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)value))
        return true;
    PyErr_SetString(PyExc_TypeError, "expected a C-ordered array");
    return false;
}

static bool parse_input(PyObject *value, dls_op_input *input)
{
    if (PyBytes_Check(value)) {
        *input = (dls_op_input){.is_image = true,
                                .data = (const uint8_t *)PyBytes_AS_STRING(value),
                                .size = PyBytes_GET_SIZE(value)};
        return true;
    }
    if (!is_c_array(value))
        return false;
    PyArrayObject *array = (PyArrayObject *)value;
    _Static_assert(sizeof(npy_intp) == sizeof(uint64_t), "shapes are passed as they are");
    *input = (dls_op_input){.ndim = PyArray_NDIM(array),
                            .shape = (const uint64_t *)PyArray_DIMS(array),
                            .data = PyArray_DATA(array),
                            .size = PyArray_NBYTES(array)};
    return true;
}

static void free_capsule(PyObject *capsule)
{
    dls_free(PyCapsule_GetPointer(capsule, NULL));
}

/* Takes over the output's memory, and sets its pointer to NULL once that has an owner. */
static PyObject *adopt(dls_op_output *output, PyObject *dtype)
{
    void *data = output->data;
    PY_SCOPED PyObject *owner = PyCapsule_New(data, NULL, free_capsule);
    if (!owner)
        return NULL;
    output->data = NULL;
    PY_SCOPED PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), (int)output->ndim,
                             (const npy_intp *)output->shape, NULL, data, NPY_ARRAY_CARRAY, NULL);
    if (!array || PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        return NULL;
    return Py_NewRef(array);
}

static PyObject *adopt_all(dls_op_output *outputs, PyObject *dtypes)
{
    PyObject *list = PyList_New(PyTuple_GET_SIZE(dtypes));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(dtypes); i++) {
        PyObject *array = list ? adopt(&outputs[i], PyTuple_GET_ITEM(dtypes, i)) : NULL;
        if (array)
            PyList_SET_ITEM(list, i, array);
        else
            Py_CLEAR(list);
        dls_free(outputs[i].data);
    }
    return list;
}

static PyObject *pipeline_run(PyObject *object, PyObject *args)
{
    Pipeline *self = (Pipeline *)object;
    PyObject *values;
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "O!K", &PyTuple_Type, &values, &key))
        return NULL;
    size_t count = self->pipeline.field_count;
    if ((size_t)PyTuple_GET_SIZE(values) != count)
        return PyErr_Format(PyExc_ValueError, "expected %zu values", count);
    DLS_SCOPED dls_op_input *inputs = dls_alloc_zeroed(count, sizeof *inputs);
    DLS_SCOPED dls_op_output *outputs =
        dls_alloc_zeroed(PyTuple_GET_SIZE(self->dtypes), sizeof *outputs);
    if (!inputs || !outputs)
        return py_raise();
    for (size_t i = 0; i < count; i++)
        if (!parse_input(PyTuple_GET_ITEM(values, i), &inputs[i]))
            return NULL;

    PyThreadState *state = PyEval_SaveThread();
    dls_op_workspace workspace = {0};
    dls_ops_result result = dls_pipeline_run(&self->pipeline, inputs, key, &workspace, outputs);
    dls_scratch_free(&workspace.scratch);
    PyEval_RestoreThread(state);
    if (result == DLS_OPS_NEEDS_PILLOW)
        Py_RETURN_NONE;
    return result == DLS_OPS_DONE ? adopt_all(outputs, self->dtypes) : py_raise();
}

static PyObject *pipeline_kernels(PyObject *object, void *Py_UNUSED(closure))
{
    return PyUnicode_FromString(((Pipeline *)object)->pipeline.kernels->name);
}

static PyTypeObject pipeline_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "dlstore._core.Pipeline",
    .tp_basicsize = sizeof(Pipeline),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = pipeline_new,
    .tp_dealloc = pipeline_dealloc,
    .tp_methods = (PyMethodDef[]){{"run", pipeline_run, METH_VARARGS, NULL}, {0}},
    .tp_getset = (PyGetSetDef[]){{"kernels", pipeline_kernels, NULL, NULL, NULL}, {0}},
};

const struct dls_pipeline *py_pipeline_get(PyObject *object)
{
    if (PyObject_TypeCheck(object, &pipeline_type))
        return &((Pipeline *)object)->pipeline;
    PyErr_SetString(PyExc_TypeError, "expected a Pipeline");
    return NULL;
}

/* pad_sequences(arrays, fill, on_the_left, out) copies each array into its row of `out`. */
static PyObject *pad_sequences(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *arrays, *out;
    const char *fill;
    Py_ssize_t fill_size;
    int on_the_left;
    if (!PyArg_ParseTuple(args, "O!y#pO", &PyTuple_Type, &arrays, &fill, &fill_size, &on_the_left,
                          &out) ||
        !is_c_array(out))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(arrays);
    size_t row_size = count ? PyArray_NBYTES((PyArrayObject *)out) / count : 0;
    uint8_t *row = PyArray_DATA((PyArrayObject *)out);
    for (Py_ssize_t i = 0; i < count; i++, row += row_size) {
        dls_op_input input;
        if (!parse_input(PyTuple_GET_ITEM(arrays, i), &input))
            return NULL;
        if (input.size > row_size || fill_size == 0)
            return PyErr_Format(PyExc_ValueError, "sequence %zd does not fit its row", i);
        size_t gap = row_size - input.size;
        memcpy(row + (on_the_left ? gap : 0), input.data, input.size);
        dls_repeat((const uint8_t *)fill, fill_size, gap, row + (on_the_left ? 0 : input.size));
    }
    Py_RETURN_NONE;
}

bool py_pipeline_register(PyObject *module)
{
    static PyMethodDef functions[] = {{"pad_sequences", pad_sequences, METH_VARARGS, NULL}, {0}};
    return PyModule_AddType(module, &pipeline_type) == 0 &&
           PyModule_AddFunctions(module, functions) == 0;
}
