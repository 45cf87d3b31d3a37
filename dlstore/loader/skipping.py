"""`on_error="skip"`: other records stand in for those that fail."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from dlstore.errors import Error
from dlstore.loader.indices import Group
from dlstore.loader.making import Made
from dlstore.support.callers import warn

Sample = TypeVar("Sample")

_MANY_FAILURES = 32
_FAILURES_FOR_A_SUCCESS = 9


def is_about_a_record(error: Exception) -> bool:
    return getattr(error, "index", None) is not None and not isinstance(error, MemoryError)


class Replacements:
    """For one batch."""

    def __init__(self, group: Group) -> None:
        self.indices = list(group.listed())
        self._spares = list(group.spares or ())
        self._skipped: list[tuple[Any, str]] = []
        self._tries, self._failures = itertools.count(), 0

    def replace(self, row: int, error: Exception, load: Callable[[Any], Sample]) -> Sample:
        """What `load` gives for the first spare index for which it works."""
        self._note(self.indices[row], error)
        while self._spares:
            at = (tries := next(self._tries)) % len(self._spares)
            try:
                sample = load(self._spares[at])
            except Exception as failure:
                if not is_about_a_record(failure):
                    raise
                self._note(self._spares.pop(at), failure)
                self._failures += 1
                successes = tries + 1 - self._failures
                if self._failures >= max(_MANY_FAILURES, _FAILURES_FOR_A_SUCCESS * successes):
                    break
            else:
                self.indices[row] = self._spares[at]
                return sample
        raise self.given_up(error) from error

    def given_up(self, error: Exception) -> Error:
        return Error(
            f"nearly all records fail, so on_error='skip' gives up; one of them: {_cause(error)}"
        )

    def added_to(self, made: Made) -> Made:
        return made._replace(indices=self.indices, skipped=self._skipped)

    def _note(self, index: Any, error: Exception) -> None:
        self._skipped.append((index, _cause(error)))


def remake(group: Group, make: Callable[[Group], Made], error: Exception) -> Made:
    """For a batch that is made as a whole: tries each of its records alone, and then all again."""
    replacements = Replacements(group)

    def alone(row: int) -> Callable[[Any], None]:
        def load(index: Any) -> None:
            try:
                make(group.part(slice(row, row + 1))._replace(indices=[index]))
            except Exception as failure:
                if is_about_a_record(failure):  # and not a collate_fn that wants more samples
                    raise

        return load

    for row, index in enumerate(group.listed()):
        try:
            alone(row)(index)
        except Exception as failure:
            replacements.replace(row, failure, alone(row))
    # Random code may fail for yet another record each time.
    for _ in range(len(replacements.indices) + _MANY_FAILURES):
        try:
            return replacements.added_to(make(group._replace(indices=list(replacements.indices))))
        except Exception as failure:
            if not is_about_a_record(failure):
                raise
            row, error = replacements.indices.index(failure.index), failure  # type: ignore[attr-defined]
            replacements.replace(row, failure, alone(row))
    raise replacements.given_up(error) from error


def _cause(error: Exception) -> str:
    return "; ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


class Skipped:
    """The records that a loader has skipped, each once."""

    def __init__(self) -> None:
        self.indices: list[Any] = []
        self._seen: set[str] = set()

    def add(self, index: Any, cause: str) -> None:
        if repr(index) in self._seen:
            return
        self._seen.add(repr(index))
        self.indices.append(index)
        if (count := len(self.indices)) == 1:
            warn(f"skipped record {index!r}, and loader.skipped will list any others. {cause}")
        elif str(count).rstrip("0") == "1":
            warn(f"{count:,} records have now been skipped. The latest: {cause}")
