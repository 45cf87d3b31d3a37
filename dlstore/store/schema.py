"""What all records of a dataset have in common."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.support.lazy import cached_property
from dlstore.values import dtypes
from dlstore.values.sparse import Keys

Path = tuple[Hashable, ...]

# By tag; see docs/format.md.
_KINDS = (
    *("none", "bool", "int", "float", "int", "bigint", "str", "bytes", "path", "image"),
    *("scalar", "array", "array", "list", "tuple", "dict", "mixed"),
)
_NUMBER_DTYPES = {"bool": "|b1", "int": "<i8", "float": "<f8"}
# Dicts are keyed by data if they have more optional keys than this, in a small share of them each.
_FEW_KEYS, _SPARSE_SHARE = 256, 1 / 8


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

    @cached_property
    def stored_keys(self) -> dict[Hashable, Hashable]:
        """By any key that equals it: 1 and np.int64(1) are equal, but not stored alike."""
        return {key: key for key in self.children}

    @cached_property
    def sparse_keys(self) -> Keys | None:
        """All keys of a dict that is keyed by data. A list for each would be mostly None."""
        counts = [child.count for child in self.children.values() if child.count < self.count]
        is_sparse = sum(counts) < _SPARSE_SHARE * self.count * len(counts)
        is_wide = self.kind == "dict" and len(counts) > _FEW_KEYS
        return Keys.fromkeys(self.children) if is_sparse and is_wide else None  # type: ignore[return-value]

    @cached_property
    def common_keys(self) -> list[Hashable]:
        """Those that all its dicts have."""
        return [key for key, child in self.children.items() if child.count == self.count]

    def stacks(self, record_count: int) -> bool:
        """Whether all records have numbers of one dtype and shape here."""
        is_even = self.dtype is not None and self.shape is not None and None not in self.shape
        return is_even and self.count == record_count

    def leaves(self, at: Path = ()) -> Iterator[tuple[Path, Schema]]:
        """The fields that hold no others, with their paths."""
        if not self.has_fields:
            yield at, self
        for key, child in self.children.items():
            yield from child.leaves((*at, key))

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
    count, children = a.count + b.count, a.children | b.children
    keys = [*a.children, *b.children]
    if a.kind != b.kind or len({(type(key), key) for key in keys}) != len(children):
        return Schema("mixed", count)
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True))
    same_dtype = a.dtype is not None and b.dtype is not None and a.dtype == b.dtype
    for key in a.children.keys() & b.children.keys():
        children[key] = merge(a.children[key], b.children[key])
    mode = a.mode if a.mode == b.mode else ""
    return Schema(a.kind, count, a.dtype if same_dtype else None, shape, mode, children)


def merge_all(schemas: Iterable[Schema]) -> Schema:
    """In pairs of equal size, so that the keys seen so far are not copied for each schema."""
    stack: list[Schema] = []
    for number, schema in enumerate(schemas, 1):
        while number % 2 == 0:
            schema, number = merge(stack.pop(), schema), number // 2
        stack.append(schema)
    return functools.reduce(merge, stack)


def without_optional(schema: Schema) -> Schema:
    """With only the fields that all its records have."""
    common = (item for item in schema.children.items() if item[1].count == schema.count)
    children = {key: without_optional(child) for key, child in common}
    return replace(schema, children=children) if schema.children else schema
