"""Numbers of records, as ranges and arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Selection = range | Indices


def as_indices(given: Any) -> Indices:
    """Any sequence of integers, as an array."""
    if isinstance(given, range):
        return np.arange(given.start, given.stop, given.step, dtype=np.int64)
    is_stream = hasattr(given, "__iter__") and not isinstance(given, Sized)
    array = np.asarray(list(given) if is_stream else given)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        what = type(given).__name__ + (f" of {array.dtype}, shape {array.shape}" * (array.ndim > 0))
        raise TypeError(f"indices must be a sequence of integers, not {what}")
    if array.dtype == np.uint64 and array.size and array.max() >= 1 << 63:
        raise IndexError(f"index {array.max()} is out of range")
    return np.require(array, np.int64, ("C", "A"))


def unmasked(key: Any, length: int) -> Any:
    """The indices that a boolean mask picks; any other key as it is."""
    if isinstance(key, list) or hasattr(key, "__array__"):
        mask = np.asarray(key)
        if mask.dtype == bool and mask.ndim == 1:
            if len(mask) != length:
                raise IndexError(f"a mask of {len(mask)} values does not fit {length} records")
            return np.flatnonzero(mask)
    return key


def pick(items: Any, indices: Selection) -> Any:
    """`items[indices]`, for a range or an array of either."""
    if is_everything(indices, len(items)):
        return indices if isinstance(items, range) and items == indices else items
    if not isinstance(items, range):
        return items[as_indices(indices)]
    if isinstance(indices, range):
        start, step = items.start, items.step
        return range(start + indices.start * step, start + indices.stop * step, indices.step * step)
    return items.start + indices * items.step


def chunks(indices: Selection, size: int) -> Iterator[Selection]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


def is_everything(selection: Selection, count: int) -> bool:
    """Whether it is all of `count` records, in order."""
    return isinstance(selection, range) and selection == range(count)
