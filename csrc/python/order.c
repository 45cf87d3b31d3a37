#include "python/binding.h"

bool py_order_register(PyObject *module)
{
    return module != NULL;
}
