"""Makes an entry ready to store: reads or links its files, and checks or re-encodes its images."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dlstore.building.image_check import check_image, undecoded_image
from dlstore.building.kinds import kinds_of
from dlstore.building.settings import Settings
from dlstore.sources.base import BadEntry, Doubt, Entry, LazyFile, LazyRecord, Source
from dlstore.sources.images.content import image_header
from dlstore.sources.images.tiff import is_beyond_pillow, parse_tiff
from dlstore.store.kinds import values_at
from dlstore.support.text import describe_error
from dlstore.values.encoding import as_plain
from dlstore.values.images import (
    UPRIGHT,
    ImageFile,
    is_pil,
    linked_image,
    marked_image,
    stored_mode,
)
from dlstore.values.nested import PLAIN
from dlstore.values.pillow import lossless_image, orientation_of, original_file

DECODED = "stored as PNG, at several times the size of the JPEG files that they were made from"
MADE_UPRIGHT = "turned upright, as Hugging Face's datasets does, and so stored as PNG"
ARRAY = "stored as arrays with the bands last, being TIFF files that Pillow has no mode for"
ARRAY_NOT_RESIZED = Doubt(f"{ARRAY}, and so not resized")

_LEAVES = frozenset({LazyFile, ImageFile, np.ndarray})


class Item(NamedTuple):
    """An entry on its way to the store."""

    #: Its position in the source.
    position: int
    entry: Entry | BadEntry
    #: What there is to tell of its images.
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
        outcomes: list[str] = []
        try:
            record = entry.record.make() if type(entry.record) is LazyRecord else entry.record
            record = replace_leaves(record, "", lambda _, v: self._load(v, entry.name, outcomes))
            record = self._reencode(record, outcomes) if self._reencodes else record
        except RecursionError:
            return Item(item.position, BadEntry(entry.place, "the record is nested too deeply"))
        except (OSError, ValueError) as error:
            return Item(item.position, BadEntry(entry.place, _cause(error, entry.place)))
        return Item(item.position, Entry(record, entry.place, entry.name), tuple(outcomes))

    def _load(self, value: Any, name: str | None, outcomes: list[str]) -> Any:
        if is_pil(value):
            if not (file := original_file(value)):
                outcomes += [DECODED] * ("jfif" in value.info and not self._reencodes)
                return value if self._reencodes else lossless_image(value)
            value = file
        if isinstance(value, ImageFile):
            return self._image(value.data, stored_mode(value), None, outcomes)
        if not isinstance(value, LazyFile):
            return value
        if value.image_mode is None:
            parsed = value.parse(_read(value.path))
            is_image = isinstance(parsed, ImageFile)
            return self._image(parsed.data, "", value.size, outcomes) if is_image else parsed
        if not self._settings.link:
            return self._image(_read(value.path), value.image_mode, value.size, outcomes)
        status = os.stat(value.path)
        if self._image_check != "none" or not status.st_size or is_beyond_pillow(value.path):
            if is_beyond_pillow(data := _read(value.path)):
                parse_tiff(data)  # A damaged one has another cause.
                raise ValueError("this TIFF is stored as an array, so leave out --link")
            self._image(data, value.image_mode, value.size, outcomes)
        return linked_image(
            str(value.link or name), status.st_size, status.st_mtime_ns, value.image_mode
        )

    def _image(
        self, data: bytes, mode: str, size: tuple[int, int] | None, outcomes: list[str]
    ) -> Any:
        if is_beyond_pillow(data):
            outcomes.append(ARRAY_NOT_RESIZED if self._settings.short_side else ARRAY)
            return parse_tiff(data)
        if mode.startswith(UPRIGHT) and (turned := _turned(data, mode := mode[1:])):
            outcomes.append(MADE_UPRIGHT)
            return turned
        if self._image_check != "none" or not data:
            outcomes += check_image(data, self._image_check == "full", mode, size)
        return marked_image(data, mode)

    def _reencode(self, record: Any, outcomes: list[str]) -> Any:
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
        outcomes += (outcome for _, outcome in results)
        new = (x if isinstance(x, ImageFile) else lossless_image(x) for x, _ in results)
        return replace_leaves(
            record, "", lambda _, old: next(new) if isinstance(old, AnyImage) else old
        )


def replace_leaves(value: Any, field: str, change: Callable[[str, Any], Any]) -> Any:
    """The value, with `change(field, leaf)` for each leaf that is not a plain number or string."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is dict:
        if _all_plain(value.values()):
            return value
        return {key: replace_leaves(item, f"{field} {key}", change) for key, item in value.items()}
    if kind is list or kind is tuple:
        if _all_plain(value):
            return value
        return kind([v if type(v) in PLAIN else replace_leaves(v, field, change) for v in value])
    if kind not in _LEAVES and (plain := as_plain(value)) is not value:
        return replace_leaves(plain, field, change)
    return change(field, value)


def _turned(data: bytes, mode: str) -> ImageFile | None:
    """The image, if its EXIF orientation turns it."""
    from PIL import ImageOps

    with image_header(data) as header:
        if not header or header.format == "TIFF" or not header.info.keys() & {"exif", "xmp"}:
            return None
        if orientation_of(header) == 1:
            return None
    with undecoded_image(data) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return marked_image(lossless_image(image).data, mode)


def _all_plain(values: Iterable[Any]) -> bool:
    return PLAIN.issuperset(map(type, values))


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _cause(error: Exception, place: str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename == place else describe_error(error)
    return str(error)


def unstorable(position: int, entry: Entry | BadEntry, error: Exception) -> Item:
    return Item(position, BadEntry(entry.place, f"the record cannot be stored: {error}"))
