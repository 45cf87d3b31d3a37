"""Ops that shape the batch, not a sample."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.ops.chain import Chain, MisfitError, Op, item_bytes


@dataclass(frozen=True, init=False)
class Views(Op):
    """Makes a view of the field with each list of ops, from one read; the batch has a list.

    Ops before it are shared, draws and all. Ops after it apply to each view independently.
    """

    views: tuple[tuple[object, ...], ...]

    def __init__(self, *views: Sequence[object]) -> None:
        if not views or not all(isinstance(view, list | tuple) for view in views):
            raise TypeError("Views takes a list of ops for each view: Views([...], [...])")
        object.__setattr__(self, "views", tuple(map(tuple, views)))


@dataclass(frozen=True)
class PadSequence(Op):
    """Pads arrays along their first axis to the longest in the batch. It must come last.

    The batch has `(padded, lengths)`. `padding_value` may be a dict by field.
    """

    padding_value: float | Mapping[Hashable, float] = 0
    padding_side: str = "right"
    batch_first: bool = True

    def __post_init__(self) -> None:
        if self.padding_side not in ("left", "right"):
            raise ValueError(f"padding_side must be 'left' or 'right', not {self.padding_side!r}")
        if self.batch_first is not True:
            raise ValueError("the batch is always the first axis, so batch_first can only be True")

    def _lower(self, chain: Chain) -> None:
        if not chain.shape or None in chain.output_shape[1:]:
            raise MisfitError("it takes arrays in which only the first axis varies")
        self._fill(chain, chain.dtype)

    def _fill(self, chain: Chain, dtype: np.dtype[Any]) -> bytes:
        fill = item_bytes(chain.own(self.padding_value, 0), dtype)
        if len(fill) != dtype.itemsize:
            raise MisfitError("padding_value must be one number")
        return fill

    def _pad(self, column: NDArray[Any] | list[NDArray[Any]], fill: bytes) -> tuple[Any, Any]:
        if isinstance(column, np.ndarray):
            return column, np.full(len(column), column.shape[1], np.int64)
        lengths = np.fromiter(map(len, column), np.int64, len(column))
        padded = np.empty((len(column), lengths.max(), *column[0].shape[1:]), column[0].dtype)
        _core.pad_sequences(tuple(column), fill, self.padding_side == "left", padded)
        return padded, lengths
