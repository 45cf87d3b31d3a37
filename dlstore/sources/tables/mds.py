"""MosaicML Streaming's MDS: shards of samples, and an index.json that lists them."""

from __future__ import annotations

import bisect
import functools
import hashlib
import json
import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.base import BadEntry, Entry, Format, Source
from dlstore.sources.compressed import Damaged, open_bytes
from dlstore.sources.folders.parts import sample_paths
from dlstore.sources.folders.splits import SPLIT, of_one_split, require_folder
from dlstore.sources.folders.walking import walk
from dlstore.sources.limits import MEMBER, TooLarge
from dlstore.sources.number_types import TYPES, Dtypes, dtypes_of, typed
from dlstore.sources.tables import mds_values
from dlstore.sources.tables.columns import COLUMNS, choose_columns
from dlstore.support.text import counted, listed

_INDEX = "index.json"
_SHARD_NAME = re.compile(r"(^|/)shard\.\d+\.mds(\.\w+)?$")
# The other compressions begin with a magic number, which `open_bytes` goes by.
_ARROW_CODECS = {"br": "brotli", "snappy": "snappy"}


class _Column(NamedTuple):
    encoding: str
    #: None where each sample says.
    size: int | None
    decode: mds_values.Decode | None


class _Shard:
    def __init__(self, folder: Path, entry: Mapping[str, Any]) -> None:
        if (entry["format"], entry["version"]) != ("mds", 2):
            raise ValueError(f"a shard is {entry['format']} of version {entry['version']}")
        described = (entry[f"column_{key}"] for key in ("names", "encodings", "sizes"))
        self.columns = {
            name: _Column(encoding, size and int(size), mds_values.decoder(encoding))
            for name, encoding, size in zip(*described, strict=True)
        }
        self.count = len(range(entry["samples"]))
        raw, packed = entry["raw_data"], entry["zip_data"]
        self._size, self.hashes = int(raw["bytes"]), dict(raw["hashes"])
        # A folder that has been streamed into may have either file, or both.
        self.files = {
            folder / file["basename"]: int(file["bytes"]) for file in (raw, packed) if file
        }
        self.path: Path = next((path for path in self.files if path.exists()), list(self.files)[-1])
        is_packed = self.path != folder / raw["basename"]
        self._compression = entry["compression"].partition(":")[0] if is_packed else None

    def check(self, names: list[str]) -> None:
        if not self.path.is_file():
            raise SourceError(f"{self.path} is missing, though {_INDEX} lists it")
        if (size := self.path.stat().st_size) != (expected := self.files[self.path]):
            raise SourceError(
                f"{self.path} is cut short or damaged: it has {size:,} bytes, and {_INDEX} says "
                f"{expected:,}"
            )
        if 4 * self.count > min(self._size, 1 << 32):  # Offsets have 32 bits.
            raise SourceError(f"{self.path} cannot hold the {self.count:,} samples in {_INDEX}")
        for name in names:
            if not self.columns[name].decode:
                raise SourceError(
                    f"{self.path}: column {name!r} has the unknown encoding "
                    f"{self.columns[name].encoding!r}; leave it out with --columns"
                )

    def samples(self) -> list[bytes] | str:
        """Or what is wrong with it."""
        try:
            MEMBER.check("its shard", self._size)
            data = self._content()
        except TooLarge as error:
            return str(error)
        except Damaged as error:
            return f"its shard cannot be decompressed ({error.__cause__})"
        for name in sorted(self.hashes.keys() & hashlib.algorithms_guaranteed)[:1]:
            if hashlib.new(name, data).hexdigest() != self.hashes[name]:
                return f"its shard is damaged: the {name} is not the one in {_INDEX}"
        header = 4 * (self.count + 2)
        if header <= len(data) == self._size:
            count, *bounds = struct.unpack_from(f"<{self.count + 2}I", data)
            is_sound = bounds == sorted(bounds) and header <= bounds[0] and bounds[-1] == len(data)
            if count == self.count and is_sound:
                return [data[start:end] for start, end in pairwise(bounds)]
        return f"its shard is damaged: its header does not fit its size or {_INDEX}"

    def _content(self) -> bytes:
        if self._compression is None:
            return self.path.read_bytes()
        if self._compression not in _ARROW_CODECS:
            with open_bytes(self.path) as file:
                return file.read(self._size + 1)
        arrow, codec = require("pyarrow"), _ARROW_CODECS[self._compression]
        packed = self.path.read_bytes()
        try:
            return bytes(arrow.decompress(packed, self._size, codec, asbytes=True))
        except (arrow.ArrowException, OSError) as error:
            raise Damaged(self.path, error) from error

    def cut(self, sample: bytes) -> dict[str, bytes]:
        """A sample begins with the sizes of the columns that have none of their own."""
        varying = sum(not column.size for column in self.columns.values())
        if len(sample) >= 4 * varying:
            stated = iter(struct.unpack_from(f"<{varying}I", sample))
            sizes = [column.size or next(stated) for column in self.columns.values()]
            bounds = list(accumulate(sizes, initial=4 * varying))
            if bounds[-1] == len(sample):
                parts = (sample[start:end] for start, end in pairwise(bounds))
                return dict(zip(self.columns, parts, strict=True))
        raise ValueError("damaged: the sizes of its columns do not add up")


