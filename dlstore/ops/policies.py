"""torchvision's learned and random policies, as choices among colour ops and warps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.ops import arguments
from dlstore.ops.arguments import WARP_FILTERS, Fill, among
from dlstore.ops.base import ByRole, Op
from dlstore.ops.chain import Chain
from dlstore.ops.choices import RandomApply, RandomChoice
from dlstore.ops.colour import INVERT, Adjust
from dlstore.ops.learned_policies import POLICIES, read_policy
from dlstore.ops.warps import Warp

Levels = NDArray[np.float64]

MOST_LAYERS = 100
_MOST_BINS = 10_000
_ENHANCERS = {"Brightness": "brightness", "Color": "saturation"}
_ENHANCERS |= {"Contrast": "contrast", "Sharpness": "sharpness"}
_NAMES = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", *_ENHANCERS),
    *("Posterize", "Solarize", "AutoContrast", "Equalize"),
)


def either_sign(values: Levels) -> Levels:
    return np.concatenate([values, -values])


class Policy(Op):
    """Its transforms are made for each field, since a mask has a fill of its own."""

    interpolation: Any
    fill: Fill

    def __post_init__(self) -> None:
        arguments.check_filters(self.interpolation, WARP_FILTERS)

    def _layers(self, transforms: Transforms) -> list[Op]:
        raise NotImplementedError

    def _lower(self, chain: Chain) -> None:
        fill = self.fill if chain.is_image() or isinstance(self.fill, Mapping | ByRole) else 0
        chain.extend(self._layers(Transforms(self.interpolation, fill)))


@dataclass(frozen=True)
class Transforms:
    """Makes the ops that policies name. Each draws one of the `values` that it is given."""

    interpolation: Any
    fill: Fill

    def warp(self, name: str, values: Levels, **options: Any) -> Op:
        """For Rotate, in degrees; ShearX and ShearY, by slopes; TranslateX and TranslateY."""
        axis = name[-1].lower()
        if name == "Rotate":
            options["angle"] = among(-values)
        elif name.startswith("Shear"):  # about the top left corner
            options |= {f"shear_{axis}": among(np.degrees(np.arctan(values))), "has_centre": True}
        else:
            options[f"shift_{axis}"] = among(values)
        return Warp(options, self.interpolation, self.fill)

    def colour(self, name: str, values: Levels) -> Op:
        return (
            INVERT
            if name == "Invert"
            else Adjust(_ENHANCERS.get(name, name.lower()), among(values))
        )

    def at_levels(self, name: str, levels: Levels, is_wide: bool = False) -> list[Op]:
        """With torchvision's magnitudes, for levels from 0 to 1."""
        signed = either_sign(levels)
        if name == "Identity":
            return []
        if name == "Rotate":
            return [self.warp(name, signed * (135 if is_wide else 30))]
        if name.startswith("Shear"):
            return [self.warp(name, signed * (0.99 if is_wide else 0.3))]
        if name.startswith("Translate"):
            shifts = signed * (32 if is_wide else 150 / 331)
            rule = {"shift_is_share": not is_wide, "shift_rounding": "towards_zero"}
            return [self.warp(name, shifts, **rule)]
        if name == "Posterize":
            return [self.colour(name, 8 - np.rint(levels * (6 if is_wide else 4)))]
        if name == "Solarize":
            return [self.colour(name, np.round(255 * (1 - levels), 9))]
        return [self.colour(name, 1 + signed * (0.99 if is_wide else 0.9))]


def _levels(bins: Any) -> Levels:
    return np.linspace(0, 1, arguments.whole_number("num_magnitude_bins", bins, 2, _MOST_BINS))


@dataclass(frozen=True)
class RandAugment(Policy):
    """Applies `num_ops` of 14 transforms, each at `magnitude` out of `num_magnitude_bins`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.whole_number("num_ops", self.num_ops, 0, MOST_LAYERS)
        arguments.whole_number(
            "magnitude", self.magnitude, 0, len(_levels(self.num_magnitude_bins)) - 1
        )

    def _layers(self, transforms: Transforms) -> list[Op]:
        level = _levels(self.num_magnitude_bins)[[self.magnitude]]
        return [RandomChoice([transforms.at_levels(name, level) for name in _NAMES])] * self.num_ops


@dataclass(frozen=True)
class TrivialAugmentWide(Policy):
    """Applies one of 14 transforms, at one of `num_magnitude_bins` magnitudes."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _levels(self.num_magnitude_bins)

    def _layers(self, transforms: Transforms) -> list[Op]:
        levels = _levels(self.num_magnitude_bins)
        return [RandomChoice([transforms.at_levels(name, levels, True) for name in _NAMES])]


@dataclass(frozen=True)
class AutoAugment(Policy):
    """Applies one of the 25 pairs of transforms learned on "imagenet", "cifar10" or "svhn"."""

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Fill = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._name() not in tuple(POLICIES):
            raise ValueError(f"policy must be one of {tuple(POLICIES)}, not {self.policy!r}")

    def _name(self) -> Any:
        return getattr(self.policy, "value", self.policy)  # torchvision's enum

    def _layers(self, transforms: Transforms) -> list[Op]:
        pairs = [
            [
                RandomApply(transforms.at_levels(name, _levels(10)[[level or 0]]), chance)
                for name, chance, level in pair
            ]
            for pair in read_policy(self._name())
        ]
        return [RandomChoice(pairs)]
