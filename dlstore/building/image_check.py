"""Checks that an image file loads, through ops and through Pillow, and notes what may surprise."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.sources.base import Doubt
from dlstore.values.images import MAX_PIXELS, RELABEL
from dlstore.values.pillow import is_deep, orientation_of

if TYPE_CHECKING:
    from PIL import Image

TURNED = "with an EXIF orientation, which is ignored unless the ops begin with ExifTranspose()"
DEEP = (
    "with more than 8 bits, which are read as {mode} with 8; "
    "ArenaDataset(..., decode={{FIELD: {own!r}}}) keeps their values"
)
DEEP_COLOUR = Doubt(
    "with 16-bit colour, which are read with 8 bits; decode=False gives their files"
)
PAGES = Doubt(
    "with several pages or frames, of which the first is read; decode=False gives their files"
)
DAMAGED = Doubt("that are damaged, and are read as far as Pillow can")
CUT = Doubt("that are cut short, and load only while PIL.ImageFile.LOAD_TRUNCATED_IMAGES is set")
RESIZED = Doubt("whose size is not the one in their annotations")

_BITS_TAG = 258


class _File(io.BytesIO):
    has_run_out = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.has_run_out |= size != 0 and not data
        return data


def check_image(
    data: bytes, full: bool, mode: str = "", size: tuple[int, int] | None = None
) -> list[str]:
    """What to tell of it. Raises `ValueError` if it cannot be read in `mode`.

    Unless `full`, Pillow reads only the header of a file that the decoders in C find sound.
    `size` is the width and height that it should have.
    """
    from PIL import ImageFile

    with undecoded_image(data) as image:
        found = _header_remarks(image, data, mode) + [RESIZED] * (size not in (None, image.size))
    try:
        is_sound = _core.is_sound_image(data, full)
    except CorruptError as error:
        raise ValueError(str(error)) from None
    if is_sound and not full:
        return found
    with undecoded_image(file := _File(data)) as image:
        image.load()
        if not mode.startswith(RELABEL):
            image.crop((0, 0, 1, 1)).convert(mode or image.mode)
    if not is_sound and file.has_run_out and ImageFile.LOAD_TRUNCATED_IMAGES:
        return [*found, CUT]
    return found + [DAMAGED] * (is_sound is False)


def _header_remarks(image: Image.Image, data: bytes, mode: str) -> list[str]:
    found: list[str] = []
    # Pillow always turns a TIFF, and would decode a PNG to look for a tag after its pixels.
    if image.format != "TIFF" and "exif" in image.info and orientation_of(image) != 1:
        found.append(TURNED)
    if not is_deep(image.mode):
        bits = (
            data[24:25] if image.format == "PNG" else vars(image).get("tag_v2", {}).get(_BITS_TAG)
        )
        found += [DEEP_COLOUR] * (max(bits or [0]) > 8)
    elif mode and not is_deep(mode) and not mode.startswith(RELABEL):
        own = "I;16" if ";16" in image.mode else image.mode
        found.append(Doubt(DEEP.format(mode=mode, own=own)))
    # A photograph's further frames are previews, and a GIF is an animation as a rule.
    return found + [PAGES] * (image.format == "TIFF" and getattr(image, "is_animated", False))


@contextmanager
def undecoded_image(data: bytes | io.BytesIO) -> Iterator[Image.Image]:
    """Pillow's image, not yet decoded. Its many kinds of error in the block become `ValueError`."""
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data) if isinstance(data, bytes) else data)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError as error:
        raise ValueError(f"the image has more than {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError("not an image" if data else "the image file is empty") from error
    except Exception as error:
        raise ValueError(f"the image cannot be decoded: {error}") from error
