"""Checks that an image file can be read, if possible without decoding it."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dlstore.values.images import MAX_PIXELS

if TYPE_CHECKING:
    from PIL import Image

_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_END = b"\0\0\0\0IEND\xae\x42\x60\x82"
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
_JPEG_SCAN = 0xDA


def check_image(data: bytes, full: bool) -> None:
    """Raises `ValueError` for an image that cannot be read.

    Unless `full`, a JPEG, PNG or WebP file passes on a sound header and its proper ending. All
    other files are decoded, so that an unusual but valid one is never refused.
    """
    if full or not (_is_whole_jpeg(data) or _is_whole_png(data) or _is_whole_webp(data)):
        with undecoded_image(data) as image:
            image.load()


@contextmanager
def undecoded_image(data: bytes) -> Iterator[Image.Image]:
    """Pillow's image, not yet decoded. Its many kinds of error in the block become `ValueError`."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError("not an image" if data else "the image file is empty") from error
    except Exception as error:
        raise ValueError(f"the image cannot be decoded: {error}") from error


def _is_whole_jpeg(data: bytes) -> bool:
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return False
    position, has_frame = 2, False
    while position + 10 < len(data) and data[position] == 0xFF:
        marker = data[position + 1]
        if marker == _JPEG_SCAN:
            return has_frame
        if marker in _JPEG_FRAMES:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, position + 4)
            has_frame = bits == 8 and channels in (1, 3, 4) and 0 < width * height <= MAX_PIXELS
        position += 2 + (data[position + 2] << 8 | data[position + 3])
    return False


def _is_whole_png(data: bytes) -> bool:
    if not (data.startswith(_PNG_START) and data.endswith(_PNG_END)):
        return False
    width, height = struct.unpack_from(">II", data, len(_PNG_START))
    position, end = 8, len(data) - len(_PNG_END)
    while position < end:
        position += 12 + int.from_bytes(data[position : position + 4], "big")
    return position == end and b"IDAT" in data and 0 < width * height <= MAX_PIXELS


def _is_whole_webp(data: bytes) -> bool:
    if data[8:12] != b"WEBP":
        return False
    with undecoded_image(data):  # libwebp checks the length of every chunk.
        return True
