"""NumPy's .npy files, a record per row."""

from __future__ import annotations

import io
import re
import tokenize
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.arrays.stored_arrays import StoredArray, archive_errors, describe_all
from dlstore.sources.base import Entry, Format, Option, Source
from dlstore.sources.folders.parts import with_folders
from dlstore.support.text import abridged, format_size

# NumPy's own limit stops at some 500 fields.
_LARGEST_HEADER = 4 << 20
# NumPy reads a header as a Python literal, and lets these pass.
_HEADER_ERRORS = (tokenize.TokenError, SyntaxError, TypeError, IndexError, RecursionError)


def is_npy(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".npy"


def read_header(
    place: str, open_file: Callable[[], AbstractContextManager[Any]], size: int, plain: bool
) -> StoredArray:
    npy = np.lib.format
    with archive_errors(place), open_file() as file:
        try:
            major, _ = npy.read_magic(file)
            read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            length = file.read(2 if major == 1 else 4)
            if (stated := int.from_bytes(length, "little")) > _LARGEST_HEADER:
                raise ValueError(
                    f"its header is too large: {format_size(stated)}, over the limit of "
                    f"{format_size(_LARGEST_HEADER)}"
                )
            header = io.BytesIO(length + file.read(stated))
            shape, fortran, dtype = read(header, max_header_size=_LARGEST_HEADER)
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
        except (ValueError, *_HEADER_ERRORS) as error:
            raise SourceError(f"{place} is not an .npy file: {error}") from error
        offset = file.tell()
    if dtype.hasobject:
        raise SourceError(
            f"{place} holds pickled objects, which could run code; if you trust it, "
            "use dlstore.build(iter(np.load(path, allow_pickle=True)), out)"
        )
    if major == 3 and dtype.names:  # Version 3 is version 2 in UTF-8.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    array = StoredArray(place, open_file, offset, dtype, shape, plain, fortran)
    array.check_size(size)
    return array


def open_array(path: Path) -> StoredArray:
    return read_header(str(path), lambda: path.open("rb"), path.stat().st_size, plain=True)


def parse_array(data: bytes) -> NDArray[Any]:
    """The array in the bytes of an .npy file. Any fault in them is a `ValueError`."""
    file = io.BytesIO(data)
    try:
        array: NDArray[Any] = np.lib.format.read_array(
            file, allow_pickle=False, max_header_size=_LARGEST_HEADER
        )
    except (*_HEADER_ERRORS, MemoryError, OverflowError) as error:
        raise ValueError(f"the .npy header is damaged: {error}") from error
    if file.tell() < len(data):
        raise ValueError(f"the .npy file has {len(data) - file.tell():,} bytes after its array")
    return array


def as_fields(arrays: Mapping[str, StoredArray]) -> Iterator[Entry]:
    """A dict for each row of arrays of one length."""
    places = [array.place for array in arrays.values()]
    place = " and ".join(places) if len(places) <= 3 else abridged(places, 1)
    columns = (array.rows(among=len(arrays)) for array in arrays.values())
    for number, row in enumerate(zip(*columns, strict=True)):
        yield Entry(dict(zip(arrays, row, strict=True)), f"{place}, row {number}")


def _as_rows(arrays: Sequence[StoredArray]) -> Iterator[Entry]:
    for array in arrays:
        for number, row in enumerate(array.rows()):
            yield Entry(row, f"{array.place}, row {number}")


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    arrays = [open_array(path) for path in paths]
    for array in arrays:
        if not array.shape:
            raise SourceError(f"{array.place} has one value and no rows; use --format files")
    if (options.get("combine") or _guess_combination(paths, arrays)) == "rows":
        shapes = arrays[0].describe() if len(arrays) == 1 else f"{len(arrays)} files end to end"
        summary, count = f".npy, {shapes}, a record per row", sum(a.shape[0] for a in arrays)
        return Source(summary, lambda: _as_rows(arrays), count, may_hold_files=False)

    fields = {path.stem: array for path, array in zip(paths, arrays, strict=True)}
    if len(fields) < len(arrays) or len({array.shape[0] for array in arrays}) > 1:
        found = abridged(f"{array.place} is {array.describe()}" for array in arrays)
        raise SourceError(
            f"files that become fields need one length and different names, but {found}; "
            "--combine rows puts them end to end"
        )
    summary = f".npy, a field per file: {describe_all(fields)}"
    return Source(summary, lambda: as_fields(fields), arrays[0].shape[0], may_hold_files=False)


def _guess_combination(paths: Sequence[Path], arrays: Sequence[StoredArray]) -> str:
    """part1.npy and part2.npy continue each other; x.npy and y.npy of one length are fields."""
    alike = len({(array.dtype.newbyteorder("="), array.shape[1:]) for array in arrays}) == 1
    numbered = len({re.sub(r"\d+", "", path.name) for path in paths}) == 1
    same_length = len({array.shape[0] for array in arrays}) == 1
    return "rows" if alike and (numbered or not same_length) else "fields"


def _parse_combination(text: str) -> str:
    if text not in ("rows", "fields"):
        raise ValueError('it is "rows" or "fields"')
    return text


_COMBINE = Option(
    "combine", "whether several .npy files are more `rows` or more `fields`", _parse_combination
)
FORMAT = with_folders(Format("npy", is_npy, _open, [_COMBINE]))
