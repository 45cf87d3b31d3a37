"""A loader's `ops=`, checked against its records and compiled."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from dlstore import _core
from dlstore.errors import CorruptError, note_record
from dlstore.ops.base import has_rows
from dlstore.ops.images import typical_file
from dlstore.ops.leftovers import check_leftovers
from dlstore.ops.pipeline import Given, compile_lists
from dlstore.ops.stages import Batch
from dlstore.store.schema import Path, Schema
from dlstore.values.indices import Indices
from dlstore.values.kinds import Kind
from dlstore.views import columns
from dlstore.views.base import View
from dlstore.views.fields import WHOLE, FieldNames
from dlstore.views.reader import Reader
from dlstore.views.selection import Selected
from dlstore.views.survey import own_schema

Ops = Mapping[Any, Sequence[Any]] | Sequence[Any]
#: How many images show what a field holds, where its first leaves a doubt.
_SAMPLED = 8


class Host(Protocol):
    """What batches are made for. See `Batch` for the meanings."""

    def check_open(self) -> None: ...
    def share(self, function: Callable[[Any], Any], items: Sequence[Any], size: int) -> Any: ...
    def note_costs(self, costs: Counter[str]) -> None: ...


class _Entry(NamedTuple):
    """One key of `ops=`."""

    names: dict[Path, Hashable]
    ops: Sequence[Any]


class BoundOps:
    """The entries of `ops=` that some field ties together, and what they do to their fields."""

    def __init__(self, reader: Reader, entries: Sequence[_Entry]) -> None:
        self._reader = reader
        names = {path: name for entry in entries for path, name in entry.names.items()}
        self.paths = list(names)
        fields = [self._given(name, path) for path, name in names.items()]
        numbers = {path: number for number, path in enumerate(names)}
        lists = [([numbers[path] for path in entry.names], entry.ops) for entry in entries]
        try:
            self.pipeline = compile_lists(fields, lists, len(reader.view))
        except CorruptError as error:
            raise self._blame(error, 0) from None
        self.paths_in_c = [self.paths[number] for number in self.pipeline.in_c]
        self.paths_in_python = [self.paths[number] for number in self.pipeline.in_python]
        self._inputs = _core.Fields(*self.paths_in_c)

    def _given(self, name: Hashable, path: Path) -> Given:
        view, kind = self._reader.view, self._reader.kinds().get(path, Kind())
        schema = _schema_of_rows(view, path) if has_rows(kind, 3) or kind.box_format else None
        schema = schema or own_schema(view, path)
        if lacking := len(view) - schema.count:
            what = "a value" if name is WHOLE else f"the field {name!r}"
            raise ValueError(f"ops: {lacking:,} records lack {what}; leave them out with ds[mask]")
        schema = replace(
            _shaped(schema, kind), mode=self._reader.decoding.modes.get(path, schema.mode)
        )

        def first() -> Any:
            fields = _core.Fields(path)
            if schema.kind == "array":
                with contextlib.suppress(KeyError):
                    return self._reader.needed.core.shape(0, fields)
            elif isinstance(file := self._read(0, fields)[0], bytes):
                return file if schema.mode or kind.role == "mask" else self._typical(file, fields)
            raise CorruptError("malformed data: a field does not match the schema")

        return Given(None if name is WHOLE else name, schema, kind, first)

    def _typical(self, first: bytes, fields: _core.Fields) -> bytes:
        count = len(self._reader.view)
        others = (self._read(i, fields)[0] for i in range(1, count, -(-count // _SAMPLED)))
        try:
            return typical_file(first, (file for file in others if isinstance(file, bytes)))
        except (CorruptError, OSError):  # It fails, or is skipped, when its turn comes.
            return first

    def _read(self, index: int, fields: _core.Fields) -> Any:
        core = self._reader.needed.core
        return core.values(core.indices([index]), fields, None, False)[0]

    def _blame(self, error: Exception, index: int) -> Exception:
        place = self._reader.needed.core.describe(index)
        kind = CorruptError if isinstance(error, CorruptError) else ValueError
        error = error if str(error).startswith(place) else kind(f"{place}{error}")
        error.index = index  # type: ignore[attr-defined]
        return error

    def run(self, index: int, key: int) -> list[Any]:
        """The outputs for one record whose images need Pillow."""
        try:
            return self.pipeline.run(self._read(index, self._inputs), key)
        except (CorruptError, ValueError) as error:
            raise self._blame(error, index) from None

    def finish(
        self,
        columns: Sequence[Any],
        indices: Indices,
        keys: Sequence[int],
        stack: Callable[[list[Any]], Any],
        listed: Callable[[list[Any]], Any],
        host: Host,
    ) -> list[Any]:
        """A batch's value for each of `paths`; see `Pipeline.finish`."""

        def blame(error: Exception, row: int) -> None:
            note_record(error, index := int(indices[row]), self._reader.needed.core.describe(index))

        def read(number: int, row: int) -> Any:
            return self._read(int(indices[row]), self._reader.names.finder(self.paths[number]))[0]

        batch = Batch(keys, stack, listed, read, blame, host.check_open, host.share, Counter())
        values = self.pipeline.finish(columns, batch)
        host.note_costs(batch.costs)
        return values


