"""The records of open store files."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dlstore.errors import CorruptError
from dlstore.store.schema import Path
from dlstore.store.storage import Storage
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Indices, Selection, as_indices, pick
from dlstore.values.kinds import Kind
from dlstore.views.base import View
from dlstore.views.kinds import stored
from dlstore.views.narrowing import Narrowed, leaves_out_payloads

# To fetch only some fields of a record takes a request more.
_WORTH_NARROWING = 32 << 10
# To read this many numbers of a column costs about as much as to begin another read.
_WORTH_A_READ = 4096
_AT_ONCE = 1 << 16


class Shards(View):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.core, (), storage)
        self.storage, self.shards = storage, storage.shards
        self.sessions = [storage.session] if storage.session else []

    schema = property(lambda self: self.storage.schema)
    manifest = property(lambda self: self.storage.manifest)
    metadata = property(lambda self: self.storage.metadata)
    stated_metadata = property(lambda self: self.storage.stated_metadata)
    digest = property(lambda self: self.storage.digest)
    mean_record_size = property(lambda self: self.storage.mean_record_size)

    @cached_property
    def kinds(self) -> dict[Path, Kind]:
        return stored(self)

    def narrowed(self, paths: Sequence[Path]) -> View:
        is_worth_it = self.sessions and self.mean_record_size > _WORTH_NARROWING
        return (
            Narrowed(self, paths)
            if is_worth_it and leaves_out_payloads(self.schema, paths)
            else self
        )

    def stored_column(self, path: Path, indices: Selection) -> NDArray[Any] | None:
        field = self.schema.at(path)
        is_lengths = field.kind in ("array", "list")
        out, places, runs = self._runs(indices, np.int64 if is_lengths else field.dtype)
        parts, before = [], np.zeros(len(runs), np.int64)
        totals = []  # lengths are stored as running totals
        for at, (number, start, part) in enumerate(runs):
            schema = self.storage.shard_schemas[number]
            field = schema.at(path)
            if field.column is not None:
                offset = field.column + start * out.itemsize
                parts.append((number, "columns", offset, part))
                if is_lengths:
                    totals.append((at, part))
                if is_lengths and start:
                    parts.append((number, "columns", offset - 8, before[at : at + 1]))
            elif field.shape and field.shape[0] is not None and field.count == schema.count:
                part[:] = field.shape[0]
            else:
                return None
        self.storage.read_sections(parts)
        for at, part in totals:
            for start in range(0, len(part), _AT_ONCE):
                chunk = part[start : start + _AT_ONCE]
                chunk[:], before[at] = np.diff(chunk, prepend=before[at]), chunk[-1]
        if is_lengths and out.min(initial=0) < 0:
            raise CorruptError(f"{self.shards[0].path}: malformed data: a negative length")
        return np.asarray(pick(out, places))

    def source_index(self, indices: Selection) -> Indices:
        out, places, runs = self._runs(indices, np.int64)
        parts = []
        for number, start, part in runs:
            if "origins" in self.shards[number].sections:
                parts.append((number, "origins", 8 * start, part))
            else:  # the store is in its source's order
                for at in range(0, len(part), _AT_ONCE):
                    chunk = part[at : at + _AT_ONCE]
                    chunk[:] = np.arange(start + at, start + at + len(chunk))
        self.storage.read_sections(parts)
        return np.asarray(pick(out, places))

    @cached_property
    def starts(self) -> list[int]:
        """Each shard's first record, and then the number of all."""
        return [0, *itertools.accumulate(shard.count for shard in self.shards)]

    def _runs(
        self, indices: Selection, dtype: DTypeLike
    ) -> tuple[NDArray[Any], Selection, list[tuple[int, int, NDArray[Any]]]]:
        """An array to read into, and where the records lie in it. Then, for each part of it, the
        number of a shard and of the first record there."""
        spans, places = _covering(indices)
        out = rest = np.empty(sum(map(len, spans)), dtype)
        runs = []
        for span in spans:
            while span:
                number = bisect.bisect_right(self.starts, span.start) - 1
                size = min(span.stop, self.starts[number + 1]) - span.start
                runs.append((number, span.start - self.starts[number], rest[:size]))
                span, rest = span[size:], rest[size:]
        return out, places, runs


def _covering(indices: Selection) -> tuple[list[range], Selection]:
    """Ranges that hold the indices, and where each index lies in those taken together."""
    if not len(indices) or (isinstance(indices, range) and indices.step == 1):
        return [indices] if len(indices) else [], range(len(indices))  # type: ignore[list-item]
    indices = as_indices(indices)
    span = range(indices.min(), indices.max() + 1)
    if len(span) > _WORTH_A_READ * len(indices):
        return [range(index, index + 1) for index in indices.tolist()], range(len(indices))
    return [span], indices - span.start if span.start else indices
