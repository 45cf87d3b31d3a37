"""Every record's shape, from the headers of arrays and image files."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.store.schema import Path
from dlstore.values.indices import Indices, as_indices, chunks
from dlstore.values.pillow import ORIENTATION_TAG, decoding_errors
from dlstore.views.base import View
from dlstore.views.fields import name_of

_RECORDS_AT_ONCE = 1024
_PAGE = 4096
_TIFF_HEIGHT, _TIFF_WIDTH = 257, 256
_TRANSPOSING = (5, 6, 7, 8)


class _NoShapeError(ValueError):
    """The record has no value in the field."""


def shapes(view: View, path: Path, upright: bool = False, skips: bool = False) -> Indices:
    """N x axes. With `skips`, a record that is damaged or has no value gets a row of -1."""
    schema = view.schema.at(path)
    subject = f"field {name_of(view, path)!r}" if path else "the value"
    if schema.kind not in ("array", "image", "bytes", "mixed", "none"):
        hint = "; lengths() measures lists and text" if schema.kind in ("list", "str") else ""
        raise TypeError(f"{subject} is {schema.kind}, not an array or an image{hint}")
    if schema.stacks(view.schema.count):
        return np.tile(np.array(schema.shape, np.int64), (len(view), 1))

    core, field = view.narrowed([path]).core, _core.Fields(path)
    found, first = None, 0
    for chunk in map(as_indices, chunks(range(len(view)), _RECORDS_AT_ONCE)):
        rows = core.shapes(chunk, field, upright)
        for at in np.flatnonzero(rows[:, 0] < 0):
            try:
                shape = _shape_of(core, int(chunk[at]), field, upright, subject)
                rows[at, : 1 + len(shape)] = len(shape), *shape
            except (CorruptError, _NoShapeError):
                if not skips:
                    raise
        is_known = rows[:, 0] >= 0
        if not len(known := chunk[is_known]):
            continue
        axes = rows[is_known, 0]
        if found is None:
            found, first = np.full((len(view), axes[0]), -1, np.int64), known[0]
        if len(odd := np.flatnonzero(axes != found.shape[1])):
            raise ValueError(
                f"{subject} has {found.shape[1]} axes in record {first} and {axes[odd[0]]} in "
                f"record {known[odd[0]]}, so its shapes make no array; an image file has 2"
            )
        found[known] = rows[is_known, 1 : 1 + found.shape[1]]
    if found is None:
        return np.full((len(view), 2 if schema.shape is None else len(schema.shape)), -1, np.int64)
    return found


def _shape_of(
    core: _core.View, index: int, field: _core.Fields, upright: bool, subject: str
) -> tuple[int, ...]:
    """Of a record that C has left: a file in another format, or something wrong."""
    try:
        file = _StoredFile(core, index, field)
    except KeyError:
        ((value,),) = core.values(core.indices([index]), field, None, False)
        if isinstance(value, np.ndarray):
            return tuple(value.shape)
        if value is None:
            raise _NoShapeError(f"{core.describe(index)}{subject} has no value") from None
        kind = type(value).__name__
        raise TypeError(
            f"{core.describe(index)}{subject} is {kind}, not an array or an image"
        ) from None
    try:
        with decoding_errors():
            size = _size_by_pillow(io.BufferedReader(file, _PAGE), upright)
    except CorruptError as error:
        named = CorruptError(f"{core.describe(index)}{error}")
        named.index = index
        raise file.failure or named from None
    if file.failure:
        raise file.failure
    return size


def _size_by_pillow(file: io.BufferedReader[Any], upright: bool) -> tuple[int, int]:
    from PIL import Image, TiffImagePlugin

    image = Image.open(file)
    height, width = image.height, image.width
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # Pillow always turns a TIFF as it decodes, but only its newer versions say so beforehand.
        height, width, upright = image.tag_v2[_TIFF_HEIGHT], image.tag_v2[_TIFF_WIDTH], True
    elif upright and image.format == "PNG":
        image.load()  # it finds the chunks after the pixels only so
    if upright and image.getexif().get(ORIENTATION_TAG) in _TRANSPOSING:
        return width, height
    return height, width


class _StoredFile(io.RawIOBase):
    """A field's bytes, read as Pillow asks for them."""

    def __init__(self, core: _core.View, index: int, field: _core.Fields) -> None:
        self._core, self._index, self._field, self._at = core, index, field, 0
        _, self._size = core.read_part(index, field, 0, 0)
        #: Pillow hides some failures to read, and rewords others.
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, out: Any, /) -> int:
        part = self._take(len(out))
        out[: len(part)] = part
        return len(part)

    def _take(self, size: int) -> bytes:
        try:
            part, _ = self._core.read_part(self._index, self._field, self._at, size)
        except (CorruptError, OSError) as error:
            self.failure = error
            raise
        self._at += len(part)
        return part
