"""Turns what the user named into an open source."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dlstore import sources
from dlstore.building.patterns import expand, split_notes
from dlstore.building.settings import Settings, SettingsError, as_settings_error, parse_entries
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.errors import FormatError, SourceError
from dlstore.mixture import NEEDS_OUR_ORDER
from dlstore.remote.urls import Url, is_url
from dlstore.sources import objects, stores, user_code
from dlstore.sources.base import Format, Option, Source
from dlstore.sources.commands import flag
from dlstore.sources.guessing.layouts import LayoutGuess
from dlstore.sources.number_types import TYPES, Dtypes, dtypes_of
from dlstore.store.kinds import by_path, field_of
from dlstore.store.metadata import stated
from dlstore.store.shards import Shard
from dlstore.store.storage import Storage
from dlstore.support.lazy import cached_property
from dlstore.support.text import abridged
from dlstore.views import lineage
from dlstore.wrappers import holds_mix

_ONLY_STORES = "of sources at a URL, build reads only stores; download any other first"
#: Here `--types` says how to read the files, so it is not for a transform's results.
_READ_BY_TYPES = ("csv", "mds")
_ABOUT_FIELDS = ("classes", "class_names", "features", "pandas")


class UnsupportedSource(SourceError, TypeError):
    """A `TypeError`, as it is from a sampler."""


@dataclass(frozen=True)
class Input:
    source: Source
    format: str
    #: What to call it in messages.
    label: str
    #: Empty for a Python object.
    paths: Sequence[Path] = ()
    #: In place of `paths`, where any of the source's stores is remote.
    remote_shards: Sequence[Shard] = ()
    #: The Python object, if it is one.
    given: Any = None
    #: `--types`, where that is for a transform's results.
    result_types: Dtypes = field(default_factory=dict)

    @property
    def is_python(self) -> bool:
        return self.format == "python"

    @cached_property
    def made_from(self) -> dict[str, Any] | None:
        return None if self.source.view is None else lineage.describe(self.source.view)

    def metadata(self, settings: Settings) -> tuple[dict[Any, Any], list[Any]]:
        """That of the output so far, and the keys that a user has stated, now or earlier."""
        own = self.source.metadata
        if settings.has_transform:
            own = {key: value for key, value in own.items() if key not in _ABOUT_FIELDS}
        merged = {**own, **settings.metadata}
        keys = {*settings.metadata, *self.source.stated}
        return merged, list(stated(merged, {"stated": keys}))


def paths_in(given: Any) -> Sequence[Any]:
    """Empty where the source is a Python object."""
    items = given if isinstance(given, list | tuple) else [given]
    return items if all(isinstance(item, str | os.PathLike) for item in items) else ()


def open_input(given: Any, settings: Settings) -> Input:
    options = dict(settings.options)
    if not settings.has_transform or (types := options.pop("types", None)) is None:
        return _open(given, settings)
    input = _open(given, replace(settings, options=options), {"types": types})
    if input.format in _READ_BY_TYPES:
        return input
    return replace(input, result_types=dtypes_of({"types": _parse_option(TYPES, types)}))


def _open(given: Any, settings: Settings, types: Mapping[str, Any] | None = None) -> Input:
    if not (items := paths_in(given)):
        return _open_object(given, type(given).__name__, settings)
    with as_settings_error():
        has_url = any(map(is_url, items))
    if has_url:
        return _open_remote(list(map(os.fspath, items)), settings)
    if len(items) == 1 and isinstance(items[0], str) and user_code.is_reference(items[0]):
        return _open_object(objects.resolve_records(items[0]), items[0], settings)
    return _open_paths(list(map(os.fspath, items)), settings, types or {})


def _open_paths(patterns: Sequence[str], settings: Settings, types: Mapping[str, Any]) -> Input:
    passed_over: Counter[str] = Counter()
    paths = expand(patterns, passed_over, keeps_all=settings.format == "files")
    name = settings.format or ("pairs" if "pair" in settings.options else None)
    if "dtype" in settings.options and all(p.suffix == ".bin" and p.is_file() for p in paths):
        name = name or "raw"  # even beside a Megatron index
    # By position where `names=` renames the source's fields.
    kinds = {field_of(p, None): k for p, k in by_path(settings.kinds, settings.names).items()}
    shared = {"kinds": kinds, "on_error": settings.on_error}

    def open_as(format: Format, paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
        options = {**options, **(types if format.name in _READ_BY_TYPES else {})}
        return format.open(paths, _parse_options(format, options) | shared)

    if name:
        format = sources.formats()[name]
        source = open_as(format, paths, settings.options)
    else:
        format, source = LayoutGuess(paths, settings.options, open_as, settings.link).open()
    source.passed_over.update(passed_over)
    source.notes += split_notes(patterns, paths)
    return Input(source, format.name, abridged(paths, 1), paths)


def _open_remote(items: Sequence[str], settings: Settings) -> Input:
    remote = settings.remote(is_source=True)
    with as_settings_error():
        places = [
            Url.parse(item, remote.storage_options) if is_url(item) else item for item in items
        ]
    if settings.format not in (None, "store") or settings.options:
        url = next(place for place in places if isinstance(place, Url))
        raise SettingsError(f"{url}: {_ONLY_STORES}")
    parts = []
    for place in places:
        try:
            parts.append(ArenaDataset(Storage.open(place, "auto", True, remote=remote)))
        except FormatError as error:
            if isinstance(place, str) or "the set" in str(error):
                raise
            if "not a store" in str(error) and not place.name.endswith(".dls"):
                raise SourceError(f"{place}: {_ONLY_STORES}") from error
            raise SourceError(f"{error}; {_ONLY_STORES}") from error
    ds = ArenaDataset(parts) if len(parts) > 1 else parts[0]
    label = abridged(places, 1)
    return Input(
        stores.open_store(ds, label), "store", label, remote_shards=reader_of(ds).view.shards
    )


def _open_object(records: Any, label: str, settings: Settings) -> Input:
    if holds_mix(records):
        raise UnsupportedSource(f"{label}: {NEEDS_OUR_ORDER}")
    for name in ["format"] if settings.format else settings.options:
        raise SettingsError(f"{flag(name)} is for files, and {label} is a Python object")
    if stores.serves_stored_records(records):
        return Input(stores.open_store(records, label), "python", label, given=records)
    source = objects.open_object(records, label, settings.seed)
    if "classes" in settings.metadata and "class_names" in source.metadata and not settings.classes:
        source.classes = None  # The user's names for a `ClassLabel` count.
    stores.inherit_kinds(source, records)
    if settings.has_transform:
        stores.inherit_origin(source, records)
    return Input(source, "python", label, given=records)


def _parse_options(format: Format, given: Mapping[str, Any]) -> dict[str, Any]:
    known = {option.name: option for option in format.options}
    for name in given.keys() - known.keys():
        raise SettingsError(
            f"{flag(name)} does not apply to this source, which is {format.name}; "
            f"it is for --format {' or '.join(sources.takers(name))}"
        )
    return {name: _parse_option(known[name], value) for name, value in given.items()}


def _parse_option(option: Option, value: Any) -> Any:
    def parse(item: Any) -> Any:
        try:
            return option.parse(item) if isinstance(item, str) else item
        except (ValueError, LookupError, TypeError) as error:
            raise SettingsError(f"{flag(option.name)} cannot be {item!r}: {error}") from error

    if option.is_switch and not isinstance(value, bool):
        raise SettingsError(f"{option.name} takes True or False, not {value!r}")
    if option.entry_form:
        entries = parse_entries(option.name, option.entry_form, value)
        return {key: parse(item) for key, item in entries.items()}
    if option.many:
        return [parse(item) for item in (value if isinstance(value, list | tuple) else [value])]
    return parse(value)
