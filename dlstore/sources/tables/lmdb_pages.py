"""Tells an LMDB file that is cut short from one that only lacks free pages at its end.

LMDB does not write a page that one transaction both takes and frees. Its library cannot list the
free pages, and dies of SIGBUS on a page that is missing.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

MAGIC = (0xBEEFC0DE).to_bytes(4, "little")
_NO_PAGE = (1 << 64) - 1
_BRANCH_PAGE = _LARGE_VALUE = 1
# After a meta page's header: the root of the tree of free pages, the last page, the transaction.
_META = struct.Struct("<64xQ48xQQ")


def is_whole(path: Path, page_size: int, last_page: int) -> bool:
    present = path.stat().st_size // page_size
    if present > last_page:
        return True
    missing: set[int] = set()
    with path.open("rb") as file:
        try:
            for free in _Pages(file, page_size, present).free_lists():
                numbers = np.frombuffer(free, "<u8")
                numbers = numbers[1 : 1 + int(numbers[0])]
                missing.update(numbers[(numbers >= present) & (numbers <= last_page)].tolist())
        except (EOFError, struct.error, ValueError, IndexError):
            return False
    return len(missing) == last_page + 1 - present


class _Pages:
    def __init__(self, file: BinaryIO, size: int, count: int) -> None:
        self._file, self._size, self._count = file, size, count
        # From LMDB 1.0 on, a page's header has 24 bytes, and offsets count from its end.
        self._header = self._read(0, size).index(MAGIC)
        self._base = 0 if self._header == 16 else self._header

    def _read(self, page: int, length: int) -> bytes:
        if page * self._size + length > self._count * self._size:
            raise EOFError
        self._file.seek(page * self._size)
        return self._file.read(length)

    def free_lists(self) -> Iterator[bytes]:
        """Each is a count, and that many page numbers."""
        metas = (_META.unpack_from(self._read(page, self._size), self._header) for page in (0, 1))
        root, _, _ = max(metas, key=lambda meta: meta[2])
        waiting, seen = [root], {_NO_PAGE}
        while waiting:
            if (number := waiting.pop()) in seen:
                continue
            seen.add(number)
            page = self._read(number, self._size)
            kind, lower = struct.unpack_from("<HH", page, self._header - 6)
            for (offset,) in struct.iter_unpack("<H", page[self._header : self._base + lower]):
                low, flags, key_size = struct.unpack_from("<IHH", page, self._base + offset)
                start = self._base + offset + 8 + key_size
                if kind & _BRANCH_PAGE:
                    waiting.append(low | flags << 32)
                elif flags & _LARGE_VALUE:
                    (first,) = struct.unpack_from("<Q", page, start)
                    yield self._read(first, self._header + low)[self._header :]
                else:
                    yield page[start : start + low]