def _schema_of_rows(view: View, path: Path) -> Schema | None:
    """That of the records that have objects. People store none in any shape and dtype."""
    stored = view.schema.at(path)
    is_even = stored.kind == "array" and stored.dtype is not None and stored.shape is not None
    if stored.kind not in ("array", "list", "mixed") or (
        is_even and None not in (stored.shape or ())[1:]
    ):
        return None
    some = np.flatnonzero(columns.lengths(view, path))
    if len(some) in (0, len(view)) or stored.count < view.schema.count:
        return None
    found = own_schema(Selected(view, some), path)
    return replace(found, count=len(view), shape=found.shape and (None, *found.shape[1:]))


def _shaped(schema: Schema, kind: Kind) -> Schema:
    """Rows always count as varying, so that a batch's form does not depend on the data."""
    shape = schema.shape
    if kind.box_format and shape in ((0,), (0, 0), (None, None)):  # no box has told their width
        shape = None, 4
    return (
        replace(schema, shape=(None, *shape[1:]))
        if shape and has_rows(kind, len(shape))
        else schema
    )


def _path_of(reader: Reader, name: Hashable) -> Path:
    names, schema = reader.names, reader.view.schema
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


def _entry(reader: Reader, key: Any, ops: Sequence[Any]) -> _Entry:
    names = key if _is_several(reader.names, key) else (key,)
    entry = _Entry({_path_of(reader, name): name for name in names}, ops)
    if len(entry.names) != len(names) or not names:
        raise ValueError(
            f"ops: the key {key!r} must name each of its fields once; "
            "for several results of one field, use ops.Views"
        )
    return entry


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
        raise TypeError(
            f"ops must be a dict from fields to lists of ops, not {type(ops).__name__}; "
            "for a transform, pass ops={field: ops.compile(transform)}"
        )
    if not ops or len(reader.view) == 0:
        return []
    given = ops.items() if isinstance(ops, Mapping) else [(WHOLE, ops)]
    entries = [_entry(reader, key, steps) for key, steps in given]
    names = {path: name for entry in entries for path, name in entry.names.items()}
    for path, name in names.items():
        for outer in (names[path[:depth]] for depth in range(len(path)) if path[:depth] in names):
            raise ValueError(f"ops names both {outer!r} and {name!r}, which is a part of it")
    groups: dict[Path, tuple[int, ...]] = {}
    for number, entry in enumerate(entries):
        tied = tuple(sorted({number}.union(*(groups.get(path, ()) for path in entry.names))))
        groups |= {path: tied for i in tied for path in entries[i].names}
    bound = [BoundOps(reader, [entries[i] for i in group]) for group in sorted({*groups.values()})]
    check_leftovers(
        reader,
        {
            path: tracks
            for each in bound
            for path, tracks in zip(each.paths, each.pipeline.plan.results, strict=True)
        },
    )
    return bound
