"""Where each record's rows begin, when a field is joined across a view; see csrc/view/offsets.h."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.store import plans, soundness
from dlstore.store.schema import Path, Schema
from dlstore.values.indices import Indices
from dlstore.views import columns
from dlstore.views.base import View, hash_of, overlaps
from dlstore.views.selection import Selected
from dlstore.views.shards import Shards

# A table this short is quicker to search in memory.
_MOST_COPIED = 1 << 16

LONGEST_ROW = 1 << 24


class Stretch(NamedTuple):
    records: int
    rows: int
    before: int = 0
    core: _core.View | None = None
    shard: int = 0
    column: int = 0
    totals: Indices | None = None


def stretches(view: View, path: Path) -> list[Stretch]:
    """Where stores have the lengths, it reads two numbers a shard."""
    found: list[Stretch] = []
    for holder, inner, records in view.runs(path, range(len(view))):
        if (length := _common_length(holder.schema, inner)) is not None:
            found.append(Stretch(len(records), len(records) * length))
        # To copy even a few lengths would read all that the holder has.
        elif max(len(view), len(holder)) > _MOST_COPIED and (
            stored := _stored(holder, inner, records)
        ):
            found += stored
        elif records:
            found.append(_computed(Selected(holder, records), inner))
    return found


def from_totals(totals: Indices) -> Stretch:
    return Stretch(len(totals), int(totals[-1]) if len(totals) else 0, totals=totals)


def checked_lengths(view: View, path: Path) -> Indices:
    lengths = columns.lengths(view, path)
    # Padded rows, which may be packed again, can be longer than all that is stored.
    most = max(map(soundness.capacity, view.shards), default=1 << 62)
    if lengths.max(initial=0) > max(most, LONGEST_ROW):
        raise CorruptError(f"{view.shards[0].path}: malformed data: an impossible length")
    return lengths


def identity(view: View, path: Path) -> bytes:
    """It decides the field's lengths, which a join's fingerprint does not."""
    parts: list[object] = []
    for holder, inner, records in view.runs(path, range(len(view))):
        for piece in holder.pieces(inner, records):
            shape = piece.view.schema.at(piece.path).shape
            parts += piece.view.fingerprint, piece.path, shape, *map(_hashable, piece[2:])
    return hash_of(*parts)


def _hashable(indices: object) -> object:
    return np.ascontiguousarray(indices) if isinstance(indices, np.ndarray) else indices


def _common_length(records: Schema, path: Path) -> int | None:
    field = records.at(path)
    is_array = field.kind == "array" and field.count == records.count
    return field.shape[0] if is_array and field.shape else None


def _computed(view: View, path: Path) -> Stretch:
    def compute() -> list[Indices]:
        return [np.cumsum(checked_lengths(view, path))]

    return from_totals(*plans.shared(b"totals" + identity(view, path), len(view), compute))


def _stored(view: View, path: Path, records: range) -> list[Stretch] | None:
    if not isinstance(view, Shards):
        return None
    found, parts = [], []
    ends = np.zeros((len(view.shards), 2), np.int64)
    for number, own in overlaps(records, (shard.count for shard in view.shards)):
        schema = view.storage.shard_schemas[number]
        field, length = schema.at(path), _common_length(schema, path)
        if length is not None:
            found.append(Stretch(len(own), len(own) * length, shard=number))
            continue
        if field.kind not in ("array", "list") or field.column is None:
            return None
        found.append(Stretch(len(own), 0, 0, view.core, number, field.column + 8 * own.start))
        for side, count in enumerate((own.start, own.stop)):
            is_all = count == view.shards[number].count
            if is_all and (known := view.storage.known_sum(number, field.column)) is not None:
                ends[number, side] = known
            elif count:
                at = field.column + 8 * (count - 1)
                parts.append((number, "columns", at, ends[number, side : side + 1]))
    view.storage.read_sections(parts)
    for at, stretch in enumerate(found):
        before, after = ends[stretch.shard].tolist()
        shard = view.shards[stretch.shard]
        if not 0 <= before <= after <= soundness.capacity(shard):
            raise CorruptError(f"{shard.path}: malformed data: an impossible length")
        if stretch.core is not None:
            found[at] = stretch._replace(rows=after - before, before=before)
    return found
