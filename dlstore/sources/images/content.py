"""Decides which files are images, for every source.

A file is one if its content says so. One that is named as an image is taken for one unread, so that
the build's check refuses it if it is something else.
"""

from __future__ import annotations

import io
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL import Image

#: Those that torchvision's `ImageFolder` reads.
_TORCHVISION_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
#: Files that lie beside images by the million, and are not opened only to be passed over.
_SIDECAR_SUFFIXES = (".txt", ".json", ".xml", ".caption", ".cls", ".npy", ".npz", ".md")

_HEAD = 256
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]|\x89PNG\r\n\x1a\n|GIF8[79]a|RIFF....WEBP"
    rb"|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0|P[56]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s+\d+\s"
    rb"|\0\0\0.ftyp(....){0,8}avi[fs]|\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51\0"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])",
    re.DOTALL,
)
# Camera RAW files and microscope slides begin as TIFF does, and Pillow finds at most a preview.
_NOT_TIFF = re.compile(
    r"\.(dng|nef|nrw|cr2|arw|sr[2fw]|pef|3fr|erf|iiq|raw|svs|ndpi|scn|bif|qptiff|lsm|ovr)$"
)
# What an editor leaves of a.jpg.
_BACKUP = re.compile(r"\.\w+(\.bak|\.orig|\.old|_original)$")

# Before it refuses a many-band TIFF, Pillow logs an error: a line on stderr for each file.
logging.getLogger("PIL.TiffImagePlugin").addFilter(
    lambda record: not str(record.msg).startswith("More samples per pixel")
)


def has_image_name(name: str) -> bool:
    return name.lower().endswith(_TORCHVISION_SUFFIXES)


def is_image(name: str, data: bytes) -> bool:
    """`data` may be just the file's start, and `name` may be empty."""
    if has_image_name(name):
        return True
    if not (found := _SIGNATURE.match(data, 0, _HEAD)):
        return False
    return not (_BACKUP.search(name) or (found["tiff"] and _NOT_TIFF.search(name.lower())))


def is_image_file(path: str) -> bool:
    """Opens the file only where its name leaves a doubt."""
    if (name := path.lower()).endswith(_TORCHVISION_SUFFIXES):
        return True
    if name.endswith(_SIDECAR_SUFFIXES):
        return False
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return is_image(name, os.read(descriptor, _HEAD))
        finally:
            os.close(descriptor)
    except OSError:
        return False


@contextmanager
def image_header(file: str | bytes) -> Iterator[Image.Image | None]:
    """Pillow's image, not decoded. None for a bad file, which the build's own check describes."""
    from PIL import Image

    try:
        image = Image.open(file if isinstance(file, str) else io.BytesIO(file))
    except Exception:
        yield None
    else:
        with image:
            yield image
