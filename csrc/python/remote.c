/* Python's part in fetching: it signs, and its threads wait without the GIL and hear Ctrl-C. */
#include "python/binding.h"

#include <sys/syscall.h>

#include "remote/curl.h"
#include "remote/fetch.h"

enum {
    LONGEST_SIGNING_AT_EXIT_MS = 2000,
    LONGEST_ENTERING_MS = 200,
};

static PyObject *signer;
static _Atomic uint32_t signings, forks;
static atomic_bool is_entering, is_exiting;

/* The signer answers with the members of a dls_signed, or with an errno and a message. */
static bool call_signer(const dls_remote_object *object, bool was_refused, dls_signed *address)
{
    PY_SCOPED PyObject *answer = PyObject_CallFunction(signer, "kIi", object->session->key,
                                                       object->number, (int)was_refused);
    const char *url, *headers, *file, *folder, *proxy;
    double seconds;
    int number;
    if (answer && PyObject_Length(answer) == 2 && PyArg_Parse(answer, "(iy)", &number, &url))
        return dls_fail_remote(number, "%s", url);
    if (PyErr_Occurred() ||
        !PyArg_Parse(answer, "(yyyyyd)", &url, &headers, &file, &folder, &proxy, &seconds)) {
        PyErr_Clear();
        return dls_fail_remote(EINVAL, "%s: its provider gave no usable address", object->name);
    }
    uint64_t expires = seconds > 1e9 ? UINT64_MAX : dls_now() + (uint64_t)(fmax(seconds, 0) * 1e9);
    *address = (dls_signed){dls_strdup(url),    dls_strdup(headers), dls_strdup(file),
                            dls_strdup(folder), dls_strdup(proxy),   expires};
    return address->url && address->headers && address->authorities && address->authority_folder &&
           address->proxy;
}

/* A child of Python 3.11 hangs if its fork found a thread making its state, which that does under
 * a lock but without the GIL. */
static PyGILState_STATE enter_python(void)
{
    if (PY_VERSION_HEX >= 0x030C0000 || PyGILState_GetThisThreadState())
        return PyGILState_Ensure();
    for (is_entering = true; forks; is_entering = true) {
        is_entering = false;
        usleep(1000);
    }
    bool is_made = PyThreadState_New(PyInterpreterState_Main());
    is_entering = false;
    PyGILState_STATE state = PyGILState_Ensure();
    if (is_made) /* so that the caller's release is the last, which frees the state */
        PyGILState_Release(PyGILState_LOCKED);
    return state;
}

/* Not for ever: under tracemalloc, entering needs the GIL, which this thread has. */
static void before_fork(void)
{
    forks++;
    for (int i = 0; i < LONGEST_ENTERING_MS && is_entering; i++)
        usleep(1000);
}

static void after_fork_in_parent(void)
{
    forks--;
}

static void after_fork_in_child(void)
{
    signings = 0;
    forks = 0;
    is_entering = false;
}

/* The one place where a thread of a pool takes the GIL. */
static bool sign(const dls_remote_object *object, bool was_refused, dls_signed *address)
{
    signings++;
    bool is_signed = dls_fail_remote(ECANCELED, "%s: Python is exiting", object->name);
    if (!is_exiting) {
        PyGILState_STATE state = enter_python();
        is_signed = call_signer(object, was_refused, address);
        dls_error cause = *dls_error_last();
        PyGILState_Release(state);
        *dls_error_last() = cause;
    }
    signings--;
    return is_signed;
}

/* What a signal handler raised. The wait may be for a hint, whose failure nobody reports, so it is
 * kept until the next error is raised or Python code runs. Only the main thread uses it. */
static struct {
    PyObject *type, *value, *traceback;
} interruption;

static bool is_main_thread(void)
{
    return syscall(SYS_gettid) == getpid();
}

bool py_raise_interruption(void)
{
    /* A daemon thread ends silently so. One that prints while Python exits can abort it. */
    const dls_error *error = dls_error_last();
    if (is_exiting && error->kind == DLS_REMOTE && error->number == ECANCELED &&
        !is_main_thread()) {
        PyErr_SetNone(PyExc_SystemExit);
        return true;
    }
    if (!is_main_thread() || !interruption.type)
        return false;
    PyErr_Restore(interruption.type, interruption.value, interruption.traceback);
    interruption.type = NULL;
    return true;
}

static int raise_interruption(void *Py_UNUSED(nothing))
{
    return py_raise_interruption() ? -1 : 0;
}

static bool is_interrupted(void)
{
    if (!is_main_thread())
        return false;
    PyGILState_STATE state = PyGILState_Ensure();
    if (!interruption.type && PyErr_CheckSignals() < 0) {
        PyErr_Fetch(&interruption.type, &interruption.value, &interruption.traceback);
        Py_AddPendingCall(raise_interruption, NULL);
    }
    bool is_pending = interruption.type != NULL;
    PyGILState_Release(state);
    return is_pending;
}

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

/* PyGILState_Check would say yes to any thread once Python has ended, or has had a subinterpreter.
 */
static void *begin_wait(void)
{
    const PyThreadState *own = PyGILState_GetThisThreadState();
    return own && own == PyThreadState_GetUnchecked() ? PyEval_SaveThread() : NULL;
}

static void end_wait(void *thread)
{
    PyEval_RestoreThread(thread);
}

static PyObject *start_fetching(PyObject *module, PyObject *arguments)
{
    const char *library;
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "yO", &library, &function))
        return NULL;
    PY_LOCK(module);
    if (!dls_curl_load(library))
        return py_raise();
    if (!signer) {
        signer = Py_NewRef(function);
        dls_fetch_hooks = (struct dls_fetch_hooks){sign, begin_wait, is_interrupted, end_wait};
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    }
    Py_RETURN_NONE;
}

static PyObject *stop_signing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    is_exiting = true;
    PyThreadState *thread = PyEval_SaveThread();
    for (int i = 0; i < LONGEST_SIGNING_AT_EXIT_MS && signings; i++)
        usleep(1000);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyMethodDef py_remote_functions[] = {
    {"start_fetching", start_fetching, METH_VARARGS, NULL},
    {"stop_signing", stop_signing, METH_NOARGS, NULL},
    {"open_cache", py_open_cache, METH_VARARGS, NULL},
    {"cache_trouble", py_cache_trouble, METH_O, NULL},
    {0},
};
