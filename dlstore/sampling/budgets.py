"""Batches under a budget. Their buckets are classes of length, with 0 for the longest."""

import bisect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlstore import _core
from dlstore.sampling import labels
from dlstore.sampling.batches import Batches
from dlstore.sampling.items import Items
from dlstore.sampling.plan import Order
from dlstore.store.plans import shared
from dlstore.values.indices import Indices
from dlstore.views.base import hash_of


class Budget(NamedTuple):
    max_tokens: float
    max_batch_size: int | None


class _ByLength(Batches):
    owner = "TokenBatchSampler"

    def spares(self, members: list[int], key: int, count: int) -> list[int]:
        """The batch's own records, and then the shortest ones, so that its budget holds."""
        return [*members, *self.members(self.count - 1, key)[-count:].tolist()]


class BudgetBatches(_ByLength):
    """Each record comes once in an epoch."""

    def __init__(
        self, records: Items, lengths: NDArray[Any], budget: Budget, shuffle: bool
    ) -> None:
        def compute() -> list[NDArray[Any]]:
            buckets, sizes, longest = _buckets(lengths, budget.max_tokens)
            return [buckets, _cuts(np.cumsum(sizes), longest, budget)]

        key = hash_of("budget", labels.content_of(lengths), budget)
        buckets, cuts = shared(key, records.count, compute)
        super().__init__(records, buckets, cuts, shuffle)


class WeightedBatches(_ByLength):
    """Its batches are made of the strata of `order.c`, each of which draws a record in an epoch.

    The weights are summed from the longest bucket to the shortest. A stratum counts to the first
    bucket that it can draw from, so the same cuts keep the budget whatever is drawn.
    """

    def __init__(
        self, records: Items, lengths: NDArray[Any], budget: Budget, weights: ArrayLike
    ) -> None:
        given, are_labels = labels.weights_or_labels(records, weights), isinstance(weights, str)

        def compute() -> list[NDArray[Any]]:
            buckets, sizes, longest = _buckets(lengths, budget.max_tokens)
            by_length = _core.sort_by_bucket(buckets, len(sizes), None)
            sums = labels.sums_in_order(given, are_labels, by_length)
            ends = _strata_below(sums, sums[np.cumsum(sizes) - 1])
            strata = np.repeat(np.arange(len(ends), dtype=np.uint16), np.diff(ends, prepend=0))
            return [strata, _cuts(ends, longest, budget), by_length, sums]

        contents = labels.content_of(lengths), labels.content_of(given)
        key = hash_of("weighted budget", *contents, are_labels, budget)
        strata, cuts, self._by_length, self._sums = shared(key, records.count, compute)
        super().__init__(records, strata, cuts, True)
        self.digest = hash_of(self.digest, self._by_length, self._sums)

    def members(self, number: int, key: int) -> Indices:
        order = Order(len(self._sums), key, 0, 1, 1, self._sums)
        drawn = _core.order_draws(order, super().members(number, key))
        return self._by_length[drawn].astype(np.int64)


def _buckets(lengths: NDArray[Any], most: float) -> tuple[NDArray[Any], Indices, NDArray[Any]]:
    """Each record's bucket, and each bucket's size and greatest length."""
    if not lengths.min(initial=0) >= 0:
        at = int(np.argmin(lengths >= 0))
        problem = "the negative length" if lengths[at] < 0 else "the length"
        raise ValueError(f"record {at} has {problem} {lengths[at]}")
    if (longest := lengths.max(initial=0).item()) > most:
        bad = np.flatnonzero(lengths.astype(np.float64) > most)
        raise ValueError(
            f"record {bad[0]} has length {lengths[bad[0]].item()}, which is over max_tokens={most}"
            f": raise it to {longest}, or leave out the {len(bad)} records that are too long"
        )
    buckets, sizes, greatest = _core.length_buckets(lengths)
    # Empty sequences cost a token each, so that a batch of them has a bound.
    return buckets, sizes, greatest if lengths.dtype.kind == "f" else np.maximum(greatest, 1)


def _cuts(ends: Indices, longest: NDArray[Any], budget: Budget) -> Indices:
    """Where batches start among the sorted records, and the end of the last one."""
    count = int(ends.max(initial=0))
    cuts, start = [], 0
    for end, length in zip(ends.tolist(), longest.tolist(), strict=True):
        if start < end:
            fitting = max(budget.max_tokens // length, 1) if length else count
            size = int(min(fitting, budget.max_batch_size or count, count))
            cuts.append(np.arange(start, end, size))
            start += len(cuts[-1]) * size  # a bucket's last batch fills up with shorter records
    return np.concatenate([*cuts, [count]])


def _strata_below(sums: NDArray[Any], bounds: NDArray[Any]) -> Indices:
    """How many strata begin below each bound, with the rounding of `dls_order_draw`."""
    count, total = len(sums), float(sums[-1])

    def start(stratum: int) -> float:
        return stratum / count * total

    distinct, places = np.unique(bounds, return_inverse=True)
    found = [bisect.bisect_left(range(count), bound, key=start) for bound in distinct.tolist()]
    return np.array(found, np.int64)[places]
