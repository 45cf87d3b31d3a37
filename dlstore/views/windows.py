"""Windows over an array field that is joined along its first axis across records."""

from __future__ import annotations

import hashlib
import math
import operator

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.store import soundness
from dlstore.store.schema import Path, Schema
from dlstore.values import dtypes
from dlstore.values.indices import as_indices, chunks, is_everything
from dlstore.views import offsets
from dlstore.views.base import View
from dlstore.views.fields import subject_of
from dlstore.views.survey import own_schema


class Windows(View):
    def __init__(self, source: View, path: Path, length: int, stride: int) -> None:
        for name, value in (("length", length), ("stride", stride)):
            if not 0 < operator.index(value) < 1 << 40:
                raise ValueError(f"{name} must be a positive number of rows, not {value}")
        whole, chosen = source.selected()
        if list(source.find(Windows)):
            raise ValueError("these are windows already; take others from the dataset itself")
        field = own_schema(source, path)
        if problem := _why_not_joined(field, len(source)):
            raise ValueError(f"{subject_of(source, path)} cannot be joined into windows: {problem}")
        assert field.dtype is not None and field.shape is not None
        shape = (int(length), *(side or 0 for side in field.shape[1:]))
        row_size = math.prod(shape[1:]) * field.dtype.itemsize
        stretches = offsets.stretches(source, path)
        size = (
            sum(stretch.rows for stretch in stretches) * row_size if field.shape[0] is None else 0
        )
        if size > len(source) * max(map(soundness.capacity, source.shards), default=size):
            raise CorruptError(f"{source.shards[0].path}: malformed data: an impossible length")
        window = dtypes.array_type(field.dtype, shape)
        core = _core.windows(source.narrowed([path]).core, path, stretches, stride, window)
        super().__init__(core, (source,), source, path, length, stride)
        self.manifest, self.kinds = {}, {}
        self.schema = Schema("array", len(core), field.dtype, shape)
        self.mean_record_size = row_size * min(length, stride)
        hasher = hashlib.blake2b(repr((whole.digest, path, shape, int(stride))).encode())
        for part in () if is_everything(chosen, len(whole)) else chunks(chosen, 1 << 16):
            hasher.update(as_indices(part).data)
        self.digest = hasher.digest()[:16]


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
