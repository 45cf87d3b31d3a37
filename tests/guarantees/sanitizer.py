"""Tells ThreadSanitizer of the order that an interpreter built without it keeps between threads.

Without the sanitizer, none of this does anything.
"""

import ctypes
import threading

import pytest

from dlstore import _core
from dlstore.loader.threads import Task

_PROCESS = ctypes.CDLL(None)
_IS_RUNNING = hasattr(_PROCESS, "__tsan_acquire")


def tell(event, owner):
    if _IS_RUNNING:
        getattr(_PROCESS, f"__tsan_{event}")(ctypes.c_void_p(id(owner)))


class Lock:
    def __init__(self):
        self._lock = threading.Lock()

    def __enter__(self):
        self._lock.acquire()
        tell("acquire", self)

    def __exit__(self, *_):
        tell("release", self)
        self._lock.release()


@pytest.fixture(autouse=True)
def visible_order(monkeypatch):
    if _IS_RUNNING:
        _show_tasks(monkeypatch)
        _show_objects(monkeypatch)
    yield
    threading.setprofile(None)


def _show_objects(monkeypatch):
    """One is made before any thread uses it. It is kept, since freeing follows every use."""
    kept = []

    def watched(make):
        def made(*arguments, **options):
            result = make(*arguments, **options)
            if isinstance(result, shared):
                kept.append(result)
                tell("release", kept)
            return result

        return made

    shared = _core.View, _core.Fields, _core.Gather, _core.Pipeline, _core.Pool
    for name, value in list(vars(_core).items()):
        if isinstance(value, type(len)) or value in shared[1:]:
            monkeypatch.setattr(_core, name, watched(value))
    threading.setprofile(lambda _, event, __: event == "c_call" and tell("acquire", kept))


def _show_tasks(monkeypatch):
    """A task runs after it is submitted, and before its result is taken."""
    make, result = Task.__init__, Task.result

    def made(task, work):
        def watched():
            tell("acquire", owner)
            try:
                return work()
            finally:
                tell("release", owner)

        make(task, watched)
        tell("release", owner := task._done)

    def taken(task):
        task.wait(None)
        tell("acquire", task._done)
        return result(task)

    monkeypatch.setattr(Task, "__init__", made)
    monkeypatch.setattr(Task, "result", taken)
