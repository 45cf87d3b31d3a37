#include "python/binding.h"

bool py_pipeline_register(PyObject *module)
{
    return module != NULL;
}
