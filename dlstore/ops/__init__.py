"""Transforms that `Loader` runs in C, with torchvision's names and meanings."""

from dlstore.ops.geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from dlstore.ops.structure import Concatenate, PadSequence, Views
from dlstore.ops.values import Normalize, ToDtype, ToTensor

__all__ = [
    "CenterCrop",
    "Concatenate",
    "Normalize",
    "PadSequence",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToTensor",
    "Views",
]
