"""COCO's segmentations as masks. pycocotools draws them, but trusts its input, so it is checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.sources import require

# pycocotools allocates memory by the length of an edge.
_FARTHEST = 1e6


class MaskDrawer:
    def __init__(self) -> None:
        self._library = require("pycocotools.mask")

    def draw(self, segmentation: Any, height: int, width: int) -> NDArray[np.uint8] | int:
        """Gives 0 for an empty mask. The `ValueError` says what is wrong."""
        if not segmentation:
            return 0
        if isinstance(segmentation, dict):
            runs = {"counts": _runs(segmentation, height, width), "size": [height, width]}
            rle = self._library.frPyObjects(runs, height, width)
        elif points := [_points(p) for p in polygons_of(segmentation) if not is_degenerate(p)]:
            rle = self._library.merge(self._library.frPyObjects(points, height, width))
        else:
            return 0
        mask: NDArray[np.uint8] = self._library.decode(rle)
        return mask


def polygons_of(segmentation: Any) -> Sequence[Any]:
    """Some tools write a lone polygon without the list around it."""
    if not segmentation or isinstance(segmentation, dict):
        return []
    is_lone = not isinstance(segmentation, list) or isinstance(segmentation[0], int | float)
    return [segmentation] if is_lone else segmentation


def is_degenerate(polygon: Any) -> bool:
    """It has no area. pycocotools would take two points for a box."""
    is_list = isinstance(polygon, list)
    return is_list and len(polygon) < 6 and not any(isinstance(x, list | dict) for x in polygon)


def whole_number(value: Any) -> int | None:
    """Some tools write 3.0 or "3"."""
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 19:
        return int(value)
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole and abs(value) < 2**63 else None


def _points(polygon: Any) -> list[float]:
    try:
        points = np.array(polygon, np.float64)
    except (TypeError, ValueError, OverflowError):
        points = np.array(0)
    if points.ndim != 1 or len(points) % 2 or not (np.abs(points) < _FARTHEST).all():
        raise ValueError(f"a polygon is not a list x, y, x, y... of pixels: {polygon!r:.60}")
    return list(points.tolist())


def _runs(rle: dict[str, Any], height: int, width: int) -> list[int]:
    size, counts = rle.get("size"), rle.get("counts")
    if _whole_numbers(size) != [height, width]:
        raise ValueError(f"its RLE has the size {size!r:.40}, but the image's is {[height, width]}")
    runs = _expand(counts) if isinstance(counts, str) else _whole_numbers(counts)
    if min(runs, default=0) < 0 or sum(runs) != height * width:
        raise ValueError("the counts of its RLE do not add up to the image's pixels")
    return runs


def _whole_numbers(values: Any) -> list[int]:
    """With -1 for whatever is none."""
    numbers = map(whole_number, values) if isinstance(values, list) else [None]
    return [-1 if number is None else number for number in numbers]


def _expand(text: str) -> list[int]:
    """The runs of a compressed RLE, which pycocotools has no way to show.

    A character holds five bits and a flag for more. From the fourth on, a number is the difference
    from the run two before.
    """
    runs: list[int] = []
    number = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        number |= (code & 31) << bits
        bits += 5
        if not code & 32:
            number -= (code & 16) << (bits - 4)  # The top bit is the sign.
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs
