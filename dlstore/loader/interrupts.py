"""Ctrl-C inside a finalizer, where Python would only print it and go on.

A pass ends in one when its loop is left, and the collector runs other libraries' at any time.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

# Raised at once, it would land in the next finalizer, and so on through all that are due.
_DELAY = 0.05

#: One that was caught, until it is raised again.
caught: list[BaseException] = []
os.register_at_fork(after_in_child=caught.clear)


class Watch(weakref.ref):  # type: ignore[type-arg]
    """A weak reference with a note, so that a method in C, such as a deque's `append`, can be its
    callback. No signal's handler runs inside that."""

    note: Any = None


class _Hook:
    def __init__(self, previous: Callable[[Any], object]) -> None:
        self._previous = previous

    def __call__(self, unraisable: Any) -> None:
        if unraisable.exc_type is not KeyboardInterrupt or not _is_main_thread():
            self._previous(unraisable)
            return
        caught[:] = [interrupt := KeyboardInterrupt()]
        with contextlib.suppress(RuntimeError):  # Python is ending
            # The finalizer may have come while `threading` held a lock.
            _thread.start_new_thread(_signal_later, (interrupt, _thread.get_ident()))


def install() -> None:
    """From now on, such a Ctrl-C comes from `raise_caught`, or else as a signal a moment later."""
    if type(sys.unraisablehook) is not _Hook:
        sys.unraisablehook = _Hook(sys.unraisablehook)


def raise_caught() -> None:
    if _is_main_thread():
        with contextlib.suppress(IndexError):
            raise caught.pop() from None


def _signal_later(interrupt: BaseException, main_thread: int) -> None:
    time.sleep(_DELAY)
    with contextlib.suppress(ValueError):  # it has been raised
        caught.remove(interrupt)
        signal.pthread_kill(main_thread, signal.SIGINT)


def _is_main_thread() -> bool:
    return _thread.get_ident() == threading.main_thread().ident
