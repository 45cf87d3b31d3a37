"""What a field holds in a view's own records, where the schema of its stores does not say."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.store.schema import UNKNOWN, Path, Schema, merge
from dlstore.values.images import ImageFile, marked_image, stored_mode
from dlstore.values.indices import as_indices, chunks
from dlstore.views import columns
from dlstore.views.base import View

_SURVEYED_AT_ONCE = 1 << 20


def own_schema(view: View, path: Path) -> Schema:
    """Its count is of this view's records. Lists of numbers get an array's dtype and shape."""
    stored = view.schema.at(path)
    if _says_all(stored, view) or not len(view):
        return replace(stored, count=len(view))
    found, lists = UNKNOWN, []
    for schema, value in _examples(view, path):
        found = merge(found, schema)
        lists += [value] * (type(value) is list)
    if found.kind == "list":
        return _as_array(view, path, found, lists)
    if found.kind != "array" or found.shape is None or found.count < len(view):
        return found
    if stored.kind == "array" and stored.shape is not None:
        return replace(found, shape=stored.shape)
    fields = _core.Fields(path)
    shapes = {view.core.shape(index, fields) for index in range(len(view))}
    merged = functools.reduce(merge, (replace(found, shape=shape) for shape in shapes))
    return replace(found, shape=merged.shape)


def _says_all(schema: Schema, view: View) -> bool:
    is_even = schema.kind != "array" or (schema.dtype is not None and schema.shape is not None)
    return is_even and schema.kind not in ("list", "mixed") and schema.count == view.schema.count


def _examples(view: View, path: Path) -> Iterator[tuple[Schema, Any]]:
    """For each layout, the schema of the records that have it, and the value in one of them."""
    for chunk in chunks(range(len(view)), _SURVEYED_AT_ONCE):
        for holder, inner, indices, _ in view.pieces(path, chunk):
            if _says_all(schema := holder.schema.at(inner), holder):
                yield replace(schema, count=len(indices)), None
                continue
            fields = _core.Fields(inner)
            for example in np.frombuffer(holder.core.survey(as_indices(indices)), "2i8"):
                ((value,),) = holder.core.values(example[:1], fields, marked_image, False)
                if value is not None:
                    yield _schema_of(value, int(example[1])), value


def _schema_of(value: Any, count: int) -> Schema:
    if isinstance(value, ImageFile):
        return Schema("image", count, mode=stored_mode(value))
    if isinstance(value, np.ndarray):
        return Schema("array", count, value.dtype, value.shape)
    return Schema(type(value).__name__, count)


def _as_array(view: View, path: Path, schema: Schema, lists: list[Any]) -> Schema:
    """The dtype stays None unless they are lists of numbers, or of equal lists of numbers."""
    lists += columns.sample(view, path)  # a layout does not give the lengths of inner lists
    items = [item for each in lists for item in each or ()]
    sides: list[int] = []
    while items and all(type(item) in (list, tuple) for item in items):
        if len(lengths := set(map(len, items))) > 1:
            return schema
        items, sides = [inner for item in items for inner in item], [*sides, *lengths]
    kinds = {_kind_of(kind) for kind in set(map(type, items))}
    if not kinds <= {"b", "i", "u", "f"} or any(
        type(i) is int and abs(i) >= 1 << 63 for i in items
    ):
        return schema
    dtype = np.dtype(float if "f" in kinds else bool if kinds == {"b"} else np.int64)
    return replace(schema, dtype=dtype, shape=(_common_length(view, path, lists), *sides))


def _kind_of(kind: type) -> str:
    return "f" if kind.__name__ == "bfloat16" else np.dtype(kind).kind


def _common_length(view: View, path: Path, lists: list[Any]) -> int | None:
    """That of the lists in whole stores, as for arrays, if they all have the same."""
    lengths = {len(each or ()) for each in lists}
    for holder, inner, _, _ in view.pieces(path, range(0)) if len(lengths) == 1 else ():
        is_list = holder.schema.at(inner).kind == "list"
        if not is_list or (stored := holder.stored_column(inner, range(len(holder)))) is None:
            return None
        lengths.update(np.unique(stored).tolist())
    return lengths.pop() if len(lengths) == 1 else None
