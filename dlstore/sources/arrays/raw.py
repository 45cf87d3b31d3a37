"""Flat files of numbers, such as tokens: each becomes one array, to be read with `ds.windows`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.arrays import megatron
from dlstore.sources.arrays.npy import is_npy, open_array
from dlstore.sources.base import Entry, Format, Source
from dlstore.sources.folders.walking import walk
from dlstore.sources.number_types import DTYPE, parse_dtype
from dlstore.support.text import counted


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    def entries() -> Iterator[Entry]:
        for file in files:
            yield Entry(_map(file, options), str(file), file.name)

    source = Source("", entries, may_hold_files=False)
    files = [
        file
        for path in paths
        for file in (walk(path, source.passed_over) if path.is_dir() else [path])
    ]
    if indexes := set(filter(megatron.is_index, files)):
        files = [file for file in files if file not in indexes]
        source.passed_over["Megatron's .idx files"] += len(indexes)
        source.notes.append("With --format megatron, each document would be a record.")
    values = sum(_map(file, options).size for file in files)
    source.summary = f"{counted(values, 'number')} in {counted(len(files), 'array')}"
    source.count = len(files)
    return source


def _map(path: Path, options: Mapping[str, Any]) -> NDArray[Any]:
    if is_npy(path):
        stored = open_array(path)
        if "dtype" in options and parse_dtype(options["dtype"]) != stored.dtype:
            raise SourceError(f"{path} holds {stored.dtype}; leave out --dtype")
        return np.asarray(np.load(path, mmap_mode="r"))
    if path.suffix == ".bin" and megatron.is_index(index := path.with_suffix(".idx")):
        stated = megatron.read_header(index).dtype
        if parse_dtype(options.get("dtype", stated)) != stated:
            raise SourceError(f"{path} holds {stated}, as {index.name} says; leave out --dtype")
        options = {"dtype": stated}
    if "dtype" not in options:
        raise SourceError(f"{path} does not say what it holds; name the type, as in --dtype uint16")
    dtype, size = parse_dtype(options["dtype"]), path.stat().st_size
    if not size:
        raise SourceError(f"{path} is empty")
    if size % dtype.itemsize:
        raise SourceError(
            f"{path} has {size:,} bytes, which is not a whole number of {dtype} values; "
            "it is truncated, or --dtype is wrong"
        )
    return np.asarray(np.memmap(path, dtype, "r"))


FORMAT = Format(
    "raw",
    lambda path: path.is_file() and path.suffix.lower() in (".bin", ".raw"),
    _open,
    [DTYPE],
    precedence=-2,
)
