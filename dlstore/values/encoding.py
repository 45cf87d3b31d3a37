"""The rarer types of a record, which the C encoder hands over to Python."""

from __future__ import annotations

import dataclasses
import itertools
import os
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from pathlib import PosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.support.modules import imported
from dlstore.values.images import ImageFile, is_pil, stored_parts
from dlstore.values.pillow import lossless_image, original_file
from dlstore.values.tensors import to_array
from dlstore.values.torchvision import tv_type

_SUGGESTIONS: dict[type | tuple[type, ...], str] = {
    tuple: "tuple",
    (list, set, frozenset, range): "list",
    (bytes, bytearray, memoryview): "bytes",
    str: "str",
    int: "int",
    float: "float",
    complex: "np.complex128",
    os.PathLike: "pathlib.Path",
}

_serials = itertools.count(1)
#: It changes whenever a tv_tensor is encoded, so a writer need search no other record for one.
last_tv_tensor = 0


def as_plain(value: Any) -> Any:
    """A mapping or a dataclass as a dict, and a named tuple as a tuple; anything else as it is."""
    kind = type(value)
    if kind is dict or kind is tuple or kind is np.ndarray:
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return tuple(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    return value


def convert(value: Any) -> str | NDArray[Any] | tuple[Any, ...] | dict[Any, Any]:
    """A path's text, an array, an image's parts, or a plain container."""
    global last_tv_tensor
    if type(value) is PosixPath:
        return str(value)
    if isinstance(value, ImageFile):
        return stored_parts(value)
    if isinstance(value, np.ndarray):
        if (masked := imported("numpy.ma")) and isinstance(value, masked.MaskedArray):
            raise TypeError("a masked array would lose its mask; store its .data and its .mask")
        return np.asarray(value)
    if (torch := imported("torch")) and isinstance(value, torch.Tensor):
        if type(value) is not torch.Tensor and tv_type(value):
            last_tv_tensor = next(_serials)
        return to_array(value)
    if is_pil(value):
        return stored_parts(original_file(value) or lossless_image(value))
    if (container := as_plain(value)) is not value:
        return container  # type: ignore[no-any-return]
    kind = type(value)
    name = kind.__qualname__
    name = name if kind.__module__ == "builtins" else f"{kind.__module__}.{name}"
    for base, plain in _SUGGESTIONS.items():
        if isinstance(value, base):
            raise TypeError(f"type {name} cannot be stored; convert it with {plain}()")
    raise TypeError(
        f"type {name} cannot be stored; a record holds None, bool, int, float, str, bytes, Path, "
        "arrays, tensors, images, lists, tuples, mappings and dataclasses"
    )


def int_to_bytes(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)


def int_from_bytes(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def refusal(error: Exception, subject: str, trail: Sequence[Hashable]) -> Exception:
    """The encoder's error again, with the place. `trail` leads there, innermost step first."""
    keys = (reprlib.repr(step) if type(step) is tuple else repr(step) for step in reversed(trail))
    steps = [f"[{key:.60}]" for key in keys]
    place = "".join(steps if len(steps) <= 12 else [*steps[:12], "..."])
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"{subject}, at {place}: {error}" if place else f"{subject}: {error}")
