"""Gives a dataset's v2 transform the tv_tensors that the fields' kinds stand for."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from dlstore.store.schema import Path
from dlstore.values.images import is_pil
from dlstore.values.kinds import Kind
from dlstore.values.tensors import owned, to_tensor
from dlstore.values.torchvision import GEOMETRIC, as_tv_tensor, tv_type, v2_name, v2_steps

#: The roles that move with an image.
MOVING = ("boxes", "keypoints", "mask")
USE_OPS = "pass it to the Loader as ops={fields: ops.compile(transform)}"

_FOR_ANNOTATIONS = re.compile("BoundingBox|KeyPoints")
#: Those that would take any array for an image, and the base class of users' transforms.
_NEED_TYPES = ("ToImage", "ToPILImage", "ToTensor", "Transform")
_MOST_COLOURS = 4


def moves(transform: Any) -> bool:
    """As far as the names of its v2 steps tell."""
    return any(GEOMETRIC.search(v2_name(step)) for step in v2_steps(transform))


def _changes_boxes(transform: Any) -> bool:
    names = map(v2_name, v2_steps(transform))
    return moves(transform) or any(map(_FOR_ANNOTATIONS.search, names))


def needs_types(transform: Any) -> bool:
    """Any other, such as one of colours alone, is right to pass over arrays."""
    return _changes_boxes(transform) or any(
        v2_name(step) in _NEED_TYPES or (v2_name(step) == "ToDtype" and type(step.dtype) is dict)
        for step in v2_steps(transform)
    )


def _in_sequence(transform: Any) -> list[Any]:
    if type(transform).__name__ == v2_name(transform) == "Compose":
        return [step for each in transform.transforms for step in _in_sequence(each)]
    return [transform]


class Typed:
    """A v2 transform for a value whose fields have these kinds."""

    def __init__(self, transform: Any, kinds: Mapping[Path, Kind], is_spread: bool) -> None:
        """With `is_spread`, the value is a tuple of the transform's arguments."""
        self._kinds, self._is_spread = kinds, is_spread
        steps = _in_sequence(transform)
        #: Functions that come first get the arrays, since they may make the types themselves.
        self._own = list(itertools.takewhile(lambda s: v2_name(s) in ("", "Lambda"), steps))
        transform = type(transform)(steps[len(self._own) :]) if self._own else transform
        self._transform, self._changes_boxes = transform, _changes_boxes(transform)
        self._names = list(map(v2_name, v2_steps(transform)))

    def __call__(self, value: Any) -> Any:
        for step in self._own:
            value = self._call(step, value)
        leaves = dict(_leaves(value, ()))
        typed = self._typed(leaves)
        result = self._call(self._transform, _replaced(value, (), typed))
        files = {path: leaves[path] for path in typed if is_pil(leaves[path])}
        if files and any(map(is_pil, (made := dict(_leaves(result, ()))).values())):
            masks = {p: _like(made[p], file) for p, file in files.items() if tv_type(made.get(p))}
            return _replaced(result, (), masks)
        return result

    def _call(self, step: Callable[..., Any], value: Any) -> Any:
        return step(*value) if self._is_spread else step(value)

    def _typed(self, leaves: dict[Path, Any]) -> dict[Path, Any]:
        kinds = {
            path: kind
            for path, kind in self._kinds.items()
            if leaves.get(path) is not None and not tv_type(leaves[path])
        }
        if self._own and not any(kind.role in MOVING for kind in kinds.values()):
            return {}
        for path in self._kinds if self._changes_boxes else ():
            if path not in leaves and type(leaves.get(path[:-1])) is list:
                raise ValueError(f"a v2 transform cannot move {path[-1]!r} in a list; {USE_OPS}")
        if (at := self._image_among(leaves)) is None:
            return self._without_an_image(leaves, kinds)
        typed = {}
        if isinstance(image := leaves[at], np.ndarray):
            if "ToTensor" in self._names:
                raise ValueError(
                    "v2.ToTensor cannot tell an image array from its boxes or masks; "
                    "use v2.ToImage() and v2.ToDtype(torch.float32, scale=True)"
                )
            image = typed[at] = _typed(image, kinds.get(at, Kind("image")), ())
        size = image.size[::-1] if is_pil(image) else tuple(image.shape[-2:])
        for path, leaf in leaves.items():
            if path in kinds and path != at:
                if kinds[path].role != "image" or isinstance(leaf, np.ndarray):
                    typed[path] = _typed(leaf, kinds[path], size)
            elif isinstance(leaf, np.ndarray) and leaf.ndim < 2:  # ToImage would take it
                typed[path] = to_tensor(owned(leaf))
        return typed

    def _image_among(self, leaves: dict[Path, Any]) -> Path | None:
        """An array without a kind counts only where there is nothing surer."""
        pictures = [
            path
            for path, leaf in leaves.items()
            if self._kinds.get(path, Kind("image")).role == "image"
            and (is_pil(leaf) or getattr(leaf, "ndim", 0) > 1)
        ]
        sure = [path for path in pictures if path in self._kinds or is_pil(leaves[path])]
        return next(iter(sure or pictures), None)

    def _without_an_image(
        self, leaves: dict[Path, Any], kinds: dict[Path, Kind]
    ) -> dict[Path, Any]:
        if self._changes_boxes and any(k.role in ("boxes", "keypoints") for k in kinds.values()):
            raise ValueError(
                "a v2 transform needs the decoded image beside its boxes or keypoints; "
                "give it both, as transforms="
            )
        takes_arrays = self._names[0] in ("ToImage", "ToPILImage", "ToTensor")
        return {
            path: _typed(leaves[path], kind, ())
            for path, kind in kinds.items()
            if kind.role == "mask" and not (takes_arrays or is_pil(leaves[path]))
        }


