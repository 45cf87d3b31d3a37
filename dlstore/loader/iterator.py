"""What `iter(loader)` gives: unlike a generator, it goes on after an exception."""

from __future__ import annotations

import atexit
import contextlib
import weakref
from collections.abc import Callable, Generator
from typing import Any, Self

from dlstore.loader import interrupts
from dlstore.support.callers import warn


class Failure:
    """An exception on its way to the caller."""

    def __init__(self, error: BaseException) -> None:
        if isinstance(error, StopIteration):  # it would look like the end of the epoch
            cause, error = error, RuntimeError("the code that loads a batch raised StopIteration")
            error.__cause__, error.__dict__ = cause, cause.__dict__
        self._errors = [error]

    def take(self) -> BaseException:
        """It keeps none, since a traceback that led back here would keep the pass alive."""
        return self._errors.pop()


class BatchIterator:
    def __init__(self, run: Generator[Any, None, None], length: Callable[[], int]) -> None:
        self._run, self._length = run, length
        self._ended_by = ""
        interrupts.install()
        _open.add(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._run)
        except StopIteration:
            if self._ended_by:  # another exception would hold a loop that skips them for ever
                warn(f"this pass ends early, because it cannot go on after {self._ended_by}")
            raise
        except BaseException as error:
            self._ended_by = "" if self._run.gi_running else repr(error)  # type: ignore[attr-defined]
            raise
        finally:
            if interrupts.caught:
                interrupts.raise_caught()
        if type(batch) is Failure:
            raise batch.take()
        return batch

    def __len__(self) -> int:
        return self._length()

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Ends the pass now, as dropping the iterator does."""
        self._run.close()


_open: weakref.WeakSet[BatchIterator] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Later the modules that closing needs are gone, and a thread inside torch aborts."""
    for batches in list(_open):
        with contextlib.suppress(ValueError):  # a daemon thread is inside it
            batches.close()
