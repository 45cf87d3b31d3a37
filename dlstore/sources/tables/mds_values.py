"""The column encodings of MDS. Bad data is one of `FAULTS`."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.values.images import MAX_PIXELS, ImageFile

Decode = Callable[[bytes], Any]

FAULTS = (ValueError, LookupError, RecursionError, struct.error)
_DTYPES = {
    **{8: "uint8", 9: "int8", 16: "uint16", 17: "int16", 18: "float16", 32: "uint32"},
    **{33: "int32", 34: "float32", 64: "uint64", 65: "int64", 66: "float64"},
}


def _array(dtype: str | None, shape: tuple[int, ...] | None, data: bytes) -> NDArray[Any]:
    """What the column's encoding does not state comes before the values."""
    at = 0
    if dtype is None:
        dtype, at = _DTYPES[data[0]], 1
    if shape is None:
        axes, width = data[at] >> 2, 1 << (data[at] & 3)
        shape = tuple(np.frombuffer(data, f"<u{width}", axes, at + 1).tolist())
        at += 1 + axes * width
    return np.frombuffer(data, dtype, offset=at).reshape(shape)


def _pixels(data: bytes) -> Any:
    from PIL import Image

    width, height, size = struct.unpack_from("<3I", data)
    if width * height > MAX_PIXELS:
        raise ValueError(f"an image of {width} x {height} pixels")
    return Image.frombytes(data[12 : 12 + size].decode(), (width, height), data[12 + size :])


def _items(decode: Decode, at: int, data: bytes) -> list[Any]:
    """Their number is at `at`, and their sizes follow."""
    (count,) = struct.unpack_from("<I", data, at)
    sizes = struct.unpack_from(f"<{count}I", data, at + 4)
    bounds = list(accumulate(sizes, initial=at + 4 + 4 * count))
    if bounds[-1] != len(data):
        raise ValueError("the sizes of its items do not add up")
    return [decode(data[start:end]) for start, end in pairwise(bounds)]


def _number(dtype: str, data: bytes) -> Any:
    return _array(dtype, (), data)[()]


IMAGES: dict[str, Decode] = {"jpeg": ImageFile, "png": ImageFile, "pil": _pixels}
IMAGES |= {f"list[{name}]": partial(_items, decode, 4) for name, decode in IMAGES.items()}
IMAGES |= dict.fromkeys(("jpeg_array", "jpegarray"), partial(_items, ImageFile, 0))
_DECODERS: dict[str, Decode] = {
    "bytes": bytes,
    "pkl": bytes,
    "str": bytes.decode,
    "str_decimal": bytes.decode,
    "str_int": int,
    "str_float": float,
    "json": json.loads,
    "int": lambda data: struct.unpack("<q", data)[0],
    **{name: partial(_number, name) for name in _DTYPES.values()},
    **IMAGES,
}


def decoder(encoding: str) -> Decode | None:
    """For "str", "ndarray", "ndarray:int32" or "ndarray:uint8:28,28"; None if it is unknown."""
    name, dtype, sides, *_ = *encoding.split(":"), "", ""
    if name != "ndarray" or dtype not in ("", *_DTYPES.values()):
        return _DECODERS.get(encoding)
    return partial(_array, dtype or None, tuple(map(int, sides.split(","))) if sides else None)