def _typed(value: Any, kind: Kind, size: tuple[int, ...]) -> Any:
    if isinstance(value, bytes):
        raise ValueError("a v2 transform cannot take an image's bytes; leave decode=False out")
    array = np.array(value, np.float32) if type(value) is list and kind.box_format else value
    array = owned(np.asarray(array))
    if kind.box_format:
        array = array.reshape(-1, 4)
    elif kind.role == "keypoints" and not array.size:
        array = array[..., :2] if array.ndim == 3 else array.reshape(0, 1, 2)
    elif kind.role == "keypoints" and array.shape[-1] == 3:
        raise ValueError(f"a v2 transform cannot keep the visibility of keypoints; {USE_OPS}")
    elif kind.role == "mask" and not array.size and size:
        array = array.reshape(0, *size)
    elif kind.has_pixels:
        array = _channels_first(array, kind)
    if kind.role == "mask" and is_pil(value) and array.ndim == 2:
        array = array[None]  # as tv_tensors.Mask has it
    return as_tv_tensor(to_tensor(array), kind, size)


def _channels_first(array: Any, kind: Kind) -> Any:
    if kind.layout and not kind.layout.spatial.endswith("HW"):
        raise ValueError(f"a v2 transform cannot take the layout {kind.layout}; {USE_OPS}")
    is_odd = array.ndim == 3 and array.shape[2] > _MOST_COLOURS
    if not kind.layout and is_odd and (kind.role == "mask" or len(array) <= _MOST_COLOURS):
        layout = "mask:NHW" if kind.role == "mask" else "CHW"
        raise ValueError(
            f"an array of {array.shape} is hardly H x W x C; give its layout in the dataset's "
            f"kinds=, such as {layout!r}"
        )
    is_interleaved = kind.layout.trailing if kind.layout else array.ndim == 3
    return np.ascontiguousarray(np.moveaxis(array, -1, -3)) if is_interleaved else array


def _like(mask: Any, file: Any) -> Any:
    """A mask stays a PIL image for as long as its image does."""
    from PIL import Image

    pixels = np.moveaxis(mask.numpy(), 0, -1)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if file.mode == "P" and image.mode == "L":
        image.putpalette(file.getpalette())
    return image


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if type(value) in (dict, tuple):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _replaced(value: Any, path: Path, new: Mapping[Path, Any]) -> Any:
    if type(value) is dict:
        return {key: _replaced(item, (*path, key), new) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(_replaced(item, (*path, at), new) for at, item in enumerate(value))
    return new.get(path, value)
