"""From the name that a user gives a field to its place in the records."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Final

import numpy as np

from dlstore import _core
from dlstore.store.schema import Path, Schema
from dlstore.store.storage import Storage
from dlstore.support.text import listed

#: The default of a field argument, which is left out where a record is a bare value.
WHOLE: Final[Any] = type("Whole", (), {"__repr__": lambda _: "<whole record>"})()

_LABEL_NAMES = ("label", "target", "cls", "class")


class FieldNames:
    """The fields of a dataset, and those of them that `fields=` chose."""

    def __init__(self, storage: Storage, chosen: Iterable[Hashable] | None) -> None:
        if isinstance(chosen, str | bytes) or not isinstance(chosen, Iterable | None):
            raise TypeError(f"fields must be a tuple, such as ({chosen!r},)")
        self._storage = storage
        self._finders: dict[Path, _core.Fields] = {}
        self.chosen: tuple[Hashable, ...] | None = None
        self.chosen_paths: list[Path] | None = None
        if chosen is not None:
            names = tuple(chosen)
            self.chosen_paths = [self.path(name) for name in names]
            self.chosen = names

    @property
    def stored(self) -> tuple[Hashable, ...]:
        return tuple(self._storage.manifest.get("names") or self._storage.schema.children)

    def path(self, field: Any) -> Path:
        schema = self._storage.schema
        if field is WHOLE or (field is None and not schema.has_fields):
            if schema.has_fields and schema.children:
                raise TypeError(f"say which field: {listed(self.stored)}")
            return ()
        if _is_index(field):
            raise TypeError(f"{field!r} is not a field; the fields are {listed(self.stored, 20)}")
        if schema.kind != "dict":
            names = self._storage.manifest.get("names") or ()
            if isinstance(field, str) and field in names:
                return (names.index(field),)
            if isinstance(field, int | np.integer):
                if field < 0 and schema.kind == "mixed":
                    raise KeyError(f"no field {field}: the records differ, so count from 0")
                field = int(field) + (len(schema.children) if field < 0 else 0)
        if field in schema.children:
            # The stored key itself, since 1 and np.int64(1) are equal but not stored alike.
            return (next(key for key in schema.children if key is field or key == field),)
        if schema.kind == "mixed":
            return (field,)
        if self.chosen_paths and type(field) is int and 0 <= field < len(self.chosen_paths):
            return self.chosen_paths[field]
        if not schema.has_fields:
            raise KeyError(f"no field {field!r}: the records are bare {schema.kind} values")
        raise KeyError(f"no field {field!r}; the fields are {listed(self.stored, 20)}")

    def finder(self, path: Path) -> _core.Fields:
        if path not in self._finders:
            self._finders[path] = _core.Fields(path)
        return self._finders[path]

    def sample_schema(self) -> Schema:
        """Of what ds[i] gives before any transform."""
        schema = self._storage.schema
        if self.chosen_paths is None:
            return schema
        children: dict[Hashable, Schema] = dict(enumerate(map(schema.at, self.chosen_paths)))
        return Schema("tuple", schema.count, children=children)

    def sample_keys(self, path: Path) -> list[Path]:
        """Where a stored field is found in a sample."""
        if self.chosen_paths is None:
            return [path]
        return [(i,) for i, chosen in enumerate(self.chosen_paths) if chosen == path]

    def label(self) -> Hashable:
        """The field that holds the targets; WHOLE if there is none."""
        for name in _LABEL_NAMES:
            if name in self.stored:
                return name
        if self.chosen is not None:
            return self.chosen[1] if len(self.chosen) > 1 else WHOLE
        schema = self._storage.schema
        return self.stored[1] if schema.kind == "tuple" and len(schema.children) > 1 else WHOLE


def _is_index(field: object) -> bool:
    """Whether it was meant for a part of an array, as in `ds.read(0, np.s_[1:3])`."""
    return type(field) in (slice, list) or (type(field) is tuple and any(map(_is_index, field)))
