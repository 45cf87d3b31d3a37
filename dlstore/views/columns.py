"""One value for every record, read without the records where a store has it ready."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.store.schema import Path
from dlstore.values.indices import Indices, Selection, as_indices, chunks
from dlstore.views.base import Piece, View
from dlstore.views.selection import Selected

_RECORDS_AT_ONCE = 4096


def collect(
    view: View, path: Path | None, indices: Selection, read: Callable[[Piece], NDArray[Any] | None]
) -> NDArray[Any] | None:
    """Puts what `read` gives for each piece in order. None if it gives that for any."""
    parts = []
    for piece in view.pieces(path, indices):
        if (part := read(piece)) is None or isinstance(piece.at, slice):
            return part
        parts.append((piece.at, part))
    out = np.empty(len(indices), np.result_type(*{part.dtype for _, part in parts}))
    for at, part in parts:
        out[at] = part
    return out


def _stored(view: View, path: Path) -> NDArray[Any] | None:
    def read(piece: Piece) -> NDArray[Any] | None:
        holder = piece.view
        return holder.stored_column(piece.path, piece.indices) if holder.schema.count else None

    # Where the records lie in runs, no array of their indices is needed.
    runs = list(view.runs(path, range(len(view)))) or [(view, path, range(0))]
    parts = [collect(holder, inner, records, read) for holder, inner, records in runs]
    found = [part for part in parts if part is not None]
    return None if len(found) < len(parts) else np.concatenate(found) if found[1:] else found[0]


def scalars(view: View, path: Path) -> NDArray[Any] | None:
    field = view.schema.at(path)
    if field.kind == "array" or not field.stacks(view.schema.count):
        return None
    return _stored(view, path)


def values(view: View, path: Path) -> Iterator[Any]:
    """Images are left as bytes."""
    fields, core = _core.Fields(path), view.narrowed([path]).core
    for chunk in map(as_indices, chunks(range(len(view)), _RECORDS_AT_ONCE)):
        core.fetch(chunk)
        yield from core.columns(chunk, fields, None, False)[0]


def sample(view: View, path: Path, most: int = 16) -> list[Any]:
    """Of some records from all over the view."""
    spread = np.linspace(0, len(view) - 1, min(len(view), most)).astype(np.int64)
    return view.narrowed([path]).core.columns(spread, _core.Fields(path), None, False)[0]


def lengths(view: View, path: Path) -> Indices:
    field = view.schema.at(path)
    if field.kind in ("array", "list") and field.count == view.schema.count:
        if field.shape and field.shape[0] is not None:
            return np.full(len(view), field.shape[0], np.int64)
        if field.shape != () and (stored := _stored(view, path)) is not None:
            return stored
    found = np.empty(len(view), np.int64)
    for at, value in enumerate(values(view, path)):
        try:
            found[at] = 0 if value is None else len(value)
        except TypeError:
            raise TypeError(f"record {at}: {type(value).__name__} has no length") from None
    return found


def source_index(view: View) -> Indices:
    found = collect(
        view, None, range(len(view)), lambda piece: piece.view.source_index(piece.indices)
    )
    return np.asarray(found)


class NamedTargets(Sequence[tuple[str | None, Any]]):
    """Like ImageFolder's `samples`, but an item is made only when it is asked for."""

    def __init__(self, view: View, targets: Any) -> None:
        self._view, self._targets = view, targets

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, index: Any) -> Any:
        target = None if self._targets is None else self._targets[index]
        if isinstance(index, slice):
            return NamedTargets(Selected(self._view, index), target)
        return self._pair(index, target)

    def __iter__(self) -> Iterator[tuple[str | None, Any]]:
        targets = self._targets
        is_listed = isinstance(targets, Sequence | np.ndarray) and len(targets) == len(self)
        return map(self._pair, range(len(self)), targets) if is_listed else super().__iter__()

    def _pair(self, index: int, target: Any) -> tuple[str | None, Any]:
        name = self._view.core.name(index)
        return name, target.item() if isinstance(target, np.generic) else target

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Sequence) and len(self) == len(other)
        return is_alike and all(map(operator.eq, self, other))  # type: ignore[call-overload]

    def __repr__(self) -> str:
        return f"<{len(self):,} pairs of name and target>"
