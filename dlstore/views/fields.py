"""From the name that a user gives a field to its path in the records."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Final

import numpy as np

from dlstore import _core
from dlstore.store.schema import Path, Schema
from dlstore.support.lazy import cached_property
from dlstore.support.text import listed
from dlstore.views.base import View

#: The default of a field argument, which is left out where a record is a bare value.
WHOLE: Final[Any] = type("Whole", (), {"__repr__": lambda _: "<whole record>"})()

LABEL_NAMES = ("label", "target", "cls", "class")


class FieldNames:
    """The fields of a view, and those of them that `fields=` chose."""

    def __init__(self, view: View, chosen: Iterable[Hashable] | None = None) -> None:
        if isinstance(chosen, str | bytes) or not isinstance(chosen, Iterable | None):
            raise TypeError(f"fields must be a tuple, such as ({chosen!r},)")
        self.view = view
        self._finders: dict[Path, _core.Fields] = {}
        self.chosen = None if chosen is None else tuple(chosen)
        self.chosen_paths: list[Path] | None = None
        if self.chosen is not None:
            self.chosen_paths = [self.path(name) for name in self.chosen]

    @cached_property
    def stored(self) -> tuple[Hashable, ...]:
        return names_at(self.view, ())

    def path(self, field: Any) -> Path:
        """`field` is a name or a position, or a tuple of those that leads to a nested field."""
        schema = self.view.schema
        if field is WHOLE or (field is None and not schema.has_fields):
            if schema.has_fields and schema.children:
                raise TypeError(f"say which field: {listed(self.stored)}")
            return ()
        if _is_index(field):
            raise TypeError(f"{field!r} is not a field; the fields are {listed(self.stored, 20)}")
        is_path = type(field) is tuple and field and field not in schema.children
        if is_path and (schema.kind != "mixed" or all(type(step) is str for step in field)):
            path = self.path(field[0])
            for step in field[1:]:
                path = self._child(path, step)
            return path
        try:
            return self._child((), field)
        except KeyError:
            if self.chosen_paths and type(field) is int and 0 <= field < len(self.chosen_paths):
                return self.chosen_paths[field]
            if found := list(self._in_joined_records((), field)):
                if len(found) == 1:
                    return found[0]
                paths = listed(name_of(self.view, path) for path in found)
                raise KeyError(f"{field!r} could mean any of {paths}; name one of those") from None
            raise

    def _child(self, parent: Path, field: Any) -> Path:
        schema = self.view.schema.at(parent)
        if schema.kind != "dict":
            if isinstance(field, str) and field in (named := _positions(self.view, parent)):
                return (*parent, named[field])
            if isinstance(field, int | np.integer):
                if field < 0 and schema.kind == "mixed":
                    raise KeyError(f"no field {field}: the records differ, so count from 0")
                field = int(field) + (len(schema.children) if field < 0 else 0)
        if field in schema.children:
            return (*parent, schema.stored_keys[field])
        is_in_a_list = parent and self.view.schema.at(parent[:-1]).kind == "list"
        is_key_of_items = parent and schema.kind == "list" and type(field) is str
        if is_key_of_items or (schema.kind == "mixed" and not is_in_a_list):
            return (*parent, field)
        missing = f"no field {field!r}" + (f" in {name_of(self.view, parent)!r}" if parent else "")
        if schema.has_fields:
            raise KeyError(f"{missing}; the fields are {listed(names_at(self.view, parent), 20)}")
        if is_in_a_list or (parent and schema.kind == "list"):
            raise KeyError(
                f"{missing}: a path can take one key of the dicts in a list, and no more"
            )
        raise KeyError(f"{missing}: the records are bare {schema.kind} values")

    def _in_joined_records(self, parent: Path, name: Hashable) -> Iterator[Path]:
        """The fields of that name in whole records that are nested here, as by StackDataset."""
        for key in self.view.schema.at(parent).children if isinstance(name, str) else ():
            if not next(self.view.pieces(path := (*parent, key), range(0))).path:
                if (
                    name in _positions(self.view, path)
                    or name in self.view.schema.at(path).children
                ):
                    yield self._child(path, name)
                yield from self._in_joined_records(path, name)

    def finder(self, path: Path) -> _core.Fields:
        if path not in self._finders:
            self._finders[path] = _core.Fields(path)
        return self._finders[path]

    def sample_schema(self) -> Schema:
        """Of what ds[i] gives before any transform."""
        schema = self.view.schema
        if self.chosen_paths is None:
            return schema
        children: dict[Hashable, Schema] = dict(enumerate(map(schema.at, self.chosen_paths)))
        return Schema("tuple", schema.count, children=children)

    def sample_paths(self, path: Path) -> list[Path]:
        """Where a stored field is found in a sample."""
        return [path] if self.chosen_paths is None else self._into_sample(path)

    @cached_property
    def _into_sample(self) -> Callable[[Path], list[Path]]:
        return mover(enumerate(self.chosen_paths or ()))

    def label(self) -> Hashable:
        """The field that holds the targets; WHOLE if there is none."""
        for name in LABEL_NAMES:
            if name in (self.view.positions or self.view.schema.children):
                return name
        if self.chosen is not None:
            return self.chosen[1] if len(self.chosen) > 1 else WHOLE
        is_tuple = self.view.schema.kind == "tuple"
        return self.stored[1] if is_tuple and len(self.stored) > 1 else WHOLE


def names_at(view: View, path: Path) -> tuple[Hashable, ...]:
    """The keys of a dict, or the names or else the positions of a tuple."""
    return tuple(_names(view, path) or view.schema.at(path).children)


def _holder(view: View, path: Path) -> View | None:
    """The view whose whole records lie at this path. Only their positions can have names."""
    holder, inner = next(view.pieces(path, range(0)))[:2] if path else (view, ())
    return None if inner else holder


def _names(view: View, path: Path) -> Sequence[Hashable]:
    holder = _holder(view, path)
    return () if holder is None else holder.manifest.get("names") or ()


def _positions(view: View, path: Path) -> dict[Hashable, int]:
    return {} if (holder := _holder(view, path)) is None else holder.positions


def name_of(view: View, path: Path) -> Hashable:
    """What a user would call the field."""
    steps: list[Any] = list(path)
    for at, step in enumerate(steps):
        if view.schema.at(path[:at]).kind == "tuple" and (names := _names(view, path[:at])):
            steps[at] = names[step]
    return steps[0] if len(steps) == 1 else tuple(steps)


def subject_of(view: View, path: Path) -> str:
    """For a message."""
    return f"the field {name_of(view, path)!r}" if path else "the records"


def mover(fields: Iterable[tuple[Hashable, Path]]) -> Callable[[Path], list[Path]]:
    """Tells where a field ends up in a new record, given that record's keys and their old paths."""
    by_path: dict[Path, list[tuple[int, Path]]] = {}
    for number, (key, old) in enumerate(fields):
        by_path.setdefault(old, []).append((number, (key,)))

    def moved(path: Path) -> list[Path]:
        found = (
            (number, new + path[depth:])
            for depth in range(len(path) + 1)
            for number, new in by_path.get(path[:depth], ())
        )
        return [new for _, new in sorted(found)]

    return moved


def _is_index(field: object) -> bool:
    """Whether it was meant for a part of an array, as in `ds.read(0, np.s_[1:3])`."""
    return type(field) in (slice, list) or (type(field) is tuple and any(map(_is_index, field)))
