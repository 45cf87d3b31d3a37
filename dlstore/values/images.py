"""The value of an image field: a file, kept as it is or linked, and the mode to read it in."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from dlstore.errors import CorruptError
from dlstore.support.modules import imported

#: Where Pillow stops with DecompressionBombError, and DLS_PIXEL_LIMIT in C.
MAX_PIXELS = 178_956_970


# No file format keeps some modes exactly. Their bytes travel as an image of a mode with the
# same size of pixel, and the stored mode is "=" and the true one.
RELABEL = "="
#: Before a mode in a source's record: the build turns that image as its EXIF orientation says.
UPRIGHT = "^"


class Link(NamedTuple):
    """A file that a store refers to, by its path from `root`, in place of a copy."""

    size: int
    modified_ns: int
    root: str


class ImageFile:
    """An image file, given by its path or its bytes, to be stored untouched.

    It comes back as a PIL image, or as the same bytes with `decode=False`.
    """

    __slots__ = ("_link", "_mode", "_source")

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes) -> None:
        self._source: str | bytes
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._source = bytes(path_or_bytes)
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._source = os.fsdecode(path_or_bytes)
        else:
            raise TypeError(f"ImageFile takes a path or bytes, not {type(path_or_bytes).__name__}")
        self._link: Link | None = None
        #: The mode that the image is converted to when it is read; empty to keep its own.
        self._mode = ""

    @property
    def data(self) -> bytes:
        """The bytes of the file."""
        if isinstance(self._source, bytes):
            return self._source
        path = os.path.join(self._link.root, self._source) if self._link else self._source
        if self._link and os.path.exists(path) and not os.path.isfile(path):
            raise CorruptError(f"the linked file {path} has changed")
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if self._link and (status.st_size, status.st_mtime_ns) != self._link[:2]:
                raise CorruptError(f"the linked file {path} has changed")
            return file.read()

    def __repr__(self) -> str:
        if isinstance(self._source, bytes):
            return f"ImageFile(<{len(self._source)} bytes>)"
        return f"ImageFile({self._source!r})"


def marked_image(source: str | bytes, mode: str) -> ImageFile:
    """One that is converted to `mode` when read. It skips the checks, as a build makes many."""
    image = ImageFile.__new__(ImageFile)
    image._source, image._mode, image._link = source, mode, None
    return image


def linked_image(
    path: str | bytes, size: int, modified_ns: int, mode: str, root: str = ""
) -> ImageFile:
    image = marked_image(os.fsdecode(path), mode)
    image._link = Link(size, modified_ns, root)
    return image


def is_pil(value: object) -> bool:
    module = imported("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def stored_mode(image: ImageFile) -> str:
    return image._mode


def stored_parts(image: ImageFile) -> tuple[Any, ...]:
    """As the C encoder takes them."""
    if image._link:
        size, modified_ns, _ = image._link
        return image._mode.encode(), os.fsencode(image._source), size, modified_ns
    return image._mode.encode(), image.data
