"""The mode that an image field is decoded to, and Pillow for the files that C leaves to it."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import CorruptError
from dlstore.support.modules import imported
from dlstore.values.images import MAX_PIXELS, RELABEL
from dlstore.values.pillow import converted, decoding_errors

if TYPE_CHECKING:
    from PIL.Image import Image

#: Modes whose pixels are labels or measurements, which RGB would destroy.
MASK_MODES = frozenset({"P", "1", "I;16", "I"})
#: What the decoders in C can give, numbered as in csrc/media/modes.h. None is ever relabelled.
C_MODES = {"L": 1, "RGB": 2, "RGBA": 3, "P": 4, "1": 5, "I;16": 6}


def layout(mode: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype of a mode's pixels, and their axes after height and width."""
    from PIL import ImageMode

    try:
        description = ImageMode.getmode(mode)
    except KeyError:
        raise ValueError(f"{mode!r} is not one of Pillow's modes") from None
    bands = len(description.bands)
    return np.dtype(description.typestr).newbyteorder("="), (bands,) if bands > 1 else ()


def choose_mode(first: Image, is_mask: bool) -> str:
    """The mode of a whole field that asks for none, by its first image."""
    mode = "I;16" if first.mode.startswith("I;16") else first.mode
    if is_mask and mode == "L":
        return "P"  # the values are kept, whether or not later files have a palette
    return mode if mode in MASK_MODES or mode == "F" else "RGB"


def typical_file(first: bytes, others: Iterable[bytes]) -> bytes:
    """The first, unless it is a palette or 1-bit picture among photographs, as a GIF may be."""
    if open_header(first).mode not in ("P", "1"):
        return first
    headers = [(file, open_header(file)) for file in others]
    photographs = [file for file, h in headers if h.format == "JPEG" or len(h.getbands()) > 1]
    return photographs[0] if 2 * len(photographs) > len(headers) else first


def is_exif_transpose(item: object) -> bool:
    module = imported("PIL.ImageOps")
    return module is not None and item is module.exif_transpose


def open_header(file: bytes) -> Image:
    import PIL.Image

    with decoding_errors():
        image = PIL.Image.open(io.BytesIO(file))
    if image.width * image.height > MAX_PIXELS:
        raise CorruptError(
            f"the image has {image.width} x {image.height} pixels, over the limit of {MAX_PIXELS}"
        )
    return image


def decode(file: bytes, mode: str, asked: str, turns_upright: bool = False) -> NDArray[Any]:
    """The pixels in `mode`. `asked` is the schema's mode, which is empty if we chose this one."""
    import PIL.Image
    import PIL.ImageOps

    image = open_header(file)
    with decoding_errors():
        image.load()
        if turns_upright:
            PIL.ImageOps.exif_transpose(image, in_place=True)
    dtype, _ = layout(mode)
    if asked.startswith(RELABEL):
        image = PIL.Image.frombytes(mode, image.size, image.tobytes())
    elif not asked and mode != "RGB":
        own_dtype, bands = layout(image.mode)
        if bands or not np.can_cast(own_dtype, dtype):
            raise ValueError(
                f"an image in mode {image.mode} cannot join a field whose first is in mode {mode}; "
                "choose one mode for all with the dataset's decode={field: mode}"
            )
    else:
        image = converted(image, mode)
    pixels = np.asarray(image)
    # Pillow's true is 255, which is no valid NumPy bool.
    return (pixels.view(np.uint8) != 0 if image.mode == "1" else pixels).astype(dtype, copy=False)


def to_pil(pixels: NDArray[Any], mode: str) -> Image:
    import PIL.Image

    if mode == "1":
        return PIL.Image.fromarray(pixels)
    return PIL.Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())


def with_info_of(image: Image, original: Image, with_exif: bool = False) -> Image:
    """With the palette, and perhaps the EXIF data, of the image that its pixels came from."""
    if image.mode == "P" and original.mode == "L":
        return to_pil(np.asarray(image), "L")
    if image.mode == "P" and original.palette:
        image.putpalette(original.palette)
    kept = ("transparency",) * (image.mode == original.mode) + ("exif", "xmp") * with_exif
    image.info |= {key: original.info[key] for key in kept if key in original.info}
    return image
