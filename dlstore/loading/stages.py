"""A loader's `ops=`, checked against the dataset and compiled."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlstore.dataset import ArenaDataset
from dlstore.errors import CorruptError
from dlstore.ops.plan import compile_ops
from dlstore.reading.fields import WHOLE
from dlstore.selection import Indices
from dlstore.store.schema import Path, Schema

Ops = Mapping[Any, Sequence[Any]] | Sequence[Any]


class Stage:
    """One entry of `ops=`: its fields, which share their random draws, and what is done to them."""

    def __init__(self, dataset: ArenaDataset, key: Any, ops: Sequence[Any]) -> None:
        self._dataset = dataset
        is_several = isinstance(key, tuple) and key not in dataset._schema.children
        names: tuple[Hashable, ...] = key if is_several else (key,)
        self.paths = [self._path_of(name) for name in names]
        schemas = [
            self._schema_of(name, path) for name, path in zip(names, self.paths, strict=True)
        ]
        self.has_images = any(schema.kind == "image" for schema in schemas)
        shown = [None if name is WHOLE else name for name in names]
        first = dataset._locate([0])
        try:
            self.ops = compile_ops(
                list(zip(shown, schemas, strict=True)), ops, lambda: self._read(first)
            )
        except CorruptError as error:
            raise self._blame(error, first) from None
        inputs = tuple(
            (path, 1, None) if schema.dtype is None else (path, schema.dtype.itemsize, schema.shape)
            for path, schema in zip(self.paths, schemas, strict=True)
        )
        self.for_gather = self.ops.pipeline, inputs, tuple(self.ops.outputs)

    def _path_of(self, name: Hashable) -> Path:
        names = self._dataset._field_names
        if name is WHOLE and self._dataset._schema.has_fields:
            raise TypeError(f"say which field the ops are for: ops={{{names.stored[0]!r}: [...]}}")
        try:
            path = names.path(name)
        except KeyError as error:
            raise ValueError(f"ops: {error.args[0]}") from None
        if not names.sample_keys(path):
            raise ValueError(f"ops: the field {name!r} is not among the dataset's fields=")
        return path

    def _schema_of(self, name: Hashable, path: Path) -> Schema:
        root = self._dataset._schema
        schema = root.at(path)
        if 0 < schema.count < root.count:
            raise ValueError(f"ops: {root.count - schema.count:,} records lack the field {name!r}")
        return replace(schema, mode=self._dataset._decoding.modes.get(path, schema.mode))

    def _read(self, index: Indices) -> list[Any]:
        arena, names = self._dataset._arena, self._dataset._field_names
        return [arena.values(index, names.finder(path), None, False)[0][0] for path in self.paths]

    def _blame(self, error: Exception, index: Indices) -> Exception:
        place = self._dataset._arena.describe(int(index[0]))
        kind = CorruptError if isinstance(error, CorruptError) else ValueError
        return error if str(error).startswith(place) else kind(f"{place}{error}")

    def redo(self, index: Indices, key: int) -> list[Any]:
        """The outputs for one record whose images need Pillow."""
        try:
            return self.ops.redo(self._read(index), key)
        except (CorruptError, ValueError) as error:
            raise self._blame(error, index) from None


def make_stages(dataset: ArenaDataset, ops: Ops | None) -> list[Stage]:
    if not isinstance(ops, Mapping | list | tuple | None):
        raise TypeError(f"ops must be a dict from fields to lists of ops, not {type(ops).__name__}")
    if not ops or len(dataset) == 0:
        return []
    entries = ops.items() if isinstance(ops, Mapping) else [(WHOLE, ops)]
    stages = [Stage(dataset, key, steps) for key, steps in entries]
    paths = [path for stage in stages for path in stage.paths]
    if len(set(paths)) < len(paths):
        raise ValueError("ops names a field twice; for several results of one field, use ops.Views")
    return stages
