"""Ops that crop, resize and flip."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dlstore.ops.chain import Chain, MisfitError, Op, item_bytes

Size = int | Sequence[int]
Fill = float | Sequence[float]

FILTERS = ("nearest", "bilinear", "bicubic")
#: torchvision's other name, and Pillow's numbers.
FILTER_ALIASES = {"nearest-exact": "nearest", 0: "nearest", 2: "bilinear", 3: "bicubic"}
BORDERS = ("constant", "edge", "reflect", "symmetric")
LARGEST_SIDE = 1 << 28


def _whole_numbers(name: str, value: Any, counts: Sequence[int], least: int) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    except TypeError:
        raise TypeError(f"{name} takes whole numbers, not {value!r}") from None
    if len(numbers) not in counts:
        raise ValueError(f"{name} takes {' or '.join(map(str, counts))} numbers, not {value!r}")
    if not all(least <= number <= LARGEST_SIDE for number in numbers):
        raise ValueError(f"{name} must be from {least} to {LARGEST_SIDE}, not {value!r}")
    return numbers


def _sides(size: Size) -> tuple[int, int]:
    numbers = _whole_numbers("size", size, (1, 2), 1)
    return numbers[0], numbers[-1]


def _range(name: str, value: Sequence[float]) -> tuple[float, float]:
    if len(value) != 2 or not 0 <= value[0] <= value[1] < math.inf:
        raise ValueError(f"{name} must be (low, high) with 0 <= low <= high, not {value!r}")
    return float(value[0]), float(value[1])


def _filter(interpolation: Any) -> str:
    key = getattr(interpolation, "value", interpolation)  # torchvision's and Pillow's enums
    if (name := FILTER_ALIASES.get(key, key)) not in FILTERS:
        raise ValueError(
            f"interpolation must be 'nearest', 'bilinear' or 'bicubic', not {interpolation!r}"
        )
    return str(name)


def _check_resampling(interpolation: Any, antialias: bool) -> None:
    for each in interpolation.values() if isinstance(interpolation, Mapping) else [interpolation]:
        _filter(each)
    if antialias is not True:
        raise ValueError("resizing always antialiases, so antialias can only be True")


def _append_resize(chain: Chain, interpolation: Any, **sides: Any) -> None:
    name = _filter(chain.own(interpolation, "bilinear"))
    if name == "nearest" or chain.holds_labels:  # as in Pillow: a mean of indices means nothing
        chain.append("resize", filter="nearest", **sides)
    elif chain.dtype == bool:
        raise MisfitError("booleans need interpolation='nearest'")
    else:
        chain.append("resize", filter=name, type=chain.type_name(), **sides)


@dataclass(frozen=True)
class CenterCrop(Op):
    """Cuts `size`, a side or (height, width), from the middle; pads a smaller input with zeros."""

    size: Size

    def __post_init__(self) -> None:
        _sides(self.size)

    def _lower(self, chain: Chain) -> None:
        chain.need_picture()
        chain.append("center_crop", size=_sides(self.size))
        chain.resize(*_sides(self.size))


@dataclass(frozen=True)
class RandomCrop(Op):
    """Cuts `size` from a random place. Of a large array, only that patch is read.

    `padding` is for all sides, (left and right, top and bottom), or (left, top, right, bottom).
    `fill` is a number, one for each channel, or a dict of those by field.
    """

    size: Size
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: Fill | Mapping[Hashable, Fill] = 0
    padding_mode: str = "constant"

    _is_random = True

    def __post_init__(self) -> None:
        _sides(self.size)
        self._padding()
        if self.padding_mode not in BORDERS:
            raise ValueError(f"padding_mode must be one of {BORDERS}, not {self.padding_mode!r}")

    def _padding(self) -> tuple[tuple[int, int], tuple[int, int]]:
        given = 0 if self.padding is None else self.padding
        left, top, right, bottom = (_whole_numbers("padding", given, (1, 2, 4), 0) * 4)[:4]
        return (top, bottom), (left, right)

    def _lower(self, chain: Chain) -> None:
        chain.need_picture()
        size, padding = _sides(self.size), self._padding()
        for have, added, wanted in zip(chain.shape, padding, size, strict=False):
            if have is not None and have + sum(added) < wanted and not self.pad_if_needed:
                raise MisfitError("the crop is larger; pass pad_if_needed=True, or Resize first")
        fill = item_bytes(chain.own(self.fill, 0), chain.dtype)
        if len(fill) // chain.dtype.itemsize not in (1, chain.channels):
            raise MisfitError("fill must be one number, or one for each channel")
        chain.append(
            "random_crop",
            size=size,
            padding=padding,
            pad_if_needed=bool(self.pad_if_needed),
            border=self.padding_mode,
            fill=fill,
        )
        chain.resize(*size)


@dataclass(frozen=True)
class Resize(Op):
    """Resizes to (height, width), or the shorter side to `size` and the longer to at most
    `max_size`. `interpolation` is "nearest", "bilinear" or "bicubic", or a dict of those by field.
    """

    size: Size
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        _check_resampling(self.interpolation, self.antialias)
        shorter, width = self._size()
        if self.max_size is not None:
            if width:
                raise ValueError("max_size needs a size of one number, for the shorter side")
            _whole_numbers("max_size", self.max_size, (1,), shorter + 1)

    def _size(self) -> tuple[int, int]:
        numbers = (*_whole_numbers("size", self.size, (1, 2), 1), 0)
        return numbers[0], numbers[1]

    def _lower(self, chain: Chain) -> None:
        chain.need_picture()
        size = self._size()
        sides = {"size": size} if size[1] else {"shorter": size[0], "longest": self.max_size or 0}
        _append_resize(chain, self.interpolation, **sides)
        height, width = chain.shape[:2]
        if size[1]:
            chain.resize(*size)
        elif not height or not width:
            chain.resize(None, None)
        else:
            shorter, longer = size[0], size[0] * max(height, width) // min(height, width)
            if self.max_size and longer > self.max_size:
                shorter, longer = max(self.max_size * shorter // longer, 1), self.max_size
            chain.resize(*((longer, shorter) if width <= height else (shorter, longer)))


@dataclass(frozen=True)
class RandomResizedCrop(Op):
    """Cuts a random part and resizes it to `size`. Of a JPEG, only that part is decoded.

    `scale` bounds the part's share of the area, and `ratio` its width over its height.
    """

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    _is_random = True

    def __post_init__(self) -> None:
        _sides(self.size)
        _range("scale", self.scale)
        if _range("ratio", self.ratio)[0] == 0:
            raise ValueError(f"ratio must be above 0, not {self.ratio!r}")
        _check_resampling(self.interpolation, self.antialias)

    def _lower(self, chain: Chain) -> None:
        chain.need_picture()
        chain.append(
            "area_crop", area=_range("scale", self.scale), ratio=_range("ratio", self.ratio)
        )
        _append_resize(chain, self.interpolation, size=_sides(self.size))
        chain.resize(*_sides(self.size))


@dataclass(frozen=True)
class _Flip(Op):
    p: float = 0.5

    _is_random = True

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {self.p!r}")


class RandomHorizontalFlip(_Flip):
    """Swaps left and right with probability `p`."""

    def _lower(self, chain: Chain) -> None:
        chain.need_picture()
        chain.append("flip", axis=1, chance=float(self.p))


class RandomVerticalFlip(_Flip):
    """Swaps top and bottom with probability `p`."""

    def _lower(self, chain: Chain) -> None:
        chain.need_picture()
        chain.append("flip", axis=0, chance=float(self.p))
