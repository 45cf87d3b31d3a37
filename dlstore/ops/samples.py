"""One field of one sample, as callables see it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore.ops import images
from dlstore.support.modules import imported
from dlstore.values.images import is_pil
from dlstore.values.kinds import Kind, Layout
from dlstore.values.tensors import has_torch, to_array, to_tensor

_has_torch = functools.cache(has_torch)  # it is asked for every sample
_CHW = Layout("C", "HW", "")


class Value(NamedTuple):
    item: Any
    #: Whether an array of three axes is CHW, unless its kind has a layout. A tensor always is.
    planar: bool = False
    kind: Kind = Kind()

    @property
    def is_planar(self) -> bool:
        return not is_pil(self.item) and (self.planar or is_tensor(self.item))

    def kind_of(self, array: NDArray[Any]) -> Kind:
        """For the item as an array. A callable may have changed its axes."""
        kind = self.kind
        if not kind.has_pixels or (
            array.ndim == len(str(kind.layout or "")) and not is_pil(self.item)
        ):
            return kind
        return Kind(kind.role, _CHW if array.ndim == 3 and self.is_planar else None)


def is_tensor(value: object) -> bool:
    module = imported("torch")
    return module is not None and isinstance(value, module.Tensor)


def as_array(value: Any) -> NDArray[Any]:
    if is_tensor(value):
        value = to_array(value)
    elif is_pil(value):
        value = np.array(value).view(np.uint8) != 0 if value.mode == "1" else np.array(value)
    return np.asarray(value, order="C")


def as_value(array: NDArray[Any], mode: str, planar: bool, kind: Kind) -> Value:
    """A sample as torchvision would pass it on: an image as PIL, and a tensor after ToTensor."""
    if mode:
        return Value(images.to_pil(array, mode), False, kind)
    return Value(to_tensor(array) if planar and _has_torch() else array, planar, kind)


def varying(shape: tuple[int, ...], kind: Kind) -> tuple[int | None, ...]:
    """What the next sample's shape will have in common with it."""
    if not kind.has_pixels:
        return (None, *shape[1:]) if len(shape) > 1 or kind.role == "labels" else shape
    letters = str(kind.layout or "HWC" * (len(shape) == 3))
    return tuple(side if letters[at : at + 1] == "C" else None for at, side in enumerate(shape))
