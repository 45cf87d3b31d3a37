"""Image fields: files kept as they are, and PIL images kept without loss."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from dlstore.errors import CorruptError

if TYPE_CHECKING:
    from PIL.Image import Image

#: Where Pillow stops with DecompressionBombError, and DLS_PIXEL_LIMIT in C.
MAX_PIXELS = 178_956_970

_PNG_MODES = frozenset({"1", "L", "LA", "P", "RGB", "RGBA", "I;16"})
_TIFF_MODES = frozenset({"I", "F", "CMYK", "PA", "I;16B"})

# No file format keeps the other modes exactly. Their bytes travel as an image of a mode with the
# same size of pixel, and the stored mode is "=" and the true one.
RELABEL = "="
_CARRIERS = {2: "LA", 3: "RGB", 4: "RGBA"}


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


def lossless_image(image: Image) -> ImageFile:
    from PIL import Image

    if 0 in image.size:
        raise ValueError("an image without pixels cannot be stored")
    mode = ""
    if image.mode not in _PNG_MODES | _TIFF_MODES:
        pixels, mode = image.tobytes(), RELABEL + image.mode
        carrier = _CARRIERS[len(pixels) // (image.width * image.height)]
        image = Image.frombytes(carrier, image.size, pixels)
    file = io.BytesIO()
    if image.mode in _TIFF_MODES:
        # A copy has no file's tags, such as an orientation that loading would apply again.
        image = image.copy()
        image.info = {}
        image.save(file, "TIFF", compression="raw")
    else:
        # Fewer bits, which a short palette would choose, could cut indices beyond it.
        image.save(file, "PNG", compress_level=1, **({"bits": 8} if image.mode == "P" else {}))
    return marked_image(file.getvalue(), mode)


def stored_mode(image: ImageFile) -> str:
    return image._mode


def stored_parts(image: ImageFile) -> tuple[Any, ...]:
    """As the C encoder takes them."""
    if image._link:
        size, modified_ns, _ = image._link
        return image._mode.encode(), os.fsencode(image._source), size, modified_ns
    return image._mode.encode(), image.data


@contextlib.contextmanager
def decoding_errors() -> Iterator[None]:
    """Pillow's readers raise all kinds of exceptions for a bad file."""
    from PIL import UnidentifiedImageError

    try:
        yield
    except UnidentifiedImageError:
        raise CorruptError("the image cannot be decoded: it is in no known format") from None
    except (MemoryError, Warning):
        raise
    except Exception as error:
        raise CorruptError(f"the image cannot be decoded: {error}") from error


def open_image(data: bytes, mode: str) -> Image:
    """Decodes a stored image. `mode` is the one that the store keeps for it."""
    from PIL import Image

    with decoding_errors():
        image: Image.Image = Image.open(io.BytesIO(data))
        image.load()
        if mode.startswith(RELABEL):
            return Image.frombytes(mode.removeprefix(RELABEL), image.size, image.tobytes())
        return image.convert(mode) if mode and image.mode != mode else image


def open_unconverted(data: bytes, mode: str) -> Image:
    return open_image(data, mode if mode.startswith(RELABEL) else "")
