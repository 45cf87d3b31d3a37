"""The records of open store files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import CorruptError
from dlstore.store.schema import Path
from dlstore.store.storage import Storage
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Indices, Selection, pick
from dlstore.values.kinds import Kind
from dlstore.views.base import View
from dlstore.views.kinds import stored
from dlstore.views.narrowing import Narrowed, leaves_out_payloads

# To fetch only some fields of a record takes a request more.
_WORTH_NARROWING = 32 << 10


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

    def stored_column(self, path: Path) -> NDArray[Any] | None:
        field = self.schema.at(path)
        is_lengths = field.kind in ("array", "list")
        out = np.empty(len(self), np.int64 if is_lengths else field.dtype)
        parts = []
        for number, part in self._by_shard(out):
            field = self.storage.shard_schemas[number].at(path)
            if field.column is not None:
                parts.append((number, "columns", field.column, part))
            elif field.shape and field.shape[0] is not None and field.count == len(part):
                part[:] = field.shape[0]
            else:
                return None
        self.storage.read_sections(parts)
        for *_, part in parts if is_lengths else ():  # stored as running totals
            part[:] = np.diff(part, prepend=0)
        if is_lengths and (out < 0).any():
            raise CorruptError(f"{self.shards[0].path}: malformed data: a negative length")
        return out

    def source_index(self, indices: Selection) -> Indices:
        out = np.empty(len(self), np.int64)
        parts = []
        for number, part in self._by_shard(out):
            if "origins" in self.shards[number].sections:
                parts.append((number, "origins", 0, part))
            else:  # the store is in its source's order
                part[:] = np.arange(len(part))
        self.storage.read_sections(parts)
        return np.asarray(pick(out, indices))

    def release(self) -> None:
        self.storage.release()

    def _by_shard(self, out: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
        start = 0
        for number, shard in enumerate(self.shards):
            if shard.count:
                yield number, out[start : (start := start + shard.count)]
