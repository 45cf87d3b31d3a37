"""Makes an entry ready to store: reads or links its files, and checks or re-encodes its images."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dlstore.building.image_check import check_image
from dlstore.building.kinds import kinds_of
from dlstore.building.settings import Settings
from dlstore.sources.base import BadEntry, Entry, LazyFile, LazyRecord, Source
from dlstore.store.kinds import values_at
from dlstore.values.encoding import as_plain
from dlstore.values.images import ImageFile, linked_image, lossless_image, marked_image, stored_mode

_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_LEAVES = frozenset({LazyFile, ImageFile, np.ndarray})


class Item(NamedTuple):
    """An entry on its way to the store."""

    #: Its position in the source.
    position: int
    entry: Entry | BadEntry
    #: What re-encoding did with each of its images.
    outcomes: tuple[str, ...] = ()


class Preparer:
    """Safe to call from many threads."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._settings = settings
        self._image_check, self._reencodes = settings.image_check, settings.reencodes
        self._names = list(settings.names or source.names or ())
        self._kinds = kinds_of(source, settings)

    def __call__(self, item: Item) -> Item:
        entry = item.entry
        if isinstance(entry, BadEntry):
            return item
        try:
            record = entry.record.make() if type(entry.record) is LazyRecord else entry.record
            record = replace_leaves(record, "", lambda _, value: self._load(value, entry.name))
            record, outcomes = self._reencode(record) if self._reencodes else (record, ())
        except RecursionError:
            return Item(item.position, BadEntry(entry.place, "the record is nested too deeply"))
        except (OSError, ValueError) as error:
            return Item(item.position, BadEntry(entry.place, _cause(error, entry.place)))
        return Item(item.position, Entry(record, entry.place, entry.name), outcomes)

    def _load(self, value: Any, name: str | None) -> Any:
        if isinstance(value, ImageFile):
            return marked_image(self._check(value.data), stored_mode(value))
        if not isinstance(value, LazyFile):
            return value if self._reencodes else _encoded(value)
        if value.image_mode is None:
            return value.parse(_read(value.path))
        if not self._settings.link:
            return marked_image(self._check(_read(value.path)), value.image_mode)
        status = os.stat(value.path)
        if self._image_check != "none" or not status.st_size:
            self._check(_read(value.path))
        return linked_image(
            str(value.link or name), status.st_size, status.st_mtime_ns, value.image_mode
        )

    def _check(self, data: bytes) -> bytes:
        if self._image_check != "none" or not data:
            check_image(data, full=self._image_check == "full")
        return data

    def _reencode(self, record: Any) -> tuple[Any, tuple[str, ...]]:
        from dlstore.building.reencoding import AnyImage, Found, Reencoder

        roles = {
            id(image): kind.role
            for path, kind in self._kinds.items()
            for value in values_at(record, path)
            for image in (value if type(value) is list else [value])
        }
        images: list[Found] = []

        def collect(field: str, value: Any) -> Any:
            if isinstance(value, AnyImage):
                images.append(Found(field, value, roles.get(id(value), "")))
            return value

        named = isinstance(record, tuple) and len(record) == len(self._names)
        replace_leaves(
            dict(zip(self._names, record, strict=True)) if named else record, "", collect
        )
        results = Reencoder(self._settings.short_side, self._settings.quality).apply(images)
        new = (_encoded(image) for image, _ in results)
        record = replace_leaves(
            record, "", lambda _, old: next(new) if isinstance(old, AnyImage) else old
        )
        return record, tuple(outcome for _, outcome in results)


def replace_leaves(value: Any, field: str, change: Callable[[str, Any], Any]) -> Any:
    """The value, with `change(field, leaf)` for each leaf that is not a plain number or string."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict:
        if _all_plain(value.values()):
            return value
        return {key: replace_leaves(item, f"{field} {key}", change) for key, item in value.items()}
    if kind is list or kind is tuple:
        if _all_plain(value):
            return value
        return kind([v if type(v) in _PLAIN else replace_leaves(v, field, change) for v in value])
    if kind not in _LEAVES and (plain := as_plain(value)) is not value:
        return replace_leaves(plain, field, change)
    return change(field, value)


def _encoded(value: Any) -> Any:
    """Encodes a PIL image here, in parallel, so that the writer's one thread need not."""
    pillow = sys.modules.get("PIL.Image")
    return lossless_image(value) if pillow and isinstance(value, pillow.Image) else value


def _all_plain(values: Iterable[Any]) -> bool:
    return _PLAIN.issuperset(map(type, values))


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _cause(error: Exception, place: str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename == place else f"{error.filename}: {error.strerror}"
    return str(error)
