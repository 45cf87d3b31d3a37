"""Ops that change the colours of images of bytes, or blur and sharpen them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from dlstore.ops import arguments
from dlstore.ops.arguments import Amounts, among, between
from dlstore.ops.base import MisfitError, Op
from dlstore.ops.chain import Chain
from dlstore.ops.choices import Choice, Options, RandomApply, RandomChoice

Jitter = float | Sequence[float] | None

_LARGEST_KERNEL = 1001


def _takes_bytes(chain: Chain) -> bool:
    """False for a field that is left alone."""
    if not chain.is_image():
        return False
    if chain.holds_labels:
        raise MisfitError("its values are palette indices or bits; pass decode={field: 'RGB'}")
    if chain.dtype != "uint8":
        raise MisfitError("it takes uint8, so put it before ToTensor")
    return True


def _takes_colour(chain: Chain) -> bool:
    if (takes := _takes_bytes(chain)) and chain.channels not in (1, 3):
        raise MisfitError("it takes H x W, or H x W x 3; pass decode={field: 'RGB'}")
    if takes and chain.mode not in ("", "L", "RGB"):
        raise MisfitError(f"it takes grey or RGB, not {chain.mode}")
    return takes


@dataclass(frozen=True, eq=False)
class Adjust(Op):
    """An op of csrc/ops/colour.c, or "sharpness", and the amounts that it draws from."""

    name: str
    amounts: Amounts = field(default_factory=lambda: among([]))

    def _lower(self, chain: Chain) -> None:
        if _takes_colour(chain):
            chain.append(self.name, amount=self.amounts)


INVERT = Adjust("solarize", among([0]))


def _jitters(op: ColorJitter | RandomPhotometricDistort) -> dict[str, Adjust]:
    found = {}
    for name in ("brightness", "contrast", "saturation", "hue"):
        if (given := getattr(op, name)) is None:
            continue
        limits = (0, -0.5, 0.5) if name == "hue" else (1, 0)
        low, high = arguments.bounds_around(name, given, *limits)
        if not low == high == limits[0]:
            found[name] = Adjust(name, between(low, high) * (255 if name == "hue" else 1))
    return found


@dataclass(frozen=True)
class ColorJitter(Choice):
    """Changes these four by random amounts, in a random order.

    Each is (low, high), or how far both lie from no change. `hue` is in turns, and the others are
    factors.
    """

    brightness: Jitter = None
    contrast: Jitter = None
    saturation: Jitter = None
    hue: Jitter = None

    def __post_init__(self) -> None:
        _jitters(self)

    def _options(self) -> Options:
        orders = list(itertools.permutations(_jitters(self).values()))
        return [(1 / len(orders), order) for order in orders]


@dataclass(frozen=True)
class RandomPhotometricDistort(Op):
    """SSD's: changes each of these, and reorders the channels, with probability `p`."""

    brightness: Jitter = (0.875, 1.125)
    contrast: Jitter = (0.5, 1.5)
    saturation: Jitter = (0.5, 1.5)
    hue: Jitter = (-0.05, 0.05)
    p: float = 0.5

    def __post_init__(self) -> None:
        _jitters(self)
        arguments.chance(self.p)

    def _lower(self, chain: Chain) -> None:
        jitters = _jitters(self) | {"order": Adjust("reorder_channels", among(range(6)))}

        def maybe(*names: str) -> list[Op]:
            return [RandomApply([jitters[name]], self.p) for name in names if name in jitters]

        orders = [maybe("contrast", "saturation", "hue"), maybe("saturation", "hue", "contrast")]
        chain.extend([*maybe("brightness"), RandomChoice(orders), *maybe("order")])


