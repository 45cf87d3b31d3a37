"""Calls torchvision's v2 transforms with the types that tell them what each field is."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dlstore.ops import images
from dlstore.ops.base import Op
from dlstore.ops.samples import Value, as_array, is_tensor
from dlstore.support.callers import warn
from dlstore.values.images import is_pil
from dlstore.values.kinds import Kind
from dlstore.values.tensors import to_tensor
from dlstore.values.torchvision import as_tv_tensor, v2_name


@dataclass(frozen=True)
class AsTvTensors(Op):
    """The callables that follow were in a v2 Compose, and so expect those types too."""


class Typed(NamedTuple):
    function: Callable[..., Any]


def is_v2(function: object) -> bool:
    return bool(v2_name(function))


def needs_types(values: Sequence[Value]) -> bool:
    """Of several plain tensors it would transform at most one, and of arrays none."""
    has_tensors = len(values) > 1 and any(is_tensor(value.item) for value in values)
    return has_tensors or any(value.kind.role for value in values)


def warn_if_passed_over(function: object, given: Any, result: Any) -> None:
    if result is given and isinstance(given, np.ndarray):
        warn(
            f"ops: torchvision's {type(function).__name__} does nothing to a NumPy array; "
            "use ops.compile, or put ops.ToPILImage() before it"
        )


def call_typed(function: Callable[..., Any], values: Sequence[Value]) -> Sequence[Value]:
    roles = [_role_of(value, len(values) > 1) for value in values]
    pictures = (v for v, role in zip(values, roles, strict=True) if role in ("image", "mask"))
    size = next(map(_size_of, pictures), (0, 0))
    given = [_typed(value, role, size) for value, role in zip(values, roles, strict=True)]
    results = function(*given)
    results = results if len(values) > 1 else [results]
    keeps_pil = any(map(is_pil, results))
    return [_plain(*each, keeps_pil) for each in zip(results, values, roles, strict=True)]


def _role_of(value: Value, is_beside_others: bool) -> str:
    item = value.item
    if value.kind.role:
        return value.kind.role
    if is_pil(item):
        return "mask" if item.mode in images.MASK_MODES and is_beside_others else "image"
    axes = item.ndim if is_tensor(item) or isinstance(item, np.ndarray) else 0
    return "mask" if axes == 2 and "float" not in str(item.dtype) else "image" * (axes in (2, 3))


def _is_interleaved(value: Value) -> bool:
    if is_pil(value.item) or value.item.ndim < 3:
        return False
    return bool(value.kind.layout.trailing) if value.kind.layout else not value.is_planar


def _size_of(value: Value) -> tuple[int, ...]:
    if is_pil(value.item):
        return value.item.height, value.item.width
    return tuple(value.item.shape[-3:-1] if _is_interleaved(value) else value.item.shape[-2:])


def _typed(value: Value, role: str, size: tuple[int, ...]) -> Any:
    if not role or (role == "image" and is_pil(value.item)):
        return value.item
    tensor = value.item if is_tensor(value.item) else to_tensor(as_array(value.item))
    if role in ("image", "mask") and _is_interleaved(value):
        tensor = tensor.movedim(-1, -3)
    return as_tv_tensor(tensor, value.kind._replace(role=role), size)


def _plain(result: Any, given: Value, role: str, keeps_pil: bool) -> Value:
    """In the form that it was given in, as far as the transform allows."""
    kind = given.kind
    if role == "boxes":
        kind = Kind(role, None, result.format.value.lower())
    if role == "keypoints" and (old := as_array(given.item)).shape[-1] == 3:
        points = as_array(result)
        is_seen = ((points > -1) & (points < result.canvas_size[::-1])).all(-1, keepdims=True)
        points = np.concatenate([points, old[..., 2:]], -1) * (is_seen & (old[..., 2:] != 0))
        return Value(points, False, kind)
    if not role or not is_tensor(result):
        return Value(result, given.planar, kind)
    result = result.as_subclass(importlib.import_module("torch").Tensor)
    if role == "mask" and is_pil(given.item):
        pixels = as_array(result)
        if keeps_pil and (pixels.dtype, pixels.shape[2:]) == images.layout(given.item.mode):
            return Value(
                images.with_info_of(images.to_pil(pixels, given.item.mode), given.item), False, kind
            )
    if role in ("image", "mask") and not is_pil(given.item):
        if kind.layout and _is_interleaved(given):
            result = result.movedim(-3, -1)
        elif kind.layout and result.ndim > given.item.ndim:
            result = result[0]
    return Value(result, given.planar, kind._replace(role="mask") if role == "mask" else kind)
