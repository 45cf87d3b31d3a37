"""Ops that look at a sample's boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from dlstore.ops import arguments
from dlstore.ops.base import MisfitError, Op
from dlstore.ops.chain import Chain
from dlstore.values.kinds import BOX_FORMATS

_MOST_TRIALS = 1000


def _need_boxes(chain: Chain) -> None:
    if not any(each.kind.role == "boxes" for each in chain.group):
        raise MisfitError(
            "it needs boxes under its key; say which field has them, as in kinds={'boxes': 'xyxy'}"
        )


def _follow_boxes(chain: Chain) -> None:
    _need_boxes(chain)
    first, *others = (each for each in chain.group if each.kind.role == "boxes")
    if others or chain.source.boxes not in (None, first):
        raise MisfitError("it takes one field of boxes, and there are several")
    chain.move()
    chain.source.boxes = first


@dataclass(frozen=True)
class RandomIoUCrop(Op):
    """SSD's crop, which overlaps a box by one of `sampler_options`, of which 1 means no crop.

    Boxes whose centres it leaves out become empty, for SanitizeBoundingBoxes to drop.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    def __post_init__(self) -> None:
        self._parameters()

    def _parameters(self) -> dict[str, Any]:
        given = self.sampler_options
        overlaps = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1) if given is None else given
        if not len(overlaps):
            raise ValueError("sampler_options needs at least one overlap")
        scale, ratio = (
            (self.min_scale, self.max_scale),
            (self.min_aspect_ratio, self.max_aspect_ratio),
        )
        return {
            "scale": arguments.positive_bounds("(min_scale, max_scale)", scale, 1),
            "ratio": arguments.positive_bounds("(min_aspect_ratio, max_aspect_ratio)", ratio),
            "overlaps": arguments.among([arguments.number("sampler_options", o) for o in overlaps]),
            "trials": arguments.whole_number("trials", self.trials, 1, _MOST_TRIALS),
        }

    def _lower(self, chain: Chain) -> None:
        _follow_boxes(chain)
        chain.append("iou_crop", **self._parameters())
        chain.resize(None, None)
        chain.has_empty_boxes = chain.role == "boxes"


@dataclass(frozen=True)
class SanitizeBoundingBoxes(Op):
    """Drops boxes that are too small or stick out, with their labels, keypoints and masks."""

    min_size: float = 1.0
    min_area: float = 1.0
    labels_getter: Any = field(default="default", repr=False)

    def __post_init__(self) -> None:
        (
            arguments.number("min_size", self.min_size),
            arguments.number("min_area", self.min_area, 0, 1e18),
        )

    def _lower(self, chain: Chain) -> None:
        _follow_boxes(chain)
        chain.append("sanitize", least_side=float(self.min_size), least_area=float(self.min_area))
        chain.has_empty_boxes, chain.source.drops_rows = False, chain.source.has_rows
        if chain.source.has_rows and chain.has_pixels:
            chain.outer = (None, *chain.outer[1:])
        elif chain.source.has_rows:
            chain.shape = (None, *chain.shape[1:])


@dataclass(frozen=True)
class ClampBoundingBoxes(Op):
    """Cuts off what boxes have outside the image."""

    def _lower(self, chain: Chain) -> None:
        _need_boxes(chain)
        chain.move()
        chain.append("clamp")


@dataclass(frozen=True)
class ConvertBoundingBoxFormat(Op):
    """To "xyxy", "xywh" or "cxcywh". `normalize` divides by the image's width and height."""

    format: Any
    _: KW_ONLY
    normalize: bool = False

    def __post_init__(self) -> None:
        self._name()

    def _name(self) -> str:
        if (name := str(getattr(self.format, "value", self.format)).lower()) not in BOX_FORMATS:
            raise ValueError(f"format must be one of {BOX_FORMATS}, not {self.format!r}")
        return name

    def _lower(self, chain: Chain) -> None:
        _need_boxes(chain)
        if self.normalize:
            chain.move()
        if chain.role == "boxes":
            chain.box_format = self._name()
            chain.normalizes |= bool(self.normalize)
