"""Progress bars, which appear only on a terminal and only for long work."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TextIO, TypeVar

T = TypeVar("T")


def with_progress(
    items: Iterable[T], doing: str, total: int | None, unit: str = "records"
) -> Iterable[T]:
    return _with_bar(items, doing, total, unit) if sys.stderr.isatty() else items


def _with_bar(items: Iterable[T], doing: str, total: int | None, unit: str) -> Iterator[T]:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Its thread would make forking workers unsafe.

    with Bar(items, doing, total, leave=False, unit=f" {unit}", miniters=1, delay=0.3) as bar:
        yield from bar


def print_above_progress(line: str, stream: TextIO) -> None:
    """The bar draws itself again on the next line."""
    print(("\r\x1b[K" if stream.isatty() else "") + line, file=stream)
