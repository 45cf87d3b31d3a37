"""A dataset as a table: making a column to add, and splitting the rows."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.store.writer import StoreWriter
from dlstore.support.arguments import whole_number
from dlstore.values.encoding import convert
from dlstore.views.base import hash_of
from dlstore.views.reader import Reader
from dlstore.views.rows import Rows
from dlstore.views.shards import Shards


def column_reader(values: Any, subject: str) -> Reader:
    """An array of numbers stays one. Anything else is packed into a store in memory."""
    is_column = isinstance(values, Sized) and getattr(values, "ndim", 1) > 0
    if not is_column or isinstance(values, str | bytes | Mapping | set | frozenset):
        raise TypeError(f"{subject} needs an item for each record, not one {type(values).__name__}")
    if hasattr(values, "__array__"):
        is_ours = isinstance(values, np.ndarray) or hasattr(values, "detach")
        array = np.asarray(convert(values) if is_ours else values)
        if array.dtype.kind not in "OSUT":
            # The caller may change an array later, but a mapped file may not fit in memory.
            return Reader(Rows(array if isinstance(values, np.memmap) else array.copy()))
        values = array.tolist()
    with StoreWriter.temporary(None) as writer:
        try:
            writer.extend(values)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{subject}: {error}") from None
        return Reader(Shards(writer.finish()))


def random_mask(count: int, size: float, seed: int) -> NDArray[np.bool_]:
    """True for `size` of `count` records. Users keep their splits, so it must never change."""
    if isinstance(size, bool) or not isinstance(size, numbers.Real):
        raise TypeError(f"split takes a share such as 0.1, or a number of records, not {size!r}")
    is_share = not isinstance(size, numbers.Integral)
    if is_share and not 0 < size < 1:
        raise ValueError(f"the share to split off must be between 0 and 1, not {size}")
    taken = max(round(size * count), 1) if is_share else int(size)
    if not 0 < taken < count:
        raise ValueError(f"splitting {taken:,} of {count:,} records off would leave a part empty")
    key = int.from_bytes(hash_of("split", whole_number("seed", seed, None))[:8], "little")
    mask = np.zeros(count, bool)
    mask[_core.order_records((count, key, 0, 1, 1, None), 0, 1, taken)] = True
    return mask
