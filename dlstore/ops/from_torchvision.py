"""The op for each of torchvision's transforms, v1 and v2."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from dlstore.ops import (
    boxes,
    colour,
    crops,
    erasing,
    flips,
    mixing,
    policies,
    resizes,
    values,
    warps,
)
from dlstore.ops.base import ByRole, Op
from dlstore.ops.foreign import Form, HasNoOp, attributes
from dlstore.ops.learned_policies import read_policy

_ON_BYTES = (
    *(colour.ColorJitter, colour.Grayscale, colour.RandomGrayscale, colour.GaussianBlur),
    *(colour.RandomSolarize, colour.RandomPosterize, colour.RandomInvert, colour.RandomEqualize),
    *(colour.RandomAutocontrast, colour.RandomAdjustSharpness, colour.RandomPhotometricDistort),
    *(policies.RandAugment, policies.TrivialAugmentWide, policies.AutoAugment),
)
_ON_ANY = (
    *(crops.CenterCrop, crops.RandomCrop, resizes.Resize, resizes.RandomResizedCrop),
    *(
        resizes.RandomResize,
        resizes.RandomShortestSize,
        resizes.ScaleJitter,
        crops.RandomZoomOut,
    ),
    *(
        boxes.RandomIoUCrop,
        boxes.SanitizeBoundingBoxes,
        boxes.ClampBoundingBoxes,
        boxes.ConvertBoundingBoxFormat,
    ),
    *(flips.RandomHorizontalFlip, flips.RandomVerticalFlip, crops.Pad),
    *(warps.RandomAffine, warps.RandomRotation, erasing.RandomErasing, mixing.MixUp, mixing.CutMix),
    *(values.ToTensor, values.PILToTensor, values.Normalize, values.ToDtype),
)
_OPS: dict[str, Any] = {op.__name__: op for op in (*_ON_BYTES, *_ON_ANY)}
_OPS |= {"ToImage": values.PILToTensor, "ConvertImageDtype": values.ToDtype}
_OPS |= {"ToPILImage": values.ToPILImage}


def parts_of(preset: Any) -> list[Any]:
    """What a model's `weights.transforms()` does, as separate transforms; or nothing."""
    given = attributes(preset)
    if type(preset).__name__ == "ObjectDetection":
        to_floats = values.ToDtype(ByRole(importlib.import_module("torch").float32), scale=True)
        return [] if given else [values.PILToTensor(), to_floats]
    if given.keys() != {"crop_size", "resize_size", "mean", "std", "interpolation", "antialias"}:
        return []
    transforms = importlib.import_module("torchvision.transforms")
    resize = transforms.Resize(preset.resize_size, preset.interpolation, None, preset.antialias)
    crop, normalize = (
        crops.CenterCrop(preset.crop_size),
        values.Normalize(preset.mean, preset.std),
    )
    return [resize, crop, values.ToTensor(), normalize]


def lower(name: str, item: Any, form: Form) -> list[Op]:
    if (op := _OPS.get(name)) is None:
        raise HasNoOp("there is no op for it")
    if op in _ON_BYTES and form not in (Form.PIL, Form.BYTES):
        raise HasNoOp(f"the op takes uint8, and it is given {form.value}")
    given = {key: _plain(value) for key, value in attributes(item).items()}
    is_v2 = ".v2." in type(item).__module__
    if name == "ToTensor" and is_v2 and form in (Form.BYTES, Form.FLOATS):
        return []  # it passes over tensors
    if name == "ToDtype" and not isinstance(given["dtype"], Mapping):
        given["dtype"] = ByRole(given["dtype"])
    given = {k: _by_role(v, form) if isinstance(v, Mapping) else v for k, v in given.items()}
    if "antialias" in given:
        _adapt_resize(given, form)
    if form is Form.PIL and "fill" in given:
        given["fill"] = _rounded_down(given["fill"])
    if given.get("expand") and form is not Form.PIL:
        raise HasNoOp("a tensor expands to another size than a PIL image does")
    if name == "RandomCrop" and is_v2 and given["padding"]:
        left, right, top, bottom = given["padding"]
        given["padding"] = left, top, right, bottom
    elif name == "RandomErasing":
        given["value"] = "random" if given["value"] is None else given["value"]
        if form in (Form.PIL, Form.BYTES) and not _are_bytes(given["value"]):
            raise HasNoOp("uint8 cannot hold its value")
    elif name == "AutoAugment":
        given.pop("policies", None)
        if getattr(item, "_policies" if is_v2 else "policies") != read_policy(given["policy"]):
            raise HasNoOp("its policies have been changed")
    elif name == "RandomIoUCrop":
        given["sampler_options"] = given.pop("options")
    elif name == "ClampBoundingBoxes" and given.pop("clamping_mode") is None:
        return []
    elif name == "ConvertImageDtype":
        given |= {"scale": True, "dtype": ByRole(given["dtype"])}
    elif name == "ToPILImage" and given.pop("mode") is not None:
        raise HasNoOp("the op takes no mode")
    scaled = str(given["dtype"].image) if given.get("scale") is True else "None"
    if not any(each in scaled for each in ("float", "uint8", "None")):
        raise HasNoOp("the op scales only to floats and to uint8")
    return [op(**given)]


def _by_role(given: Mapping[Any, Any], form: Form) -> ByRole:
    """Its keys are types, and "others"."""
    by_name = {
        key
        if isinstance(key, str)
        else f"{key.__module__.partition('.')[0]}.{key.__name__}": _plain(value)
        for key, value in given.items()
    }
    image = "PIL.Image" if form is Form.PIL else "torchvision.Image"
    if form is not Form.PIL and image not in by_name:
        image = "torch.Tensor"
    kinds = (image, *(f"torchvision.{name}" for name in ("Mask", "BoundingBoxes", "KeyPoints")))
    found = [by_name.get(kind, by_name.get("others")) for kind in kinds]
    return ByRole(*found)


def _rounded_down(fill: Any) -> Any:
    """As torchvision does for Pillow."""
    if isinstance(fill, ByRole):
        return fill._replace(image=_rounded_down(fill.image))
    return fill and (tuple(map(int, fill)) if isinstance(fill, tuple) else int(fill))


def _adapt_resize(given: dict[str, Any], form: Form) -> None:
    if form is Form.PIL:
        given["antialias"] = True  # Pillow always does
    elif given["interpolation"] in ("nearest", 0):
        raise HasNoOp("on a tensor, 'nearest' picks other pixels than it does in Pillow")
    elif given["interpolation"] == "nearest-exact":
        given["antialias"] = True


def _plain(value: Any) -> Any:
    """Without tensors, enums and lists, so that the op prints as one would write it."""
    value = value.tolist() if hasattr(value, "tolist") else getattr(value, "value", value)
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _are_bytes(value: Any) -> bool:
    return all(each in range(256) for each in (value if isinstance(value, Sequence) else [value]))
