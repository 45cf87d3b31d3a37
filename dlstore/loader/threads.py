"""Python threads that never hold up the end of a program.

Those of `concurrent.futures` are waited for at exit, and refuse work once the main thread is done.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from dlstore.support.modules import imported

Result = TypeVar("Result")

# A Ctrl-C that comes just before a lock sleeps is noticed only when it wakes. Without a GIL that is
# likely, since the lock first yields the core many times.
_LONGEST_SLEEP = 0.2


class Task(Generic[Result]):
    def __init__(self, work: Callable[[], Result]) -> None:
        self._work = [work]
        self._results: list[Result] = []
        self._errors: list[BaseException] = []
        self._done = threading.Event()

    def run(self) -> None:
        try:
            self._results.append(self._work.pop()())
        except BaseException as error:
            self._errors.append(error)
        self._done.set()

    def wait(self, timeout: float | None) -> bool:
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._done.wait(min(end - time.monotonic(), _LONGEST_SLEEP)):
            if time.monotonic() >= end:
                return False
        return True

    def result(self) -> Result:
        """It works once, so that the task keeps neither a batch nor a traceback alive."""
        self.wait(None)
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


class Threads:
    """They start as work arrives, until there are `count`."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._tasks: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, work: Callable[[], Result]) -> Task[Result]:
        self._tasks.put(task := Task(work))
        if len(self._threads) < self.count:
            thread = threading.Thread(None, _serve, "dlstore-python", (self._tasks,), daemon=True)
            thread.start()
            self._threads.append(thread)
        return task

    def close(self, deadline: float) -> None:
        """They end when the tasks have, but one that is stuck in users' code is left behind."""
        self._tasks.put(None)
        for thread in self._threads:
            # The collector may end a pass on any thread, and none can wait for itself.
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))


def _serve(tasks: queue.SimpleQueue[Task[Any] | None]) -> None:
    _use_one_torch_thread()
    while task := tasks.get():
        task.run()
        del task
    tasks.put(None)


def _use_one_torch_thread() -> None:
    """For this thread alone: `torch.set_num_threads` would reach all that start later."""
    if torch := imported("torch"):
        torch.get_num_threads()  # it sets a thread up at its first call
        with contextlib.suppress(AttributeError, OSError):  # a build without OpenMP
            ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)
