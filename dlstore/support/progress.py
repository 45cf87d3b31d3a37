"""Progress bars, which appear only on a terminal and only for long work."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

T = TypeVar("T")


def with_progress(
    items: Iterable[T], doing: str, total: int | None, unit: str = "records"
) -> Iterable[T]:
    return _with_bar(items, doing, total, unit) if sys.stderr.isatty() else items


def _with_bar(items: Iterable[T], doing: str, total: int | None, unit: str) -> Iterator[T]:
    with _bar(items, doing, total, unit=f" {unit}") as bar:
        yield from bar


@contextmanager
def byte_progress(
    doing: str, total: int, is_shown: bool = True
) -> Iterator[Callable[[int], object]]:
    """Gives a function that any thread may call with each increase."""
    if not (is_shown and sys.stderr.isatty()):
        yield lambda size: None
        return
    lock = threading.Lock()
    with _bar(None, doing, total, unit="iB", unit_scale=True, unit_divisor=1024) as bar:

        def advance(size: int) -> None:
            with lock:
                bar.update(size)

        yield advance


def _bar(items: Iterable[T] | None, doing: str, total: int | None, **options: Any) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Its thread would make forking workers unsafe.

    return Bar(items, doing, total, leave=False, miniters=1, delay=0.3, **options)


def print_above_progress(line: str, stream: TextIO) -> None:
    """The bar draws itself again on the next line."""
    print(("\r\x1b[K" if stream.isatty() else "") + line, file=stream)
