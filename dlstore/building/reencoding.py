"""`--short-side` and `--quality`: makes pictures smaller JPEGs, and leaves masks alone."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from io import FileIO
from typing import Any, NamedTuple

from PIL import Image

from dlstore.building.image_check import undecoded_image
from dlstore.sources.images.names import may_be_mask_name
from dlstore.values.images import RELABEL, ImageFile, marked_image, stored_mode
from dlstore.values.pillow import is_deep, orientation_kept

DEFAULT_QUALITY = 90

REENCODED = "re-encoded"
SMALL = "left as they were, being small already"
MASK = "left as they were, being masks or else harmed by JPEG (palette, alpha, 16 bits)"
BESIDE_MASK = "kept at their size, to stay aligned with a mask in the same record"

_JPEG = ("JPEG", "MPO")

AnyImage = ImageFile | Image.Image


class Found(NamedTuple):
    """An image in a record."""

    field: str
    image: AnyImage
    #: "mask" or "image", if its field has a kind.
    role: str


class Reencoder(NamedTuple):
    short_side: int | None
    quality: int | None

    def apply(self, images: Sequence[Found]) -> list[tuple[AnyImage, str]]:
        """Takes all images of a record, and gives each one's replacement and outcome."""
        masks = [_is_mask(*found, first=not number) for number, found in enumerate(images)]
        return [
            (image, MASK) if is_mask else self._reencode(image, beside_mask=any(masks))
            for (_, image, _), is_mask in zip(images, masks, strict=True)
        ]

    def _reencode(self, image: AnyImage, beside_mask: bool) -> tuple[AnyImage, str]:
        with _opened(image) as picture:
            size = self._scaled(picture.size)
            outcome = REENCODED
            if size != picture.size and beside_mask:
                size, outcome = picture.size, BESIDE_MASK
                if not self.quality:
                    return image, outcome
            elif size == picture.size and self.short_side:
                return image, SMALL
            picture.load()
            options = {"quality": self.quality or DEFAULT_QUALITY, **orientation_kept(picture)}
            if picture.mode not in ("RGB", "L") and _mode_of(image):
                picture = picture.convert(_mode_of(image))
            if size != picture.size:
                picture = picture.resize(size, Image.Resampling.BICUBIC)
            encoded = _as_jpeg(picture, options)
        return marked_image(encoded, _mode_of(image)), outcome

    def _scaled(self, size: tuple[int, int]) -> tuple[int, int]:
        """As torchvision's Resize, but never larger."""
        width, height = size
        if not self.short_side or min(size) <= self.short_side:
            return size
        return width * self.short_side // min(size), height * self.short_side // min(size)


def _as_jpeg(picture: Image.Image, options: dict[str, Any]) -> bytes:
    # Pillow releases the GIL while it encodes to a descriptor, but not to a BytesIO.
    with _scratch_file() as file:
        picture.save(file, "JPEG", **options)
        file.seek(0)
        return file.readall()


def _scratch_file() -> FileIO:
    if not hasattr(os, "memfd_create"):  # as in conda's builds of Python
        return tempfile.TemporaryFile(buffering=0)
    return FileIO(os.memfd_create("jpeg"), "w+")


def _is_mask(field: str, image: AnyImage, role: str, first: bool) -> bool:
    """True if in doubt: a picture left large only costs space, but a blurred mask is wrong data."""
    if role == "mask":
        return True
    with _opened(image) as picture:
        if is_deep(picture.mode):
            return True
        if _mode_of(image):  # It is only ever read as a picture, unless its values are classes.
            return picture.mode in ("P", "1") or _mode_of(image).startswith(RELABEL)
        if role == "image":
            return picture.mode not in ("RGB", "L") and picture.format not in _JPEG
        if may_be_mask_name(field, picture.format in _JPEG):
            return True
        return picture.format not in _JPEG and not (picture.mode == "RGB" and first)


def _opened(image: AnyImage) -> AbstractContextManager[Image.Image]:
    return undecoded_image(image.data) if isinstance(image, ImageFile) else nullcontext(image)


def _mode_of(image: AnyImage) -> str:
    return stored_mode(image) if isinstance(image, ImageFile) else ""