def _shards_in(index: Path) -> list[_Shard]:
    try:
        return [_Shard(index.parent, entry) for entry in json.loads(index.read_bytes())["shards"]]
    except (*mds_values.FAULTS, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SourceError(f"{index}: not an MDS index, or damaged: {cause}") from error


def _shards_under(
    path: Path, options: Mapping[str, Any], passed_over: Counter[str]
) -> list[_Shard]:
    """An index stands for all folders below it, as `merge_index` makes it."""
    if not path.is_dir():
        if _SHARD_NAME.search(path.name):
            raise SourceError(f"{path} is one shard; name the folder that has its {_INDEX}")
        require_folder([path], options)
        return _shards_in(path)
    files = list(walk(path, passed_over))
    folders = {file.parent for file in files if file.name == _INDEX}
    indexes = [folder / _INDEX for folder in folders if folders.isdisjoint(folder.parents)]
    present = [file for file in files if _SHARD_NAME.search(file.name)]
    lost = [file.parent for file in present if folders.isdisjoint(file.parents)]
    if lost or not indexes:
        raise SourceError(f"{[*lost, path][0]} has no {_INDEX}; was its writer finished?")
    indexes = of_one_split(path, indexes, options, passed_over)
    shards = [shard for index in indexes for shard in _shards_in(index)]
    chosen, known = {index.parent for index in indexes}, {f for s in shards for f in s.files}
    if unlisted := sum(f not in known and not chosen.isdisjoint(f.parents) for f in present):
        passed_over[f"shards that {_INDEX} does not list"] += unlisted
    return shards


def _record(shard: _Shard, sample: bytes, names: list[str], dtypes: Dtypes) -> dict[str, Any]:
    parts, record = shard.cut(sample), {}
    for name in names:
        encoding, _, decode = shard.columns[name]
        assert decode
        try:
            is_array = encoding == "bytes" and name in dtypes
            record[name] = (
                np.frombuffer(parts[name], dtypes[name]) if is_array else decode(parts[name])
            )
        except mds_values.FAULTS as error:
            raise ValueError(f"column {name!r} cannot be read as {encoding}: {error}") from None
    return record


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    shards = [shard for path in paths for shard in _shards_under(path, options, passed_over)]
    if not shards:
        raise SourceError(f"{paths[0]}: the data set has no samples")
    names = choose_columns([(s.path, list(s.columns)) for s in shards], options, passed_over)
    for shard in shards:
        shard.check(names)
    dtypes = dtypes_of(options)
    for name in dtypes.keys() - names:
        raise SourceError(f"--types: no column {name!r}; the columns are {listed(names, 30)}")
    starts = list(accumulate((shard.count for shard in shards), initial=0))
    samples_of = functools.lru_cache(1)(_Shard.samples)

    def entry_at(position: int) -> Entry | BadEntry:
        shard = shards[at := bisect.bisect_right(starts, position) - 1]
        number = position - starts[at]
        place = f"{shard.path}, sample {number}"
        if isinstance(samples := samples_of(shard), str):
            return BadEntry(place, samples)
        try:
            entry = Entry(_record(shard, samples[number], names, dtypes), place)
        except ValueError as error:
            return BadEntry(place, str(error))
        return typed(entry, dtypes)

    used = {(name, shard.columns[name].encoding) for shard in shards for name in names}
    changes = {
        "pkl": "Pickles stay bytes, and are not loaded",
        "str_decimal": "Decimals became text",
    }
    columns = f"{counted(len(names), 'column')} ({listed(names)})"
    return Source(
        f"MDS in {counted(len(shards), 'shard')}, {columns}",
        lambda: map(entry_at, range(starts[-1])),
        count=starts[-1],
        entry_at=entry_at,
        passed_over=passed_over,
        notes=[
            f"{change}: {listed(changed)}."
            for kind, change in changes.items()
            if (changed := sorted(name for name, encoding in used if encoding == kind))
        ],
        may_hold_files=any(encoding in mds_values.IMAGES for _, encoding in used),
        folders=[path if path.is_dir() else path.parent for path in paths],
    )


def _recognises(path: Path) -> bool:
    """By the index, whose shards may be missing, or by the shards, whose index may be damaged."""
    folder = path.parent if path.name == _INDEX else path
    if not folder.is_dir():
        return _SHARD_NAME.search(path.name) is not None
    if (folder / _INDEX).is_file():
        with (folder / _INDEX).open("rb") as file:
            if re.match(rb'(?s).*"shards".*"column_encodings".*"column_sizes"', file.read(4096)):
                return True
    return any(map(_SHARD_NAME.search, sample_paths(folder)))


FORMAT = Format("mds", _recognises, _open, (COLUMNS, SPLIT, TYPES), precedence=5)
