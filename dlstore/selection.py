"""Which of the stored records a dataset stands for."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Selection = range | Indices


def as_positions(given: Any) -> Indices:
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
    """The positions that a boolean mask picks; any other key as it is."""
    if isinstance(key, list) or hasattr(key, "__array__"):
        mask = np.asarray(key)
        if mask.dtype == bool and mask.ndim == 1:
            if len(mask) != length:
                raise IndexError(f"a mask of {len(mask)} values does not fit {length} records")
            return np.flatnonzero(mask)
    return key


def for_core(selection: Selection) -> tuple[int, int, int] | Indices:
    if isinstance(selection, range):
        length = len(selection)
        return selection.start, selection.step if length > 1 else 1, length
    return selection


def is_everything(selection: Selection, count: int) -> bool:
    """Whether it is all of `count` records, in order."""
    return isinstance(selection, range) and selection == range(count)
