"""One value for every record, read without the records where a store has it ready."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.selection import Indices, Selection, as_positions, is_everything
from dlstore.store.schema import Path
from dlstore.store.storage import Storage

_RECORDS_AT_ONCE = 4096


def _pick(everything: NDArray[Any], selection: Selection) -> NDArray[Any]:
    is_all = is_everything(selection, len(everything))
    return everything if is_all else everything[as_positions(selection)]


def _parts(storage: Storage, out: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each shard that has records, and its part of `out`."""
    start = 0
    for number, shard in enumerate(storage.shards):
        if shard.count:
            yield number, out[start : start + shard.count]
        start += shard.count


def _read_column(storage: Storage, path: Path, dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """None unless every shard has the column."""
    if storage.is_derived:
        return None
    out = np.empty(len(storage.arena), dtype)
    for number, part in _parts(storage, out):
        field = storage.shard_schemas[number].at(path)
        if field.column is not None:
            storage.arena.read_section(number, "columns", field.column, part.view(np.uint8))
            if field.kind in ("array", "list"):  # stored as running totals
                part[:] = np.diff(part, prepend=0)
        elif field.shape and field.shape[0] is not None and field.count == len(part):
            part[:] = field.shape[0]
        else:
            return None
    return out


def scalars(storage: Storage, path: Path, selection: Selection) -> NDArray[Any] | None:
    field = storage.schema.at(path)
    if field.kind == "array" or field.dtype is None or not field.stacks(storage.schema.count):
        return None
    column = _read_column(storage, path, field.dtype)
    return None if column is None else _pick(column, selection)


def lengths(storage: Storage, path: Path, selection: Selection) -> Indices:
    field = storage.schema.at(path)
    if field.kind in ("array", "list") and field.count == storage.schema.count:
        if field.shape and field.shape[0] is not None:
            return np.full(len(selection), field.shape[0], np.int64)
        if (column := _read_column(storage, path, np.dtype(np.int64))) is not None:
            if (column < 0).any():
                raise CorruptError(f"{storage.shards[0].path}: malformed data: a negative length")
            return _pick(column, selection)
    indices, finder = as_positions(selection), _core.Fields(path)
    found = np.empty(len(indices), np.int64)
    for start in range(0, len(indices), _RECORDS_AT_ONCE):
        part = indices[start : start + _RECORDS_AT_ONCE]
        storage.arena.fetch(part)
        for at, (value,) in enumerate(storage.arena.values(part, finder, None, False), start):
            try:
                found[at] = 0 if value is None else len(value)
            except TypeError:
                raise TypeError(f"record {at}: {type(value).__name__} has no length") from None
    return found


def origins(storage: Storage, selection: Selection) -> Indices:
    """A store that is its source in order has no section for this."""
    if storage.is_derived:
        return as_positions(selection).copy()
    out = np.empty(len(storage.arena), np.int64)
    for number, part in _parts(storage, out):
        if "origins" in storage.shards[number].sections:
            storage.arena.read_section(number, "origins", 0, part.view(np.uint8))
        else:
            part[:] = np.arange(len(part))
    return _pick(out, selection)


class NamedTargets(Sequence[tuple[str | None, Any]]):
    """Like ImageFolder's `samples`, but an item is made only when it is asked for."""

    def __init__(self, arena: _core.Arena, selection: Selection, targets: Any) -> None:
        self._arena, self._selection, self._targets = arena, selection, targets

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, index: Any) -> Any:
        target = None if self._targets is None else self._targets[index]
        if isinstance(index, slice):
            return NamedTargets(self._arena, self._selection[index], target)
        name = source_name(self._arena, int(self._selection[index]))
        return name, target.item() if isinstance(target, np.generic) else target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} pairs of name and target>"


def source_name(arena: _core.Arena, index: int) -> str | None:
    return arena.name(index).decode("utf-8", "surrogateescape") or None
