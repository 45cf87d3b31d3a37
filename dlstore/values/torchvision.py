"""What the names and types of torchvision's objects tell, so that it need not be imported."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from typing import Any

from dlstore.support.modules import imported
from dlstore.values.kinds import Kind

#: In the name of a transform that moves pixels.
GEOMETRIC = re.compile(
    "Affine|Augment|Crop|Elastic|Flip|Letterbox|Pad|Perspective|Resize|Rot|Scale|Shortest|Zoom"
)
_CONTAINERS = ("Compose", "RandomApply", "RandomChoice", "RandomOrder")


def v2_name(transform: object) -> str:
    """Of the nearest of torchvision's v2 classes that it is an instance of; otherwise empty."""
    classes = type(transform).__mro__
    return next(
        (c.__name__ for c in classes if c.__module__.startswith("torchvision.transforms.v2")), ""
    )


def v2_steps(transform: Any) -> Iterator[Any]:
    """What it may apply, at any depth."""
    if type(transform) is list or v2_name(transform) in _CONTAINERS:
        for step in getattr(transform, "transforms", transform):
            yield from v2_steps(step)
    else:
        yield transform


def tv_type(value: object) -> str:
    """Such as "BoundingBoxes"; empty unless it is a tv_tensor."""
    types = imported("torchvision.tv_tensors")
    if not isinstance(value, getattr(types, "TVTensor", ())):
        return ""
    return next(c.__name__ for c in type(value).__mro__ if c.__module__.startswith("torchvision."))


def as_tv_tensor(tensor: Any, kind: Kind, size: tuple[int, ...]) -> Any:
    """Pixels have their channels first. `size` is the image's height and width."""
    types = importlib.import_module("torchvision.tv_tensors")
    if kind.role == "boxes":
        return types.BoundingBoxes(tensor, format=kind.box_format, canvas_size=size)
    if kind.role == "keypoints":
        return types.KeyPoints(tensor[..., :2].contiguous(), canvas_size=size)
    if kind.role == "labels":
        return tensor
    return (types.Mask if kind.role == "mask" else types.Image)(tensor)
