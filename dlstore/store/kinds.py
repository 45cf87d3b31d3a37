"""The kinds that a store carries, and the check of its records against them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dlstore.store.schema import Path, Schema
from dlstore.support.modules import imported
from dlstore.support.text import listed
from dlstore.values.encoding import as_plain
from dlstore.values.images import ImageFile
from dlstore.values.kinds import Kind

Names = Sequence[str] | None

#: Some dicts may lack a field, but one that is in none of this many is taken for a misspelling.
RECORDS_SEARCHED = 1000


def path_of(field: Any, names: Names) -> Path:
    """Where a field is, in records whose positions have these names."""
    if field is None or field == ():
        return ()
    first, *rest = field if type(field) is tuple else (field,)
    if names and first in names:
        first = names.index(first)
    elif names and type(first) is int and -len(names) <= first < 0:
        first += len(names)
    return (first, *rest)


def field_of(path: Path, names: Names) -> Hashable:
    if names and path and type(first := path[0]) is int and 0 <= first < len(names):
        path = (names[first], *path[1:])
    return path[0] if len(path) == 1 else path or None


def by_path(kinds: Mapping[Hashable, Kind], names: Names) -> dict[Path, Kind]:
    return {path_of(field, names): kind for field, kind in kinds.items()}


def for_manifest(kinds: Mapping[Path, Kind], names: Names) -> list[tuple[Hashable, str]]:
    return [(field_of(path, names), str(kind)) for path, kind in kinds.items()]


def values_at(record: Any, path: Path) -> Iterator[Any]:
    """The value of a field, if the record has it; through a list of dicts, a list of them."""
    step: Any = path[0] if path else None
    if not path:
        yield record
    elif type(record) is dict and step in record:
        yield from values_at(record[step], path[1:])
    elif type(record) is dict and path in record:  # a key that is a tuple
        yield record[path]
    elif type(record) is tuple and step in range(-len(record), len(record)):
        yield from values_at(record[step], path[1:])
    elif type(record) is list and type(step) is str:
        found = [value for item in record for value in values_at(item, path)]
        if found:
            yield found
    elif (plain := as_plain(record)) is not record:
        yield from values_at(plain, path)


def misfit(kind: Kind, schema: Schema, is_exact: bool = False) -> str:
    """Why not, or nothing. Unless `is_exact`, the schema may be of empty arrays, of any shape."""
    if schema.kind in ("image", "bytes"):
        is_plain = kind.has_pixels and str(kind.layout or "HW") in ("HW", "HWC")
        return "" if is_plain else "it holds files, which can be an 'image' or a 'mask'"
    if schema.kind not in ("array", "list", "mixed"):
        return f"it holds {schema.kind}"
    if (shape := schema.shape) is None:
        return ""
    if kind.role == "boxes":
        fits = shape[1:] in ((4,), (None,)) or shape == (4,)
    elif kind.role == "keypoints":
        fits = len(shape) in (2, 3) and shape[-1] in (2, 3, None)
    elif kind.layout:
        fits = len(shape) == len(str(kind.layout))
    else:
        fits = len(shape) > 0 if kind.role == "labels" else len(shape) in (2, 3)
    if fits or (0 in shape and not is_exact):
        return ""
    sides = " x ".join("?" if side is None else str(side) for side in shape)
    return f"its arrays are {sides or 'without axes'}"


def _schema_of(value: Any) -> Schema:
    torch, pillow = imported("torch"), imported("PIL.Image")
    if isinstance(value, np.ndarray) or (torch and isinstance(value, torch.Tensor)):
        return Schema("array", 1, shape=tuple(value.shape))
    if isinstance(value, ImageFile) or (pillow and isinstance(value, pillow.Image)):
        return Schema("image", 1)
    return Schema(type(value).__name__, 1)


class KindCheck:
    """Follows the records that are written. Its faults are `ValueError`s."""

    def __init__(self, kinds: Mapping[Path, Kind], names: Names, required: Sequence[Path]) -> None:
        """`required` are the fields that some record must have."""
        self._kinds, self._names = kinds, names
        self._unseen = dict.fromkeys(required)
        self._fields: dict[Hashable, None] = dict.fromkeys(names or ())
        self._count = 0
        self._most = RECORDS_SEARCHED
        for path in required if names else ():
            if not path or path[0] not in range(len(self._fields)):
                raise self._absent(path)

    def check_record(self, record: Any) -> None:
        record = as_plain(record)
        if self._unseen:
            self._search(record)
        for path, kind in self._kinds.items():
            for value in values_at(record, path):
                if not path and type(value) in (dict, tuple):
                    raise self._absent(path)
                if value is not None and (why := misfit(kind, _schema_of(value))):
                    raise ValueError(f"kinds: {self._subject(path)} cannot be '{kind}', as {why}")

    def check_fields(self, is_last: bool = False) -> None:
        """Raises once it is plain that a kind names no field."""
        if self._unseen and self._count >= (1 if is_last else self._most):
            raise self._absent(next(iter(self._unseen)))

    def _search(self, record: Any) -> None:
        self._count += 1
        has_fields = type(record) in (dict, tuple)
        if has_fields and not self._names and len(self._fields) < 100:
            self._fields |= dict.fromkeys(record if type(record) is dict else range(len(record)))
        places = range(len(self._names)) if self._names else self._fields
        for path in list(self._unseen):
            if list(values_at(record, path)) and (path or not has_fields):
                del self._unseen[path]
            elif not path or (type(record) is not dict and path[0] not in places):
                self._most = 0  # Only dicts have optional fields.

    def _subject(self, path: Path) -> str:
        return f"field {field_of(path, self._names)!r}" if path else "the record"

    def _absent(self, path: Path) -> ValueError:
        fields = f"the fields are {listed(self._fields, 20)}"
        if not path:
            return ValueError(f"kinds: say which field is '{self._kinds[path]}'; {fields}")
        where = f" in the first {self._count:,} records" if self._count >= RECORDS_SEARCHED else ""
        found = fields if self._fields else "the records are bare values, so give just the kind"
        return ValueError(f"kinds: no {self._subject(path)}{where}; {found}")
