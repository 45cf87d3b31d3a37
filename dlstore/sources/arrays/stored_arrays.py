"""Reads arrays that lie in files, row by row and in bounded memory."""

from __future__ import annotations

import errno
import lzma
import math
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.limits import MAPPED_ROW
from dlstore.support.text import abridged

# Arrays that are read side by side share this many bytes, but each has at least the smaller figure.
_BLOCK_SIZE, _LEAST_BLOCK_SIZE = 4 << 20, 4 << 10
#: Fortran order is transposed in tiles that fit the cache. An odd stride avoids collisions in it.
_TILE_ROWS = 61


@dataclass(frozen=True)
class StoredArray:
    place: str
    #: Opens the bytes that hold the array at `offset`.
    open: Callable[[], AbstractContextManager[Any]]
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    #: Whether `open` gives a plain file, rather than a stream that it unpacks.
    plain: bool
    fortran: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def describe(self) -> str:
        fields = len(self.dtype.names or ())
        kind = f"{fields:,} fields" if fields > 12 else self.dtype.newbyteorder("=")
        return f"{kind} {list(self.shape)}"

    def check_size(self, file_size: int) -> None:
        """Refuses a file whose size does not match its header."""
        if file_size != self.offset + self.nbytes:
            problem = "is truncated" if file_size < self.offset + self.nbytes else "is too long"
            raise SourceError(
                f"{self.place} {problem}: {self.describe()} takes "
                f"{self.offset + self.nbytes:,} bytes, and it has {file_size:,}"
            )

    def rows(self, among: int = 1) -> Iterator[Any]:
        """The rows along the first axis. A structured row is a dict, and text is `str`.

        `among` is the number of arrays that are read side by side.
        """
        with archive_errors(self.place), self.open() as file:
            for block in self._blocks(file, among):
                yield from _rows_of(block)

    def _blocks(self, file: Any, among: int) -> Iterator[NDArray[Any]]:
        count, *row_shape = self.shape
        row_size = math.prod(row_shape) * self.dtype.itemsize
        MAPPED_ROW.check_source(self.place, f"a row of {self.describe()}", row_size if count else 0)
        share = min(max(_BLOCK_SIZE // among, _LEAST_BLOCK_SIZE), _BLOCK_SIZE)
        step = max(1, share // max(row_size, 64))
        if not row_size or (2 * row_size <= _BLOCK_SIZE and not self.fortran):
            file.seek(self.offset)
            for start in range(0, count, step):
                rows = min(step, count - start)
                data = file.read(rows * row_size)
                if len(data) < rows * row_size:
                    raise EOFError(f"it ends in row {start + len(data) // row_size:,}")
                yield np.ndarray((rows, *row_shape), self.dtype, data)
            if file.read(1):  # Reaching the end also makes gzip and zip test their checksums.
                raise SourceError(f"{self.place} has data after its {count:,} rows")
        elif self.plain:
            yield from self._mapped_blocks(file, step)
        else:
            with tempfile.TemporaryFile() as unpacked:
                while unpacked.tell() <= self.offset + self.nbytes and (data := file.read(1 << 20)):
                    unpacked.write(data)
                if unpacked.tell() > self.offset + self.nbytes:
                    raise SourceError(f"{self.place} has data after its {count:,} rows")
                unpacked.flush()
                self.check_size(unpacked.tell())
                yield from self._mapped_blocks(unpacked, step)

    def _mapped_blocks(self, file: Any, step: int) -> Iterator[NDArray[Any]]:
        """For huge rows and scattered ones. A new mapping each time lets go of the pages used."""
        step = 8 * step if step > 1 else 1
        for start in range(0, self.shape[0], step):
            whole = np.memmap(
                file, self.dtype, "r", self.offset, self.shape, "F" if self.fortran else "C"
            )
            block = np.asarray(whole[start : start + step])
            if not self.fortran:
                yield block
                continue
            for first in range(0, len(block), _TILE_ROWS):
                yield np.ascontiguousarray(block[first : first + _TILE_ROWS].copy("F"))


def describe_all(arrays: Mapping[str, StoredArray]) -> str:
    return abridged([f"{name} {array.describe()}" for name, array in arrays.items()])


def _rows_of(block: NDArray[Any]) -> Iterator[Any]:
    if names := block.dtype.names:
        columns = [_rows_of(block[name]) for name in names]
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
    if block.dtype.kind in "SU":
        texts: list[Any] = block.tolist()
        return iter(texts)
    return iter(block.astype(block.dtype.newbyteorder("="), copy=False))


@contextmanager
def archive_errors(place: str | Path) -> Iterator[None]:
    """Names the place in the errors of a damaged gzip or zip file."""
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        # gzip and bz2 raise an OSError without a number, and a bad offset in a zip gives EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise SourceError(f"{place} is truncated or damaged: {error}") from error
    except (RuntimeError, UnicodeDecodeError) as error:  # a password, or a method such as Deflate64
        raise SourceError(f"{place} cannot be read: {error}") from error
