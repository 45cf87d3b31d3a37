"""Looks at torchvision's and timm's transforms from the outside."""

from __future__ import annotations

import enum
from typing import Any

from dlstore.ops.base import ByRole
from dlstore.ops.values import PILToTensor, ToDtype, ToPILImage, ToTensor

_LIBRARIES = {"torchvision.transforms.": "", "timm.data.": "timm.", "torch.nn.modules.": "torch."}
#: Those that take a batch.
MIXERS = ("MixUp", "CutMix", "timm.Mixup", "timm.FastCollateMixup")


class HasNoOp(Exception):
    """Why a transform stays a callable."""


class Form(enum.Enum):
    """What a transform is given."""

    PIL = "a PIL image"
    BYTES = "a tensor of uint8"
    FLOATS = "a tensor of floats"
    UNKNOWN = "whatever a callable gives"
    SEVERAL = "several images"

    def after(self, op: object) -> Form:
        if isinstance(op, ToTensor | ToPILImage):
            return Form.FLOATS if isinstance(op, ToTensor) else Form.PIL
        if isinstance(op, PILToTensor) and self is Form.PIL:
            return Form.BYTES
        if isinstance(op, ToDtype):
            dtype = op.dtype.image if isinstance(op.dtype, ByRole) else op.dtype
            if dtype is None:
                return self
            name = str(dtype)
            return (
                Form.BYTES if "uint8" in name else Form.FLOATS if "float" in name else Form.UNKNOWN
            )
        return self


def name_of(item: Any) -> str:
    """Of a library's class, or an instance that does what its class does; otherwise empty."""
    kind = item if isinstance(item, type) else type(item)
    prefix = next((p for m, p in _LIBRARIES.items() if kind.__module__.startswith(m)), None)
    own = {} if kind is item else getattr(item, "__dict__", {})
    has_hooks = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    if prefix is None or has_hooks or any(hasattr(kind, name) for name in own):
        return ""
    return prefix + kind.__qualname__


def family_of(item: Any) -> str:
    """The nearest of a library's transforms that its class is, or derives from."""
    names = map(name_of, type(item).__mro__)
    return next((name for name in names if name and not name.startswith("torch.")), "")


def attributes(item: Any) -> dict[str, Any]:
    """They are a transform's arguments. One that a later release adds keeps it a callable."""
    return {k: v for k, v in vars(item).items() if not k.startswith("_") and k != "training"}
