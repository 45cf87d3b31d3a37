"""Draws the contact sheet of `show --png`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from dlstore.values.images import ImageFile, stored_mode
from dlstore.values.pillow import open_image

MOST_RECORDS = 1000

_MOST_PICTURES = 4
_SIDE = 168
_GAP = 12
_CAPTION_HEIGHT = 22
_PAPER, _FRAME, _INK = "#ffffff", "#ececec", "#202020"


class Cell(NamedTuple):
    """A record's pictures, side by side above a caption."""

    pictures: Sequence[Image.Image]
    caption: str


def pictures_in(record: Any) -> Iterator[Image.Image]:
    """Thumbnails of a record's first images, and of arrays that are shaped like images."""
    return map(_thumbnail, itertools.islice(_find(record), _MOST_PICTURES))


def _find(value: Any) -> Iterator[Image.Image]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find(item)
    elif isinstance(value, ImageFile):
        image = open_image(value.data, stored_mode(value))
        is_grey = len(image.getbands()) == 1 and image.mode != "P"
        yield _from_array(np.asarray(image)) if is_grey else image
    elif isinstance(value, np.ndarray) and (pixels := _as_pixels(value)) is not None:
        yield _from_array(pixels)


def _as_pixels(array: NDArray[Any]) -> NDArray[Any] | None:
    """As HW or HWC. Of a volume, or of many channels, the middle plane."""
    holds_reals = array.dtype.kind not in "cSUmM" and array.dtype.type is not np.void
    if array.ndim not in (2, 3) or not array.size or not holds_reals:
        return None
    if array.ndim == 3 and array.shape[2] not in (3, 4):
        axis = 2 if array.shape[2] < min(array.shape[:2]) else 0
        if array.shape[axis] == 3:
            array = np.moveaxis(array, axis, 2)
        else:
            array = array.take(array.shape[axis] // 2, axis)
    return array if min(array.shape[:2]) > 4 else None


def _from_array(pixels: NDArray[Any]) -> Image.Image:
    """Stretches all but ordinary 8-bit pictures to full contrast, so that a mask's classes show."""
    step = max(1, max(pixels.shape) // (8 * _SIDE))
    pixels = pixels[::step, ::step]
    if pixels.dtype != np.uint8 or (pixels.ndim == 2 and pixels.max() < 32):
        values = pixels.astype(np.float64)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        pixels = np.nan_to_num((values - low) * 255 / (high - low or 1)).clip(0, 255).round()
    return Image.fromarray(np.ascontiguousarray(pixels, np.uint8))


def _thumbnail(image: Image.Image) -> Image.Image:
    scale = _SIDE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    resample = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    return image.convert("RGBA").resize(size, resample)


def draw(cells: Sequence[Cell]) -> Image.Image:
    across = max(len(cell.pictures) for cell in cells)
    width, height = across * (_SIDE + 2) - 2, _SIDE + _CAPTION_HEIGHT
    columns = min(len(cells), math.ceil(math.sqrt(1.5 * len(cells) / across)))
    rows = math.ceil(len(cells) / columns)
    sheet = Image.new(
        "RGB", (columns * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP), _PAPER
    )
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(13)
    for number, (pictures, caption) in enumerate(cells):
        row, column = divmod(number, columns)
        left, top = _GAP + column * (width + _GAP), _GAP + row * (height + _GAP)
        for place, picture in enumerate(pictures):
            x = left + place * (_SIDE + 2)
            pen.rectangle((x, top, x + _SIDE - 1, top + _SIDE - 1), _FRAME)
            corner = x + (_SIDE - picture.width) // 2, top + (_SIDE - picture.height) // 2
            sheet.paste(picture, corner, picture)
        while pen.textlength(caption, font) > width:
            caption = caption[:200][:-4] + "..."
        pen.text((left, top + _SIDE + 4), caption, _INK, font)
    return sheet
