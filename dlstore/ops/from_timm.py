"""The ops for timm's transforms."""

from __future__ import annotations

import math
import sys
from typing import Any

from dlstore.ops import timm_policies
from dlstore.ops.arguments import chance, filter_name, number, whole_number
from dlstore.ops.base import Op
from dlstore.ops.erasing import RandomErasing
from dlstore.ops.foreign import MIXERS, Form, HasNoOp, attributes, name_of
from dlstore.ops.mixing import TimmMixup
from dlstore.ops.policies import MOST_LAYERS
from dlstore.ops.resizes import RandomResizedCrop
from dlstore.ops.timm_policies import Magnitudes, TimmPolicy, Transform
from dlstore.ops.values import PILToTensor, ToDtype, ToTensor

MAKE_TENSORS = ("timm.MaybeToTensor", "timm.MaybePILToTensor", "timm.ToTensor", "timm.ToNumpy")


def lower(name: str, item: Any, form: Form) -> list[Op]:
    """An attribute that is not known here is a TypeError."""
    given = attributes(item)
    if name == "timm.MaybeToTensor":
        return [ToTensor(**given)] if form in (Form.PIL, Form.UNKNOWN) else []
    if name in ("timm.MaybePILToTensor", "timm.ToNumpy"):
        return [PILToTensor(**given)]
    if name == "timm.ToTensor":
        return [PILToTensor(), ToDtype(**given)]
    if name in MIXERS:
        given.pop("mixup_enabled", None)  # FastCollateMixup has it as a property
        return [TimmMixup(prob=given.pop("mix_prob"), **given)._following(item)]
    if name == "timm.RandomErasing":
        return [_erasing(form, **given)]
    make: Any = _ON_IMAGES.get(name)
    if make is None:
        raise HasNoOp("there is no op for it")
    if form is not Form.PIL:
        raise HasNoOp(f"it is meant for a PIL image, and it is given {form.value}")
    return [make(**given)]


def _interpolation(given: Any) -> str:
    if not isinstance(given, list | tuple):
        return filter_name(given)
    if sorted(map(filter_name, given)) != ["bicubic", "bilinear"]:
        raise HasNoOp("the op chooses only between bilinear and bicubic")
    return "random"


def _crop(size: Any, scale: Any, ratio: Any, interpolation: Any) -> Op:
    return RandomResizedCrop(size, scale, ratio, _interpolation(interpolation))


def _erasing(
    form: Form,
    probability: float,
    min_area: float,
    max_area: float,
    log_aspect_ratio: tuple[float, float],
    min_count: int,
    max_count: int,
    rand_color: bool,
    per_pixel: bool,
    # These matter only to a batch, or are told by the others.
    num_splits: int,
    mode: str,
    device: Any,
) -> Op:
    value: Any = "random" if per_pixel else "random_color" if rand_color else 0
    if value and form is Form.BYTES:
        raise HasNoOp("uint8 cannot hold its noise")
    ratio = tuple(map(math.exp, log_aspect_ratio))
    count = min_count if min_count == max_count else (min_count, max_count)
    return RandomErasing(probability, (min_area, max_area), ratio, value, count=count)


def _transform(
    name: str,
    aug_fn: Any,
    level_fn: Any,
    prob: float,
    magnitude: float,
    hparams: dict[str, Any],
    kwargs: dict[str, Any],
    magnitude_std: float,
    magnitude_max: float | None,
) -> Transform:
    tables = sys.modules["timm.data.auto_augment"]
    functions = (tables.NAME_TO_OP.get(name), tables.LEVEL_TO_ARG.get(name))
    is_timms = all(each is None or each.__module__ == tables.__name__ for each in functions)
    if name not in timm_policies.NAMES or (aug_fn, level_fn) != functions or not is_timms:
        raise HasNoOp(f"there is no op for its transform {name}")
    most = number("magnitude_max", magnitude_max or 10)
    magnitudes = Magnitudes(number("magnitude", magnitude), magnitude_std, most)
    pixels, share = hparams.get("translate_const", 250), hparams.get("translate_pct", 0.45)
    return Transform(name, chance(min(prob, 1)), magnitudes, pixels, share)


def _policy(options: list[list[Any]], layers: int) -> Op:
    steps = [step for option in options for step in option]
    if any(name_of(step) != "timm.AugmentOp" or step.kwargs != steps[0].kwargs for step in steps):
        raise HasNoOp("its transforms have been changed")
    if not steps or steps[0].kwargs.keys() != {"resample", "fillcolor"}:
        raise HasNoOp("its transforms have been changed")
    interpolation, fill = _interpolation(steps[0].kwargs["resample"]), steps[0].kwargs["fillcolor"]
    if not isinstance(fill, tuple):  # Pillow takes a name too, and one number for a packed colour
        raise HasNoOp("its fill is not a number for each channel")
    made = [[_transform(**attributes(step)) for step in option] for option in options]
    layers = whole_number("num_layers", layers, 0, MOST_LAYERS)
    return TimmPolicy(made, layers, interpolation, fill[0] if len(set(fill)) == 1 else fill)


def _rand_augment(ops: list[Any], num_layers: int, choice_weights: Any) -> Op:
    if choice_weights is not None:
        raise HasNoOp("the op does not weigh its transforms")
    return _policy([[step] for step in ops], num_layers)


_ON_IMAGES = {
    "timm.RandomResizedCropAndInterpolation": _crop,
    "timm.RandAugment": _rand_augment,
    "timm.AutoAugment": lambda policy: _policy(policy, 1),
}
