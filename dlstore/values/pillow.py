"""Between image files and Pillow's images: decoding, changing modes, and encoding without loss."""

from __future__ import annotations

import contextlib
import copy
import io
import os
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dlstore.errors import CorruptError
from dlstore.support.callers import warn
from dlstore.values.images import RELABEL, ImageFile, is_pil, marked_image, stored_mode

if TYPE_CHECKING:
    from PIL.Image import Image

_PNG_MODES = frozenset({"1", "L", "LA", "P", "RGB", "RGBA", "I;16"})
_TIFF_MODES = frozenset({"I", "F", "CMYK", "PA", "I;16B"})
#: For the other modes, by the bytes of a pixel; see `RELABEL`.
_CARRIERS = {2: "LA", 3: "RGB", 4: "RGBA"}
ORIENTATION_TAG = 0x112


def original_file(image: Image) -> ImageFile | None:
    """The file that it was read from, if it is unchanged. A PNG would be far larger."""
    file: ImageFile | None = getattr(image, "_dlstore_file", None)
    path = getattr(image, "filename", "")
    with contextlib.suppress(OSError, CorruptError):
        if not file and image.format in ("JPEG", "MPO", "WEBP") and os.path.isfile(path):
            file = ImageFile(ImageFile(path).data)
        if file and image == open_image(file.data, stored_mode(file)):
            return file
    return None


class FileKeepingPickler(pickle.Pickler):
    """Its images still know their `original_file`, which Pillow would leave behind."""

    def reducer_override(self, value: Any) -> Any:
        if not is_pil(value) or not (file := getattr(value, "_dlstore_file", None)):
            return NotImplemented
        return _with_file, (copy.deepcopy(value), file)


def copy_of(image: Image) -> Image:
    """A deep copy that still knows its `original_file`."""
    return _with_file(copy.deepcopy(image), getattr(image, "_dlstore_file", None))


def _with_file(image: Image, file: ImageFile | None) -> Image:
    vars(image)["_dlstore_file"] = file
    return image


def orientation_of(image: Image) -> int:
    with contextlib.suppress(Exception):  # Damaged EXIF data does not harm the pixels.
        if (orientation := image.getexif().get(ORIENTATION_TAG, 1)) in range(2, 9):
            return int(orientation)
    return 1


def orientation_kept(image: Image) -> dict[str, Any]:
    """Options for saving a loaded image, or one made from it."""
    from PIL import Image

    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation = orientation_of(image)
    return {"exif": exif} if orientation != 1 else {}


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
        bits = {"bits": 8} if image.mode == "P" else {}
        image.load()
        image.save(file, "PNG", compress_level=1, **bits, **orientation_kept(image))
    return marked_image(file.getvalue(), mode)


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
        remedy = "; PIL.ImageFile.LOAD_TRUNCATED_IMAGES = True fills in the rest"
        raise CorruptError(
            f"the image cannot be decoded: {error}{remedy * ('file is truncated' in str(error))}"
        ) from error


def open_image(data: bytes, mode: str) -> Image:
    """Decodes a stored image. `mode` is the one that the store keeps for it."""
    from PIL import Image

    with decoding_errors():
        image: Image.Image = Image.open(io.BytesIO(data))
        image.load()
        if mode.startswith(RELABEL):
            return Image.frombytes(mode.removeprefix(RELABEL), image.size, image.tobytes())
        _with_file(image, marked_image(data, ""))
        return converted(image, mode) if mode else image


def is_deep(mode: str) -> bool:
    """Whether it has more than 8 bits a value."""
    return mode.startswith(("I", "F"))


def converted(image: Image, mode: str) -> Image:
    """As `Image.convert`, which however turns most 16-bit pictures white."""
    if image.mode == mode:
        result = image
    else:
        result = (_in_8_bits(image, mode) if is_deep(image.mode) else image).convert(mode)
    # Ops read a field whose images disagree about their mode as RGB, or as its first mask.
    is_read_alike = image.mode == mode or (mode == "RGB" and image.mode in ("L", "CMYK", "RGBA"))
    if is_read_alike and (file := getattr(image, "_dlstore_file", None)):
        _with_file(result, marked_image(file.data, mode))
    return result


def _in_8_bits(image: Image, mode: str) -> Image:
    from PIL import Image

    if is_deep(mode):
        return image
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if low >= 0 and high <= 255 and not (image.mode == "F" and 0 < high <= 1):
        return image
    is_scaled = mode.startswith("RGB") and image.mode != "F" and low >= 0 and high < 1 << 16
    own = "I;16" if image.mode.startswith("I;16") else image.mode
    how = "keeps only the upper 8 of its 16 bits" if is_scaled else "is clipped to 0 to 255"
    warn(
        f"an image in mode {own} that is read as {mode} {how}; "
        f"open the dataset with decode={{field: {own!r}}} to keep its values"
    )
    if not is_scaled:
        return image
    scaled = Image.fromarray((values >> 8).astype(np.uint8))
    scaled.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return scaled


def open_unconverted(data: bytes, mode: str) -> Image:
    return open_image(data, mode if mode.startswith(RELABEL) else "")
