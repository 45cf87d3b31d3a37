"""How large a piece of a source may be. A larger one is refused before it fills the memory."""

from __future__ import annotations

import functools
import os
import resource
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

from dlstore.errors import SourceError
from dlstore.support import cgroups
from dlstore.support.text import format_size, size_in_bytes

#: Up to this size, a piece of unknown length is read at once. A longer one is measured first.
UNMEASURED = 16 << 20
_VARIABLE = "DLSTORE_SIZE_LIMIT"


class TooLarge(ValueError):
    """The cause of a bad entry. The caller adds the place."""


class Limit(NamedTuple):
    usual: int
    #: How many times over the piece is in memory while it is read, at the least.
    copies: int

    def most(self) -> int:
        """In bytes."""
        return min(self._stated(), _memory() // self.copies) if self.copies else self._stated()

    def check(self, what: str, size: int) -> None:
        """`what` begins the message: "the member a.bin"."""
        if size > self.most():
            raise self.refusal(what, size)

    def check_source(self, place: object, what: str, size: int, remedy: str = "") -> None:
        """For a piece that cannot be skipped."""
        if size > self.most():
            raise SourceError(f"{place}: {self.refusal(what, size)}{remedy}")

    def refusal(self, what: str, size: int | None = None) -> TooLarge:
        """`size` is None where the measuring stopped at the limit."""
        stated = self._stated()
        start = f"{what} is too large: " + ("" if size is None else f"{format_size(size)}, ")
        if self.most() < stated and (size or 0) <= stated:
            return TooLarge(
                f"{start}over the limit of {format_size(self.most())} for a process that may use "
                f"{format_size(_memory())} of memory"
            )
        return TooLarge(f"{start}over the limit of {format_size(stated)} (see {_VARIABLE})")

    def _stated(self) -> int:
        if not (text := os.environ.get(_VARIABLE)):
            return self.usual
        if not (size := size_in_bytes(text)):
            raise SourceError(f"{_VARIABLE} takes a size, such as 32GiB, not {text!r}")
        return size


#: For what shows its size only as it is read: a line, a CSV row, a JSON value, a .gz in a tar.
LINE = Limit(1 << 30, copies=3)
#: For what states its size: a member of a tar, and a row or a chunk of an array.
MEMBER = ROW = Limit(16 << 30, copies=1)
#: For a row that is mapped from a file, and so needs no memory of its own.
MAPPED_ROW = ROW._replace(copies=0)


def out_of_memory(what: str) -> TooLarge:
    """For a piece within the limits that ran into a `MemoryError`."""
    return TooLarge(f"{what} is too large for the memory that this process has")


def joined(what: str, pieces: Iterable[str]) -> str:
    """Their text, or `TooLarge` without taking more pieces than it takes to tell."""
    most, size, kept = LINE.most(), 0, []
    try:
        for piece in pieces:
            size += len(piece if piece.isascii() else piece.encode(errors="replace"))
            if size > most:
                raise LINE.refusal(what)
            kept.append(piece)
        return "".join(kept)
    except MemoryError:
        raise out_of_memory(what) from None
    finally:
        kept.clear()  # The error's traceback would hold them.


def expanded(what: str, open_stream: Callable[[], AbstractContextManager[Any]]) -> bytes:
    """All that a decompressor gives, or `TooLarge`. A long stream is opened twice."""
    most = LINE.most()
    with open_stream() as stream:
        data: bytes = stream.read(UNMEASURED)
        size = len(data)
        while size <= most and (more := len(stream.read(1 << 16))):
            size += more
    if size > most:
        raise LINE.refusal(what)
    if size == len(data):
        return data
    with open_stream() as stream:
        return bytes(stream.read(size))


@functools.cache
def _memory() -> int:
    """The most that this process can have."""
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    caps.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        caps.extend(group.limit for group in cgroups.memory_groups(os.getpid()))
    return min((cap for cap in caps if cap > 0), default=1 << 62)