@dataclass(frozen=True)
class Grayscale(Op):
    """Turns colours into their luma, as H x W, or as H x W x 3 if `num_output_channels` is 3."""

    num_output_channels: int = 1

    def __post_init__(self) -> None:
        if self.num_output_channels not in (1, 3):
            given = self.num_output_channels
            raise ValueError(f"num_output_channels must be 1 or 3, not {given!r}")

    def _lower(self, chain: Chain) -> None:
        count = int(self.num_output_channels)
        if _takes_colour(chain) and 3 in (count, chain.channels):
            chain.append("grey", amount=among([count]))
            chain.shape = (*chain.shape[:2], 3) if count == 3 else chain.shape[:2]
            chain.mode = chain.mode and ("RGB" if count == 3 else "L")


class _Sometimes(Choice):
    p: float

    def __post_init__(self) -> None:
        self._options()

    def _options(self) -> Options:
        return [(arguments.chance(self.p), [self._op()])]

    def _op(self) -> Op:
        raise NotImplementedError


class _Desaturate(Op):
    def _lower(self, chain: Chain) -> None:
        Grayscale(3 if chain.channels == 3 else 1)._lower(chain)


@dataclass(frozen=True)
class RandomGrayscale(_Sometimes):
    """Turns colours into their luma with probability `p`. The number of channels stays."""

    p: float = 0.1

    def _op(self) -> Op:
        return _Desaturate()


@dataclass(frozen=True)
class RandomInvert(_Sometimes):
    """Turns x into 255 - x, with probability `p`."""

    p: float = 0.5

    def _op(self) -> Op:
        return INVERT


@dataclass(frozen=True)
class RandomSolarize(_Sometimes):
    """Inverts the values from `threshold` up, with probability `p`."""

    threshold: float
    p: float = 0.5

    def _op(self) -> Op:
        if 0 < (threshold := arguments.number("threshold", self.threshold, 0, 256)) < 1:
            raise ValueError(f"threshold is for bytes, from 0 to 255, so {threshold} inverts all")
        return Adjust("solarize", among([threshold]))


@dataclass(frozen=True)
class RandomPosterize(_Sometimes):
    """Keeps the highest `bits` of each value, with probability `p`."""

    bits: int
    p: float = 0.5

    def _op(self) -> Op:
        return Adjust("posterize", among([arguments.whole_number("bits", self.bits, 0, 8)]))


@dataclass(frozen=True)
class RandomAutocontrast(_Sometimes):
    """Stretches each channel to run from 0 to 255, with probability `p`."""

    p: float = 0.5

    def _op(self) -> Op:
        return Adjust("autocontrast")


@dataclass(frozen=True)
class RandomEqualize(_Sometimes):
    """Flattens each channel's histogram, with probability `p`."""

    p: float = 0.5

    def _op(self) -> Op:
        return Adjust("equalize")


@dataclass(frozen=True)
class RandomAdjustSharpness(_Sometimes):
    """With probability `p`: a `sharpness_factor` of 0 smooths, 1 changes nothing, 2 sharpens."""

    sharpness_factor: float
    p: float = 0.5

    def _op(self) -> Op:
        factor = arguments.number("sharpness_factor", self.sharpness_factor)
        return Adjust("sharpness", among([factor]))


@dataclass(frozen=True)
class GaussianBlur(Op):
    """Blurs with a kernel of `kernel_size`, a side or (width, height), mirroring at the edges.

    `sigma` is one number, or (low, high) to draw from.
    """

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        self._radius(), self._sigmas()

    def _radius(self) -> tuple[int, int]:
        sides = arguments.whole_numbers("kernel_size", self.kernel_size, (1, 2), 1, _LARGEST_KERNEL)
        if not all(side % 2 for side in sides):
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size!r}")
        return sides[-1] // 2, sides[0] // 2

    def _sigmas(self) -> Amounts:
        given = self.sigma if isinstance(self.sigma, Sequence) else [self.sigma]
        return between(
            *arguments.positive_bounds("sigma", [*given] * 2 if len(given) == 1 else given)
        )

    def _lower(self, chain: Chain) -> None:
        if _takes_bytes(chain):
            chain.append("blur", amount=self._sigmas(), radius=self._radius())
