"""Ops that resize."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlstore.ops import arguments, guards
from dlstore.ops.arguments import Fill, Size, among, between, sides, whole_number, whole_numbers
from dlstore.ops.base import MisfitError, Op
from dlstore.ops.chain import Chain
from dlstore.ops.crops import fill_bytes


def append_sampling(
    chain: Chain, op: str, interpolation: Any, default: str, **parameters: Any
) -> None:
    """A mean of labels means nothing, so masks take the nearest unless a dict names them."""
    name, source = arguments.filter_name(chain.own(interpolation, default)), chain.source
    is_named = isinstance(interpolation, Mapping) and chain.name in interpolation
    if name != "nearest" and chain.role == "image" and not is_named:
        others = guards.other_pictures(source, chain.group)
        if not source.kind.role and others and guards.is_named_as_mask(source):
            name = "nearest"
        else:
            guards.doubt_image(source, chain.group, "interpolated")
    never_blends = chain.holds_labels or not chain.has_pixels
    if name == "nearest" or never_blends or (chain.role == "mask" and not is_named):
        chain.append(op, filter="nearest", **parameters)
        return
    if chain.dtype == bool:
        raise MisfitError("booleans need interpolation='nearest'")
    parameters["type"] = chain.type_name()
    if name == "random":
        chain.append_any(op, [parameters | {"filter": each} for each in ("bilinear", "bicubic")])
    else:
        chain.append(op, filter=name, **parameters)


class _Resizing(Op):
    interpolation: Any
    antialias: bool = True

    def __post_init__(self) -> None:
        arguments.check_filters(self.interpolation)
        if self.antialias is not True:
            raise ValueError("resizing always antialiases, so antialias can only be True")
        self._step()

    def _step(self) -> tuple[str, dict[str, Any]]:
        """An op of csrc/ops/resize.c, and its parameters."""
        raise NotImplementedError

    def _sides(self, chain: Chain) -> tuple[int | None, ...]:
        return None, None

    def _lower(self, chain: Chain) -> None:
        chain.move()
        op, parameters = self._step()
        if chain.square_axes > 2 and "size" not in parameters:
            raise MisfitError("only the last two axes are resized, so give a (height, width)")
        self._before(chain)
        append_sampling(chain, op, self.interpolation, "bilinear", **parameters)
        chain.resize(*self._sides(chain))

    def _before(self, chain: Chain) -> None:
        pass


@dataclass(frozen=True)
class Resize(_Resizing):
    """Resizes to (height, width), or the shorter side to `size` and the longer to at most
    `max_size`. `interpolation` is "nearest", "bilinear", "bicubic", "lanczos", "random" for either
    of the middle two, or a dict of those by field.
    """

    size: Size
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def _step(self) -> tuple[str, dict[str, Any]]:
        size = whole_numbers("size", self.size, (1, 2), 1)
        if self.max_size is not None:
            if len(size) == 2:
                raise ValueError("max_size needs a size of one number, for the shorter side")
            whole_numbers("max_size", self.max_size, (1,), size[0] + 1)
        by_shorter = {"shorter": size[0], "longest": self.max_size or 0}
        return "resize", {"size": size} if len(size) == 2 else by_shorter

    def _sides(self, chain: Chain) -> tuple[int | None, ...]:
        size, (height, width) = whole_numbers("size", self.size, (1, 2), 1), chain.sides[-2:]
        if len(size) == 2:
            return size
        if not height or not width:
            return None, None
        shorter, longer = size[0], size[0] * max(height, width) // min(height, width)
        if self.max_size and longer > self.max_size:
            shorter, longer = max(self.max_size * shorter // longer, 1), self.max_size
        return (longer, shorter) if width <= height else (shorter, longer)


@dataclass(frozen=True)
class RandomResizedCrop(_Resizing):
    """Cuts a random part and resizes it to `size`. Of a JPEG, only that part is decoded.

    `scale` bounds the part's share of the area, and `ratio` its width over its height.
    """

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def _step(self) -> tuple[str, dict[str, Any]]:
        self._ranges()
        return "resize", {"size": sides(self.size)}

    def _ranges(self) -> dict[str, tuple[float, float]]:
        return {
            "area": arguments.bounds("scale", self.scale, 0, math.inf),
            "ratio": arguments.positive_bounds("ratio", self.ratio, math.inf),
        }

    def _before(self, chain: Chain) -> None:
        chain.append("area_crop", **self._ranges())

    def _sides(self, chain: Chain) -> tuple[int | None, ...]:
        return sides(self.size)


@dataclass(frozen=True)
class RandomResize(_Resizing):
    """Resizes the shorter side to a random size from `min_size` up to, but short of, `max_size`."""

    min_size: int
    max_size: int
    interpolation: Any = "bilinear"
    antialias: bool = True

    def _step(self) -> tuple[str, dict[str, Any]]:
        low = whole_number("min_size", self.min_size, 1)
        return "resize", {"shorters": between(low, whole_number("max_size", self.max_size, low))}


@dataclass(frozen=True)
class RandomShortestSize(_Resizing):
    """Resizes the shorter side to any of `min_size`, or less to keep the longer to `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool = True

    def _step(self) -> tuple[str, dict[str, Any]]:
        count = len(self.min_size) if isinstance(self.min_size, Sequence) else 1
        shorters = among(whole_numbers("min_size", self.min_size, (count or 1,), 1))
        longest = 0 if self.max_size is None else whole_number("max_size", self.max_size, 1)
        return "rescale", {"shorters": shorters, "longest": longest}


@dataclass(frozen=True)
class ScaleJitter(_Resizing):
    """Resizes to fit `target_size`, which is (width, height), times a factor from `scale_range`."""

    target_size: Sequence[int]
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def _step(self) -> tuple[str, dict[str, Any]]:
        width, height = whole_numbers("target_size", self.target_size, (2,), 1)
        factor = between(*arguments.positive_bounds("scale_range", self.scale_range))
        return "rescale", {"size": (height, width), "factor": factor}


@dataclass(frozen=True)
class Letterbox(_Resizing):
    """Resizes to fit `size` at the same aspect ratio, and pads both sides equally.

    Masks are padded with 0, unless `fill` is a dict by field.
    """

    size: Size
    fill: Fill = 114
    interpolation: Any = "bilinear"

    def _step(self) -> tuple[str, dict[str, Any]]:
        return "rescale", {"size": sides(self.size), "rounds": True}

    def _lower(self, chain: Chain) -> None:
        super()._lower(chain)
        is_given = chain.role == "image" or isinstance(self.fill, Mapping)
        if chain.is_unit and self.fill == Letterbox.fill:
            raise MisfitError("its fill is for bytes, so put it before ToTensor")
        fill = fill_bytes(chain, self.fill if is_given else 0)
        chain.append("center_crop", size=sides(self.size), fill=fill)
        chain.resize(*sides(self.size))


@dataclass(frozen=True)
class ResizeToBucket(_Resizing):
    """Resizes to cover the (height, width) whose aspect ratio is nearest, and crops to that.

    `buckets` may be the BucketBatchSampler that makes the batches. `crop` is "random" or "center".
    """

    buckets: Any
    interpolation: Any = "bilinear"
    crop: str = "random"

    def __post_init__(self) -> None:
        given = getattr(self.buckets, "buckets", self.buckets)
        if not hasattr(given, "__len__") or not len(given):
            raise TypeError(f"buckets takes a list of (height, width), not {self.buckets!r}")
        rows = given.tolist() if isinstance(given, np.ndarray) else given
        checked = tuple(whole_numbers("a bucket", each, (2,), 1) for each in rows)
        object.__setattr__(self, "buckets", checked)
        super().__post_init__()

    def __repr__(self) -> str:
        return f"ResizeToBucket(<{len(self.buckets)} buckets>)"

    def _step(self) -> tuple[str, dict[str, Any]]:
        if self.crop not in ("random", "center"):
            raise ValueError(f"crop must be 'random' or 'center', not {self.crop!r}")
        buckets = np.array(self.buckets, np.int64)
        return "bucket", {"buckets": buckets, "is_centred": self.crop == "center"}

    def _lower(self, chain: Chain) -> None:
        if chain.moves:
            raise MisfitError(
                "the sampler goes by the stored size, so it must be the first geometry"
            )
        super()._lower(chain)
        chain.is_bucketed = chain.has_pixels
