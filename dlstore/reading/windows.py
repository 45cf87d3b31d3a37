"""Windows over an array field, posing as a store whose records they are."""

from __future__ import annotations

import hashlib
import math
import operator
from typing import Any

import numpy as np

from dlstore import dtypes
from dlstore.errors import CorruptError
from dlstore.reading import columns
from dlstore.selection import Selection, as_positions, is_everything
from dlstore.store import soundness
from dlstore.store.schema import Path, Schema
from dlstore.store.storage import Storage


class Windows(Storage):
    is_derived = True

    def __init__(
        self, base: Storage, selection: Selection, path: Path, length: int, stride: int
    ) -> None:
        for name, value in (("length", length), ("stride", stride)):
            if not 0 < operator.index(value) < 1 << 40:
                raise ValueError(f"{name} must be a positive number of rows, not {value}")
        field = base.schema.at(path)
        if base.is_derived:
            raise ValueError("these are windows already; take others from the dataset itself")
        if problem := _why_not_joined(field, base.schema.count):
            names: Any = base.manifest.get("names")
            steps = [names[s] if names and isinstance(s, int) else s for s in path]
            subject = f"the field {steps[0]!r}" if path else "the records"
            raise ValueError(f"{subject} cannot be joined into windows: {problem}")
        assert field.dtype is not None and field.shape is not None
        shape = (int(length), *(side or 0 for side in field.shape[1:]))
        records = None if is_everything(selection, len(base.arena)) else as_positions(selection)
        lengths = columns.lengths(base, path, selection)
        row_size = math.prod(shape[1:]) * field.dtype.itemsize
        if int(lengths.max(initial=0)) * row_size > max(map(soundness.capacity, base.shards)):
            raise CorruptError(f"{base.shards[0].path}: malformed data: an impossible length")
        ends = np.cumsum(lengths)
        dtype, item_size = dtypes.describe(field.dtype)[0], field.dtype.itemsize
        self.arena = base.arena.windows(
            path, records, ends, stride, dtype, item_size, np.array(shape, np.int64)
        )
        self.shards, self.manifest = base.shards, {}
        self.schema = Schema("array", len(self.arena), field.dtype, shape)
        self.mean_record_size = row_size * min(length, stride)
        hasher = hashlib.blake2b(repr((base.digest, path, shape, int(stride))).encode())
        hasher.update(b"" if records is None else records.data)
        self.digest = hasher.digest()[:16]
        self._arguments = base, selection, path, length, stride

    def document(self, shard: int, section: str) -> dict[Any, Any]:
        return self._arguments[0].document(shard, section)

    def __reduce__(self) -> tuple[Any, ...]:
        return Windows, self._arguments


def _why_not_joined(field: Schema, record_count: int) -> str:
    if field.kind != "array":
        return f"its values are {field.kind}"
    if field.count < record_count:
        return f"{record_count - field.count:,} records lack it"
    if field.dtype is None:
        return "its arrays differ in dtype"
    if not field.shape or None in field.shape[1:]:
        return "its arrays differ past their first axis, or have none"
    return ""
