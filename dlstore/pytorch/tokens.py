"""`TokenBatchSampler`: batches of records of similar length, under a budget of tokens."""

import math
from collections.abc import Hashable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlstore.dataset import ArenaDataset, reader_of
from dlstore.pytorch.batch_sampler import BatchSampler
from dlstore.pytorch.sampler import Sampler
from dlstore.sampling.budgets import Budget, BudgetBatches, WeightedBatches
from dlstore.sampling.items import Items
from dlstore.sampling.plan import Uneven
from dlstore.support.arguments import one_of, whole_number
from dlstore.values.indices import Selection, pick
from dlstore.views import columns
from dlstore.views.fields import WHOLE


class TokenBatchSampler(BatchSampler):
    """Yields batches whose size times their longest length is at most `max_tokens`.

    Every epoch has the same number of batches, with other members and in another order.

    Args:
        dataset: As for `Sampler`, like the arguments not listed here. `uneven`, `len` and
            `consumed` count batches.
        max_tokens: The budget of a batch, padding included, in the unit of the lengths.
        lengths: A number for each record, or the field that holds its sequence or its length.
            They may be floats, such as seconds. Leave it out where the record is the sequence.
        max_batch_size: The most records in a batch, however short they are.
        shuffle: False goes from the longest records to the shortest.
        weights: As for `Sampler`: an epoch is as many draws as there are records.
    """

    def __init__(
        self,
        dataset: Any,
        max_tokens: float,
        lengths: str | int | ArrayLike | None = None,
        *,
        max_batch_size: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Uneven = "pad",
        infinite: bool = False,
        window: int | str = "1GiB",
        group: Any = None,
        weights: ArrayLike | None = None,
    ) -> None:
        shuffle = one_of("shuffle", shuffle, False, True)
        if weights is not None and not shuffle:
            raise ValueError("weights need shuffle=True")
        if max_batch_size is not None:
            max_batch_size = whole_number("max_batch_size", max_batch_size, 1)
        budget = Budget(_checked_budget(max_tokens), max_batch_size)
        records = Items(dataset)
        found = _read_lengths(records, lengths)
        self._batches = (
            BudgetBatches(records, found, budget, shuffle)
            if weights is None
            else WeightedBatches(records, found, budget, weights)
        )
        self.sampler = Sampler(
            self._batches, shuffle, seed, rank, world_size, uneven, infinite, window, group=group
        )


def _checked_budget(given: Any) -> float:
    if hasattr(given, "__index__"):
        return whole_number("max_tokens", given, 1)
    if not isinstance(given, Real):
        raise TypeError(f"max_tokens must be a number, not {given!r}")
    if not 0 < float(given) < math.inf:
        raise ValueError(f"max_tokens must be finite and above 0, not {given}")
    return float(given)


def _read_lengths(records: Items, lengths: Any) -> NDArray[Any]:
    if lengths is None or isinstance(lengths, str | int):
        field = WHOLE if lengths is None else lengths
        lengths = records.collect(partial(_lengths_in, field), range(records.count))
        if lengths is None:
            raise TypeError("only a store has fields to measure: give lengths as an array")
    found = np.asarray(lengths)
    if found.shape != (records.count,) or (found.size and found.dtype.kind not in "iuf"):
        raise ValueError(
            f"lengths must hold a number for each of the {records.count} records, but it has "
            f"shape {found.shape} and dtype {found.dtype}"
        )
    return found if found.size else np.empty(0, np.int64)


def _lengths_in(field: Hashable, store: Any, indices: Selection) -> NDArray[Any] | None:
    if not isinstance(store, ArenaDataset):
        return None
    view, path = reader_of(store).view, reader_of(store).names.path(field)
    kind = view.schema.at(path).kind
    if kind == "mixed":  # JSON may have 3 beside 2.5
        kind = type(next(columns.values(view, path), None)).__name__
    holds_numbers = kind in ("int", "float", "scalar")
    found = np.asarray(store.column(field) if holds_numbers else store.lengths(field))
    return np.asarray(pick(found, indices))
