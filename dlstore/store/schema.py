"""What all records of a dataset have in common."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.values import dtypes

Path = tuple[Hashable, ...]

# By tag; see docs/format.md.
_KINDS = (
    *("none", "bool", "int", "float", "int", "bigint", "str", "bytes", "path", "image"),
    *("scalar", "array", "array", "list", "tuple", "dict", "mixed"),
)
_NUMBER_DTYPES = {"bool": "|b1", "int": "<i8", "float": "<f8"}


@dataclass(frozen=True)
class Schema:
    """The values found at one place in the records; the root describes the records themselves."""

    #: none, bool, int, float, bigint, str, bytes, path, scalar (NumPy's), array, image, list,
    #: tuple or dict; "mixed" where the records disagree.
    kind: str
    #: How many records have a value here.
    count: int
    #: For numbers and arrays that agree on it.
    dtype: np.dtype[Any] | None = None
    #: For numbers and arrays that agree on the number of axes; None marks an axis that varies.
    shape: tuple[int | None, ...] | None = None
    #: The mode that images are converted to; empty where each keeps its own.
    mode: str = ""
    #: By key for a dict, by position for a tuple.
    children: dict[Hashable, Schema] = field(default_factory=dict)
    #: Where the column starts in one store's section of them, if there is one.
    column: int | None = None

    @property
    def has_fields(self) -> bool:
        return self.kind in ("tuple", "dict")

    def stacks(self, record_count: int) -> bool:
        """Whether all records have numbers of one dtype and shape here."""
        is_even = self.dtype is not None and self.shape is not None and None not in self.shape
        return is_even and self.count == record_count

    def at(self, path: Path) -> Schema:
        found = self
        for step in path:
            found = found.children.get(step, UNKNOWN)
        return found


UNKNOWN = Schema("mixed", 0)


def parse_schema(rows: Sequence[tuple[Any, ...]]) -> Schema:
    """From a store's schema section, in which a parent comes before its fields."""
    fields: list[list[tuple[Hashable, Schema]]] = [[] for _ in rows]
    schema = UNKNOWN
    for number in reversed(range(len(rows))):
        parent, key, tag, count, detail, sides, column = rows[number]
        kind, dtype = _KINDS[tag], None
        shape: tuple[int | None, ...] | None = None
        children = dict(reversed(fields[number]))
        # Keys such as 1 and 1.0 differ in a store, but could not share a batch's dict.
        if len(children) != len(fields[number]) or kind == "mixed":
            kind, children = "mixed", {}
        if kind in _NUMBER_DTYPES or kind in ("scalar", "array"):
            text = _NUMBER_DTYPES.get(kind, detail)
            dtype = None if text is None else dtypes.parse(text)
            if kind != "array":
                shape = ()
            elif sides is not None:
                shape = tuple(None if side < 0 else int(side) for side in sides)
        mode = str(detail or "") if kind == "image" else ""
        schema = Schema(kind, int(count), dtype, shape, mode, children, column)
        if parent is not None:
            fields[parent].append((_core.decode_key(key) if type(key) is bytes else key, schema))
    return schema


def merge(a: Schema, b: Schema) -> Schema:
    """The schema of the records of both."""
    if a.count == 0 or b.count == 0:
        return replace(a if a.count else b, column=None)
    count = a.count + b.count
    keys = [*a.children, *b.children]
    if a.kind != b.kind or len({(type(key), key) for key in keys}) != len(set(keys)):
        return Schema("mixed", count)
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))
    same_dtype = a.dtype is not None and b.dtype is not None and a.dtype == b.dtype
    children = {key: merge(a.at((key,)), b.at((key,))) for key in dict.fromkeys(keys)}
    mode = a.mode if a.mode == b.mode else ""
    return Schema(a.kind, count, a.dtype if same_dtype else None, shape, mode, children)
