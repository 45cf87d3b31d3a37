"""Readers made of other readers. Their samples are those of the parts, decoded as there."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dlstore.errors import CorruptError, FormatError
from dlstore.store.metadata import warn_if_different
from dlstore.store.schema import Path, Schema
from dlstore.views.concatenation import Concatenation
from dlstore.views.decoding import Decode, Modes
from dlstore.views.fields import mover, name_of
from dlstore.views.join import Join, Origins
from dlstore.views.kinds import Declared, agreed
from dlstore.views.reader import Reader


def projected(reader: Reader) -> Reader:
    """The same samples without `fields=`, so that they can be combined with others."""
    if (paths := reader.names.chosen_paths) is None:
        return reader
    chosen = (name_of(reader.view, path) for path in paths)
    names = [name if type(name) is str else at for at, name in enumerate(chosen)]
    return _joined([reader], {at: (0, path) for at, path in enumerate(paths)}, names)


def concatenated(parts: Sequence[Reader], decode: Decode | None = None) -> Reader:
    parts = [projected(part) for part in parts]
    view = Concatenation([part.view for part in parts]) if len(parts) > 1 else parts[0].view
    if decode is None:
        modes = parts[0].decoding.modes
        if any(part.decoding.modes != modes for part in parts):
            raise ValueError("the datasets differ in decode=, so their images would too")
        decode = _decode(parts, modes)
    given = agreed([part.declared for part in parts])
    if given:  # one part's own kind must not hide what another's store says
        agreed([{p: kind for p, kind in part.kinds().items() if p in given} for part in parts])
    return Reader(view, None, decode, given)


def check_labels_agree(parts: Sequence[Reader], classes: Sequence[list[Any] | None]) -> None:
    """A part that names no classes or fields takes those of the others."""
    names = [projected(part).view.manifest.get("names") for part in parts]
    for what, found, differ in (
        ("class lists", [each and repr(each) for each in classes], operator.ne),
        ("field names", [each and tuple(each) for each in names], _names_differ),
    ):
        distinct = {each: number for number, each in enumerate(found) if each}
        for a, b in itertools.combinations(distinct, 2):
            if differ(a, b):
                raise FormatError(
                    f"datasets {distinct[a]} and {distinct[b]} of the list have different {what}, "
                    "so they cannot be one dataset"
                )


def compare_metadata(parts: Sequence[Reader]) -> None:
    with suppress(CorruptError):  # It is for `ds.metadata` to say so.
        stated = (part.view.stated_metadata for part in parts)
        warn_if_different((f"dataset {n} of the list", each) for n, each in enumerate(stated))


def _names_differ(a: Any, b: Any) -> bool:
    """A field without a name has its position there."""
    return len(a) != len(b) or any(type(x) is type(y) and x != y for x, y in zip(a, b, strict=True))


def stacked(parts: Sequence[Reader] | Mapping[Hashable, Reader]) -> Reader:
    """Each sample is a tuple or a dict of the parts' samples."""
    by_key = parts if isinstance(parts, Mapping) else dict(enumerate(parts))
    origins = {key: (number, ()) for number, key in enumerate(by_key)}
    names = None if by_key is parts else list(by_key)
    return _joined([projected(part) for part in by_key.values()], origins, names)


def with_columns(base: Reader, columns: Sequence[tuple[str | None, Reader]]) -> Reader:
    """Each column has a name, or else gives its own fields. One whose name exists replaces that."""
    base = base if base.view.schema.has_fields else projected(base)
    schema = base.view.schema
    keys = list(schema.children) if schema.has_fields else [0]
    names: list[Hashable] = list(base.names.stored) if schema.has_fields else [0]
    origins: list[tuple[int, Path]] = [(0, (key,) if schema.has_fields else ()) for key in keys]
    parts, added = [base], []
    places = {name: at for at, name in reversed(list(enumerate(names)))}
    for name, column in columns:
        parts.append(column := projected(column))
        fields = [(name, ())] if name is not None else _named_fields(column, schema)
        for field, path in fields:
            if type(field) is int and schema.kind != "dict":
                field = len(names)
            if places.setdefault(field, len(names)) == len(names):
                names.append(field)
                origins.append((0, ()))
            origins[places[field]] = len(parts) - 1, path
            added.append(field)
    is_dict = schema.kind == "dict"
    by_key = dict(zip(names if is_dict else range(len(names)), origins, strict=True))
    joined = _joined(parts, by_key, None if is_dict else names)
    if base.names.chosen_paths is None:
        return joined
    chosen = [name_of(base.view, path) for path in base.names.chosen_paths]
    present = set(chosen)
    chosen += [name for name in dict.fromkeys(added) if name not in present]
    return Reader(joined.view, chosen, joined.decode, joined.declared)


def without_columns(base: Reader, fields: Sequence[Hashable]) -> Reader:
    base = projected(base)
    schema, removed = base.view.schema, {base.names.path(field) for field in fields}
    if not schema.has_fields or any(len(path) != 1 for path in removed):
        raise ValueError("remove_columns takes whole fields, of records that are dicts or tuples")
    pairs = zip(base.names.stored, schema.children, strict=False)
    kept = {key: name for name, key in pairs if (key,) not in removed}
    if not kept:
        raise ValueError("remove_columns would leave no field")
    if schema.kind == "dict":
        return _joined([base], {key: (0, (key,)) for key in kept}, None)
    names = [name if type(name) is str else at for at, name in enumerate(kept.values())]
    return _joined([base], {at: (0, (key,)) for at, key in enumerate(kept)}, names)


def _named_fields(column: Reader, base: Schema) -> list[tuple[Hashable, Path]]:
    names, schema = column.names.stored, column.view.schema
    has_names = schema.kind == "dict" or all(type(name) is str for name in names)
    if schema.count and schema.kind == "mixed":
        raise TypeError(
            "that dataset's records differ in type or have over 65,536 fields, so give them a "
            "name: with_columns(name=...)"
        )
    if schema.count and (not schema.has_fields or (base.kind == "dict" and not has_names)):
        raise TypeError(
            "that dataset's fields have no names, so give it one: with_columns(name=...)"
        )
    return [(name, (key,)) for name, key in zip(names, schema.children, strict=False)]


def _joined(parts: Sequence[Reader], origins: Origins, names: Sequence[Hashable] | None) -> Reader:
    modes, kinds = Modes(), Declared()
    fields: list[list[tuple[Hashable, Path]]] = [[] for _ in parts]
    for key, (number, path) in origins.items():
        fields[number].append((key, path))
    for part, moved in zip(parts, map(mover, fields), strict=True):
        for path, mode in part.decoding.modes.items():
            modes.update(dict.fromkeys(moved(path), mode))
        for path, kind in part.declared.items():
            kinds.update(dict.fromkeys(moved(path), kind))
    view = Join([part.view for part in parts], origins, names)
    return Reader(view, None, _decode(parts, modes), kinds)


def _decode(parts: Sequence[Reader], modes: Modes) -> Decode:
    pictured = [part for part in parts if _has_images(part.view.schema)] or parts[:1]
    as_bytes = {part.decode is False for part in pictured}
    if len(as_bytes) > 1 or (modes and True in as_bytes):
        raise ValueError("the datasets differ in decode=: one gives images, and another bytes")
    return modes or as_bytes == {False}


def _has_images(schema: Schema) -> bool:
    return any(leaf.kind == "image" for _, leaf in schema.leaves())
