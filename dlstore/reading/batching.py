"""The shape of an untransformed batch, which the schema alone decides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.reading.samples import Decoding, in_mode
from dlstore.selection import Indices
from dlstore.store.schema import Path, Schema
from dlstore.tensors import Converter, converter, to_tensor

Assemble = Callable[[Sequence[Any]], Any]


class BatchLayout:
    """Sorts the fields into those that are stacked, listed, or left to the caller's ops.

    `assemble` takes their columns in that order, and gives them the records' structure.
    """

    def __init__(
        self,
        schema: Schema,
        chosen: Sequence[Path] | None,
        decoding: Decoding,
        with_ops: Collection[Path] = (),
        may_stack: bool = True,
    ) -> None:
        self._schema, self.decoding, self._with_ops = schema, decoding, with_ops
        roots = [()] if chosen is None else chosen
        leaves = dict.fromkeys(leaf for root in roots for leaf in self._leaves(root))
        plain = [path for path in leaves if path not in with_ops]
        stacks = {path: may_stack and schema.at(path).stacks(schema.count) for path in plain}
        self.stacked = [path for path in plain if stacks[path]]
        self.listed = [path for path in plain if not stacks[path]]
        self._numbers = {path: i for i, path in enumerate([*self.stacked, *self.listed, *with_ops])}
        self._listed_fields = _core.Fields(*self.listed)
        self.assemble = self._assembler(()) if chosen is None else self._tuple_of(chosen)

    @property
    def copies(self) -> tuple[Any, ...]:
        """The stacked fields, as `_core.Gather` takes them."""
        fields = map(self._schema.at, self.stacked)
        return tuple(
            (path, (f.dtype, f.shape)) for path, f in zip(self.stacked, fields, strict=True)
        )

    def _children(self, path: Path) -> list[Path] | None:
        field = self._schema.at(path)
        if not field.has_fields or field.count < self._schema.count or path in self._with_ops:
            return None
        return [(*path, key) for key in field.children]

    def _leaves(self, path: Path) -> list[Path]:
        children = self._children(path)
        if children is None:
            return [path]
        return [leaf for child in children for leaf in self._leaves(child)]

    def _assembler(self, path: Path) -> Assemble:
        children = self._children(path)
        if children is None:
            return itemgetter(self._numbers[path])
        values = self._tuple_of(children)
        if self._schema.at(path).kind == "tuple":
            return values
        keys = [child[-1] for child in children]
        return lambda columns: dict(zip(keys, values(columns), strict=True))

    def _tuple_of(self, paths: Sequence[Path]) -> Assemble:
        if len(paths) > 1 and all(self._children(path) is None for path in paths):
            return itemgetter(*(self._numbers[path] for path in paths))
        parts = [self._assembler(path) for path in paths]
        return lambda columns: tuple([part(columns) for part in parts])

    def read_listed(
        self, arena: _core.Arena, indices: Indices, on_array: Converter | None
    ) -> list[list[Any]]:
        fields, on_image = self._listed_fields, self.decoding.on_image
        columns = arena.columns(indices, fields, on_image, True, on_array)
        for path, column in zip(self.listed, columns, strict=True):
            mode = self.decoding.all_modes.get(path)
            if mode and self._schema.at(path).kind in ("image", "bytes"):
                column[:] = [in_mode(value, mode) for value in column]
        return columns


class Batcher:
    """Gathers untransformed batches on the calling thread."""

    def __init__(self, arena: _core.Arena, layout: BatchLayout) -> None:
        self._arena, self._layout = arena, layout
        self._gather = _core.Gather(arena, layout.copies, ())
        dtypes = [dtype for _, (dtype, _) in layout.copies]
        are_plain = all(dtype.char in "?bBhHiIlLefdFD" for dtype in dtypes)
        #: Whether `tensors` has the values that `default_collate` would make of the samples.
        self.is_all_tensors = are_plain and not layout.listed and not layout.decoding

    def arrays(self, indices: Indices) -> Any:
        columns: list[Any] = self._gather.run(indices)
        if self._layout.listed:
            columns += self._layout.read_listed(self._arena, indices, None)
        return self._layout.assemble(columns)

    def tensors(self, indices: Indices) -> Any:
        columns = [converter(column.dtype)(column) for column in self._gather.run(indices)]
        if self._layout.listed:
            columns += self._layout.read_listed(self._arena, indices, to_tensor)
        return self._layout.assemble(columns)


def stack_by_schema(values: list[Any], schema: Schema, record_count: int) -> Any:
    """What the gather gives, from samples that have been read already."""
    if schema.stacks(record_count):
        return np.array(values)
    if not schema.has_fields or schema.count < record_count:
        return values
    columns = {
        key: stack_by_schema([_field_of(value, key) for value in values], child, record_count)
        for key, child in schema.children.items()
    }
    return columns if schema.kind == "dict" else tuple(columns.values())


def _field_of(value: Any, key: Any) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    return value[key] if key < len(value) else None
