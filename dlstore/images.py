"""Image fields: files kept as they are, and PIL images kept without loss."""

from __future__ import annotations

import io
import os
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

    @classmethod
    def _marked(cls, source: str | bytes, mode: str) -> ImageFile:
        """Without the checks of `__init__`, since a build makes one for every file."""
        image = cls.__new__(cls)
        image._source, image._mode, image._link = source, mode, None
        return image

    @classmethod
    def _linked(
        cls, path: str, size: int, modified_ns: int, mode: str, root: str = ""
    ) -> ImageFile:
        image = cls._marked(path, mode)
        image._link = Link(size, modified_ns, root)
        return image

    @classmethod
    def _lossless(cls, image: Image) -> ImageFile:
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
        return cls._marked(file.getvalue(), mode)

    def _parts(self) -> tuple[Any, ...]:
        if self._link:
            size, modified_ns, _ = self._link
            return self._mode.encode(), os.fsencode(self._source), size, modified_ns
        return self._mode.encode(), self.data


def open_image(data: bytes, mode: str) -> Image:
    """Decodes a stored image. `mode` is the one that the store keeps for it."""
    from PIL import Image, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(data))
        image.load()
        if mode.startswith(RELABEL):
            return Image.frombytes(mode.removeprefix(RELABEL), image.size, image.tobytes())
        return image.convert(mode) if mode and image.mode != mode else image
    except UnidentifiedImageError:
        raise CorruptError("the image is of no kind that Pillow reads") from None
    except (MemoryError, Warning):
        raise
    except Exception as error:  # Pillow's decoders raise many types
        raise CorruptError(f"the image cannot be decoded: {error}") from error


def open_unconverted(data: bytes, mode: str) -> Image:
    return open_image(data, mode if mode.startswith(RELABEL) else "")
