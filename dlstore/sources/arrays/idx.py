"""MNIST-style IDX files, plain or gzipped: images and labels, or one file alone."""

from __future__ import annotations

import gzip
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dlstore.errors import SourceError
from dlstore.sources.arrays.stored_arrays import StoredArray, archive_errors
from dlstore.sources.base import Entry, Format, Source
from dlstore.sources.folders.parts import with_folders

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def _recognises(path: Path) -> bool:
    """The four-byte magic number can match by chance, so the name or the size must fit too."""
    if not path.is_file():
        return False
    try:
        array = _read_header(path)
    except SourceError:
        return False
    named = "idx" in path.name.lower() or "ubyte" in path.name.lower()
    return named or not array.plain or array.offset + array.nbytes == path.stat().st_size


def _read_header(path: Path) -> StoredArray:
    with path.open("rb") as raw:
        plain = raw.read(2) != b"\x1f\x8b"

    def open_file() -> Any:
        return path.open("rb") if plain else gzip.open(path)

    with archive_errors(path), open_file() as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
            raise SourceError(f"{path} is not an IDX file")
        sizes = file.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise EOFError("it ends in its header")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    dtype = np.dtype(_DTYPES[magic[2]])
    return StoredArray(str(path), open_file, 4 + len(sizes), dtype, shape, plain)


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    if len(paths) > 2:
        raise SourceError(f"{len(paths)} IDX files; give one of images and one of labels")
    arrays = [_read_header(path) for path in paths]
    for path, array in zip(paths, arrays, strict=True):
        if array.plain:
            array.check_size(path.stat().st_size)
    images, *labels = sorted(arrays, key=lambda array: -len(array.shape))
    if labels:
        _check_pair(images, labels[0])

    def entries() -> Iterator[Entry]:
        records = images.rows()
        if labels:
            records = zip(records, (row.tolist() for row in labels[0].rows()), strict=True)
        for number, record in enumerate(records):
            yield Entry(record, f"{images.place}, row {number}")

    return Source(
        summary=f"IDX, {images.describe()}" + (" with labels" if labels else ""),
        entries=entries,
        count=images.shape[0],
        names=("image", "label") if labels else None,
        may_hold_files=False,
    )


def _check_pair(images: StoredArray, labels: StoredArray) -> None:
    if len(labels.shape) > 2:
        raise SourceError(f"{labels.place} holds {labels.describe()}, which are not labels")
    if images.shape[0] != labels.shape[0]:
        raise SourceError(
            f"{images.place} has {images.shape[0]:,} images but "
            f"{labels.place} has {labels.shape[0]:,} labels"
        )


FORMAT = with_folders(Format("idx", _recognises, _open, precedence=-1))
