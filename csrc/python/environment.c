/* libjpeg-turbo, libcurl, the TLS library and the resolver all call getenv, on threads without the
 * GIL. Before glibc 2.41 that can crash, since setenv frees the array that they search whenever it
 * adds a name. So before Python sets a new name, it is added here, to an array that is never freed.
 * setenv then finds it, and only replaces one pointer. */
#include "python/binding.h"

#include <unistd.h>

static bool append(char *entry)
{
    static char **own;
    static size_t capacity;
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **entries = environ;
    if (!own || entries != own || count + 2 > capacity) {
        if (!(entries = PyMem_RawCalloc(2 * count + 2, sizeof *entries)))
            return false;
        for (size_t i = 0; i < count; i++)
            entries[i] = environ[i];
        own = entries;
        capacity = 2 * count + 2;
    }
    entries[count + 1] = NULL;
    __atomic_store_n(&entries[count], entry, __ATOMIC_RELEASE);
    __atomic_store_n(&environ, entries, __ATOMIC_RELEASE);
    return true;
}

static int before_event(const char *event, PyObject *arguments, void *kept)
{
    const char *name, *value;
    /* Another interpreter may have a GIL of its own. */
    if (strcmp(event, "os.putenv") != 0 || PyInterpreterState_Get() != PyInterpreterState_Main())
        return 0;
    if (!PyArg_ParseTuple(arguments, "yy", &name, &value))
        return -1;
    PY_LOCK(kept);
    if (!*name || strchr(name, '=') || getenv(name))
        return 0;
    PY_SCOPED PyObject *made = PyBytes_FromFormat("%s=%s", name, value);
    PyObject *entry = made ? PyDict_SetDefault(kept, made, made) : NULL;
    return entry && (append(PyBytes_AS_STRING(entry)) || PyErr_NoMemory()) ? 0 : -1;
}

bool py_guard_environment(void)
{
    /* The entries, which a search may still be looking at, each once and for good. */
    PyObject *kept = PyDict_New();
    return kept && PySys_AddAuditHook(before_event, kept) == 0;
}
