"""Reading a part of a large array."""

from __future__ import annotations

import operator
from typing import Any

from dlstore import _core


def read_patch(view: _core.View, index: int, field: _core.Fields, part: Any) -> Any:
    """Reads the box around `part`, then lets NumPy apply steps and drop or add axes."""
    shape = view.shape(index, field)
    start, count = [0] * len(shape), list(shape)
    rest: list[Any] = []
    axis = 0
    items = part if isinstance(part, tuple) else (part,)
    indexed = sum(item is not None and item is not Ellipsis for item in items)
    if indexed > len(shape):
        raise IndexError(f"{indexed} indices are too many for an array of shape {shape}")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can have only one ellipsis")
    for item in items:
        if item is None or item is Ellipsis:
            axis += len(shape) - indexed if item is Ellipsis else 0
            rest.append(item)
            continue
        if isinstance(item, slice):
            taken = range(shape[axis])[item]
            start[axis] = min(taken[0], taken[-1]) if taken else 0
            count[axis] = abs(taken[-1] - taken[0]) + 1 if taken else 0
            rest.append(slice(None, None, taken.step))
        else:
            start[axis], count[axis] = _position(item, axis, shape[axis]), 1
            rest.append(0)
        axis += 1
    patch = view.read_box(index, field, start, count)[tuple(rest)]
    return patch if patch.flags.c_contiguous else patch.copy()


def _position(item: Any, axis: int, size: int) -> int:
    if isinstance(item, bool) or getattr(item, "ndim", 0) > 0 or not hasattr(item, "__index__"):
        raise TypeError(f"read takes integers, slices, ... and None, not {type(item).__name__}")
    position = operator.index(item)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of range for axis {axis}, of size {size}")
    return position % size
