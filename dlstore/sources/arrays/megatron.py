"""Megatron's indexed data sets: a .bin file of tokens, with an .idx file that cuts it up."""

from __future__ import annotations

import bisect
import functools
import itertools
import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, Option, Source
from dlstore.sources.folders.parts import find_parts, sample_paths
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.number_types import DTYPE, converted, parse_dtype
from dlstore.support.lazy import cached_property
from dlstore.support.text import counted, listed

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
_DTYPES = dict(enumerate(["u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"], 1))
# How preprocess_data.py names its files: PREFIX_KEY_LEVEL.
_NAME = re.compile(r"_([^_]+)_(document|sentence)$")
_CHECKED_AT_ONCE = 1 << 20
_SEQUENCES = Option(
    "sequences", "keep the lengths of each document's sequences beside its tokens", is_switch=True
)


def is_index(path: Path) -> bool:
    """One that is damaged is known by its name, or by what is left of it."""
    if path.suffix != ".idx" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(len(_MAGIC))
    may_be_damaged = _MAGIC.startswith(head) or _NAME.search(path.stem) is not None
    return head == _MAGIC or (may_be_damaged and path.with_suffix(".bin").is_file())


class Header(NamedTuple):
    dtype: np.dtype[Any]
    sequences: int
    #: Each document's first sequence, and the end of the last.
    bounds: int
    has_modes: bool


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        head = file.read(_HEADER.size)
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise SourceError(
            f"{path}: not a Megatron index, or damaged: it does not begin with MMIDIDX"
        )
    if len(head) < _HEADER.size:
        raise SourceError(f"{path} is cut short: it ends in its header")
    _, version, code, sequences, bounds = _HEADER.unpack(head)
    if version != 1 or code not in _DTYPES:
        raise SourceError(f"{path}: damaged, or of a later kind: version {version}, type {code}")
    size, expected = path.stat().st_size, _HEADER.size + 12 * sequences + 8 * bounds
    if size not in (expected, expected + sequences):
        raise SourceError(
            f"{path} is cut short or damaged: it has {size:,} bytes, and its header says "
            f"{expected:,}"
        )
    return Header(np.dtype(_DTYPES[code]), sequences, bounds, size > expected)


def _map(path: Path, dtype: Any) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


class _Pair:
    """An index and its tokens. It holds two files open."""

    def __init__(self, index: Path) -> None:
        self.index, self.data = index, index.with_suffix(".bin")
        for path, other in itertools.permutations((self.index, self.data)):
            if not path.is_file():
                raise SourceError(f"{other} has no {path.name} beside it")
        self.header = header = read_header(index)
        sizes = [_HEADER.size, 4 * header.sequences, 8 * header.sequences, 8 * header.bounds]
        _, lengths, pointers, bounds, modes = np.split(_map(index, "i1"), np.cumsum(sizes))
        self.lengths, self.pointers = lengths.view("<i4"), pointers.view("<i8")
        self.bounds, self.modes = bounds.view("<i8"), modes
        self.documents = max(header.bounds - 1, 0)
        #: Sequences after the last document's end. Each is a record.
        self.loose = header.sequences - (int(self.bounds[-1]) if header.bounds else 0)

    @cached_property
    def tokens(self) -> NDArray[Any]:
        return _map(self.data, self.header.dtype)

    def check(self) -> int:
        """Gives the number of tokens."""
        end, width = 0, self.header.dtype.itemsize
        for first in range(0, len(self.lengths), _CHECKED_AT_ONCE):
            sizes = self.lengths[first : first + _CHECKED_AT_ONCE].astype(np.int64) * width
            ends = end + np.cumsum(sizes)
            is_bad = (sizes < 0) | (self.pointers[first : first + len(sizes)] != ends - sizes)
            if is_bad.any():
                raise SourceError(
                    f"{self.index} is damaged: the lengths and places of the sequences disagree "
                    f"at sequence {first + is_bad.argmax()}"
                )
            end = int(ends[-1])
        for first in range(0, len(self.bounds), _CHECKED_AT_ONCE):
            bounds = self.bounds[first : first + _CHECKED_AT_ONCE + 1]
            if self.bounds[0] or self.loose < 0 or (bounds[1:] < bounds[:-1]).any():
                raise SourceError(
                    f"{self.index} is damaged: its documents' bounds are out of order"
                )
        if (size := self.data.stat().st_size) != end:
            raise SourceError(
                f"{self.data} has {size:,} bytes, but {self.index.name} describes {end:,}: "
                "one of them is cut short or damaged, or they do not belong together"
            )
        return end // width

    def sequences_of(self, number: int) -> slice:
        if number < self.documents:
            return slice(self.bounds.item(number), self.bounds.item(number + 1))
        first = self.header.sequences - self.loose + number - self.documents
        return slice(first, first + 1)

    def tokens_of(self, sequences: slice) -> NDArray[Any]:
        if sequences.start == sequences.stop:
            return self.tokens[:0]
        width, last = self.header.dtype.itemsize, sequences.stop - 1
        start = self.pointers.item(sequences.start) // width
        return self.tokens[start : self.pointers.item(last) // width + self.lengths.item(last)]


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    files = find_parts(paths, (".bin", ".idx"), options, passed_over)
    indexes = list(dict.fromkeys(file.with_suffix(".idx") for file in files))
    pair_at = functools.lru_cache(1)(lambda number: _Pair(indexes[number]))
    starts, tokens, loose, headers, is_cut = [0], 0, 0, [], False
    for pair in map(pair_at, range(len(indexes))):
        tokens, loose = tokens + pair.check(), loose + pair.loose
        starts.append(starts[-1] + pair.documents + pair.loose)
        headers.append(pair.header)
        is_cut |= pair.header.sequences > pair.documents + pair.loose
    dtype, has_modes = _common_type(indexes, headers, options)
    keeps_sequences = has_modes or options.get("sequences")

    def entry_at(position: int) -> Entry | BadEntry:
        pair = pair_at(at := bisect.bisect_right(starts, position) - 1)
        number = position - starts[at]
        sequences, place = pair.sequences_of(number), f"{pair.data}, document {number}"
        try:
            record = converted(pair.tokens_of(sequences), dtype, "its tokens")
        except ValueError as error:
            return BadEntry(place, str(error))
        if keeps_sequences:
            record = {"input_ids": record, "sequence_lengths": pair.lengths[sequences]}
        if has_modes:
            record["sequence_modes"] = pair.modes[sequences]
        return Entry(record, place)

    notes = []
    if is_cut and not keeps_sequences:
        notes.append("Each document's sequences are joined; --sequences keeps their lengths.")
    if loose:
        notes.append(f"A record was made of each of {counted(loose, 'sequence')} in no document.")
    if len(keys := {name[1] for index in indexes if (name := _NAME.search(index.stem))}) > 1:
        notes.append(f"The files of several keys ({listed(sorted(keys))}) go end to end.")
    return Source(
        f"Megatron, {counted(tokens, 'token')} of {dtype} in {counted(len(indexes), 'pair')}",
        lambda: map(entry_at, range(starts[-1])),
        count=starts[-1],
        entry_at=entry_at,
        passed_over=passed_over,
        notes=notes,
        may_hold_files=False,
        folders=[path for index in indexes for path in (index, index.with_suffix(".bin"))],
    )


def _common_type(
    indexes: list[Path], headers: list[Header], options: Mapping[str, Any]
) -> tuple[np.dtype[Any], bool]:
    """The tokens' dtype, and whether sequences have modes."""
    (first, header), *others = [
        (index, header) for index, header in zip(indexes, headers, strict=True) if header.sequences
    ] or [(indexes[0], headers[0])]
    for index, other in others:
        if other.has_modes != header.has_modes:
            raise SourceError(f"only one of {first} and {index} is multimodal; build them apart")
        if other.dtype != header.dtype and "dtype" not in options:
            raise SourceError(
                f"{first} holds {header.dtype} but {index} {other.dtype}; if they are from one "
                "tokenizer, choose a type for all with --dtype"
            )
    return parse_dtype(options.get("dtype", header.dtype)), header.has_modes


def _recognises(path: Path) -> bool:
    if path.is_dir():
        return any(is_index(Path(found)) for found in sample_paths(path) if found.endswith(".idx"))
    return path.suffix in (".bin", ".idx") and is_index(path.with_suffix(".idx"))


FORMAT = Format("megatron", _recognises, _open, (DTYPE, _SEQUENCES, SPLIT))
