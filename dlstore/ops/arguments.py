"""Checks of the arguments that several ops take."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlstore.ops.base import ByRole

Size = int | Sequence[int]
Fill = float | Sequence[float] | Mapping[Hashable, float | Sequence[float]] | ByRole | None
#: Ranges, a row of (low, high) for each. C picks one of them, and then a point in it.
Amounts = NDArray[np.float64]

LARGEST_SIDE = 1 << 28
#: Of a factor, an angle and the like. It keeps what C makes of them within its integers.
LARGEST_AMOUNT = 1_000_000

FILTERS = ("nearest", "bilinear", "bicubic", "random", "lanczos")
WARP_FILTERS = FILTERS[:-1]
#: torchvision's other name, and Pillow's numbers.
_FILTER_ALIASES = {"nearest-exact": "nearest", 0: "nearest", 1: "lanczos"}
_FILTER_ALIASES |= {2: "bilinear", 3: "bicubic"}


def whole_numbers(
    name: str, value: Any, counts: Sequence[int], least: int, most: int = LARGEST_SIDE
) -> tuple[int, ...]:
    try:
        found = tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    except TypeError:
        raise TypeError(f"{name} takes whole numbers, not {value!r}") from None
    if len(found) not in counts:
        raise ValueError(f"{name} takes {' or '.join(map(str, counts))} numbers, not {value!r}")
    if not all(least <= number <= most for number in found):
        raise ValueError(f"{name} must be from {least} to {most}, not {value!r}")
    return found


def whole_number(name: str, value: Any, least: int, most: int = LARGEST_SIDE) -> int:
    if isinstance(value, Sequence):
        raise TypeError(f"{name} takes a whole number, not {value!r}")
    return whole_numbers(name, value, (1,), least, most)[0]


def sides(size: Size) -> tuple[int, int]:
    found = whole_numbers("size", size, (1, 2), 1)
    return found[0], found[-1]


def number(name: str, value: Any, least: float = 0, most: float = LARGEST_AMOUNT) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} takes a number, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value!r}")
    return float(value)


def chance(value: Any, name: str = "p") -> float:
    return number(name, value, 0, 1)


def pair(name: str, value: Any, least: float, most: float) -> tuple[float, float]:
    if isinstance(value, str) or not hasattr(value, "__len__") or len(value) != 2:
        raise ValueError(f"{name} takes two numbers, not {value!r}")
    return number(name, value[0], least, most), number(name, value[1], least, most)


def bounds(
    name: str, value: Any, least: float = 0, most: float = LARGEST_AMOUNT
) -> tuple[float, float]:
    low, high = pair(name, value, least, most)
    if low > high or math.isinf(high):
        raise ValueError(f"{name} must be (low, high), finite and in that order, not {value!r}")
    return low, high


def positive_bounds(name: str, value: Any, most: float = LARGEST_AMOUNT) -> tuple[float, float]:
    if (found := bounds(name, value, 0, most))[0] == 0:
        raise ValueError(f"{name} must be above 0, not {value!r}")
    return found


def bounds_around(
    name: str, value: Any, centre: float, least: float, most: float = LARGEST_AMOUNT
) -> tuple[float, float]:
    """(low, high), or how far both lie from `centre`."""
    if not isinstance(value, numbers.Real):
        return bounds(name, value, least, most)
    reach = number(name, value, 0, most - centre)
    return max(centre - reach, least), centre + reach


def between(low: float, high: float) -> Amounts:
    return np.array([[low, high]], float)


def among(values: ArrayLike) -> Amounts:
    return np.repeat(np.asarray(values, float).reshape(-1, 1), 2, axis=1)


def filter_name(interpolation: Any, allowed: Sequence[str] = FILTERS) -> str:
    key = getattr(interpolation, "value", interpolation)  # torchvision's and Pillow's enums
    if not isinstance(key, Hashable) or (name := _FILTER_ALIASES.get(key, key)) not in allowed:
        raise ValueError(f"interpolation must be one of {tuple(allowed)}, not {interpolation!r}")
    return str(name)


def check_filters(interpolation: Any, allowed: Sequence[str] = FILTERS) -> None:
    """It may be a dict by field."""
    for each in interpolation.values() if isinstance(interpolation, Mapping) else [interpolation]:
        filter_name(each, allowed)
