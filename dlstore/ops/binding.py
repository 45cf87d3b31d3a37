"""A loader's `ops=`, checked against its records and compiled."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.ops.pipeline import compile_ops
from dlstore.store.schema import Path, Schema
from dlstore.views.fields import WHOLE, FieldNames
from dlstore.views.reader import Reader
from dlstore.views.survey import own_schema

Ops = Mapping[Any, Sequence[Any]] | Sequence[Any]


class BoundOps:
    """One entry of `ops=`: its fields, which share their random draws, and what is done to them."""

    def __init__(self, reader: Reader, key: Any, ops: Sequence[Any]) -> None:
        self._reader = reader
        names: tuple[Hashable, ...] = key if _is_several(reader.names, key) else (key,)
        self.paths = [self._path_of(name) for name in names]
        self._fields = _core.Fields(*self.paths)
        fields = [
            (None if name is WHOLE else name, self._schema_of(name, path))
            for name, path in zip(names, self.paths, strict=True)
        ]
        try:
            self.pipeline = compile_ops(fields, ops, lambda: self._read(0))
        except CorruptError as error:
            raise self._blame(error, 0) from None

    def _path_of(self, name: Hashable) -> Path:
        names, schema = self._reader.names, self._reader.view.schema
        if name is WHOLE and schema.has_fields:
            raise TypeError(f"say which field the ops are for: ops={{{names.stored[0]!r}: [...]}}")
        try:
            path = names.path(name)
        except KeyError as error:
            raise ValueError(f"ops: {error.args[0]}") from None
        if not (found := names.sample_paths(path)):
            raise ValueError(f"ops: the field {name!r} is not among the dataset's fields=")
        # A batch is built along the schema, from the sample's own fields down.
        top = 0 if names.chosen is None else len(path) - len(found[0]) + 1
        if any(schema.at(path[:depth]).kind == "mixed" for depth in range(top, len(path))):
            raise ValueError(
                f"ops: what holds the field {name!r} is of mixed types; "
                f"take it out with ArenaDataset(ds, fields=[{name!r}, ...])"
            )
        return path

    def _schema_of(self, name: Hashable, path: Path) -> Schema:
        view = self._reader.view
        schema = own_schema(view, path)
        if lacking := len(view) - schema.count:
            what = "a value" if name is WHOLE else f"the field {name!r}"
            raise ValueError(f"ops: {lacking:,} records lack {what}; leave them out with ds[mask]")
        return replace(schema, mode=self._reader.decoding.modes.get(path, schema.mode))

    def _read(self, index: int) -> Any:
        core = self._reader.needed.core
        return core.values(core.indices([index]), self._fields, None, False)[0]

    def _blame(self, error: Exception, index: int) -> Exception:
        place = self._reader.needed.core.describe(index)
        kind = CorruptError if isinstance(error, CorruptError) else ValueError
        error = error if str(error).startswith(place) else kind(f"{place}{error}")
        error.index = index  # type: ignore[attr-defined]
        return error

    def run(self, index: int, key: int) -> list[Any]:
        """The outputs for one record whose images need Pillow."""
        try:
            return self.pipeline.run(self._read(index), key)
        except (CorruptError, ValueError) as error:
            raise self._blame(error, index) from None


def _is_several(names: FieldNames, key: Any) -> bool:
    """A tuple names several fields, unless it is a path: one whose first holds other fields."""
    view = names.view
    if not isinstance(key, tuple) or key in view.schema.children:
        return False
    try:
        first = names.path(key[0])
    except (KeyError, IndexError):
        return True
    schema = view.schema.at(first)
    if len(key) > 1 and schema.kind in ("list", "mixed"):
        schema = own_schema(view, first)
        return schema.dtype is not None or schema.kind == "image"
    return len(key) == 1 or not schema.has_fields


def bind_ops(reader: Reader, ops: Ops | None) -> list[BoundOps]:
    if not isinstance(ops, Mapping | list | tuple | None):
        raise TypeError(f"ops must be a dict from fields to lists of ops, not {type(ops).__name__}")
    if not ops or len(reader.view) == 0:
        return []
    entries = ops.items() if isinstance(ops, Mapping) else [(WHOLE, ops)]
    bound = [BoundOps(reader, key, steps) for key, steps in entries]
    paths = [path for each in bound for path in each.paths]
    if len(set(paths)) < len(paths):
        raise ValueError("ops names a field twice; for several results of one field, use ops.Views")
    return bound
