"""`TokenBatchSampler`: batches of records of similar length, under a budget of tokens."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch.utils.data
from numpy.typing import ArrayLike, NDArray

from dlstore import _core
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.pytorch.iteration import Iteration
from dlstore.pytorch.sampler import Sampler, schedule_of
from dlstore.sampling.items import Items
from dlstore.sampling.plan import Order, Uneven
from dlstore.support.arguments import one_of, whole_number
from dlstore.values.indices import Indices
from dlstore.views.base import hash_of
from dlstore.views.fields import WHOLE

# Lengths that agree in this many leading bits, so within about 6%, count as equal.
_LENGTH_BITS = 5


class TokenBatchSampler(torch.utils.data.Sampler[list[int]]):
    """Yields batches whose size times their longest length is at most `max_tokens`.

    Every epoch has the same number of batches, with other members and in another order.

    Args:
        dataset: As for `Sampler`, like the arguments not listed here. `uneven`, `len` and
            `consumed` count batches.
        max_tokens: The budget of a batch, padding included.
        lengths: A number for each record, or the field that holds its sequence or its length.
            Leave it out where the record is the sequence.
        max_batch_size: The most records in a batch, however short they are.
        shuffle: False goes from the longest records to the shortest.
    """

    def __init__(
        self,
        dataset: Any,
        max_tokens: int,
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
    ) -> None:
        shuffle = one_of("shuffle", shuffle, False, True)
        max_tokens = whole_number("max_tokens", max_tokens, 1)
        largest = max_tokens if max_batch_size is None else max_batch_size
        largest = whole_number("max_batch_size", largest, 1)
        records = Items(dataset)
        found = _read_lengths(records, lengths, max_tokens)
        self._batches = _Batches(records, found, max_tokens, largest, shuffle)
        # It deals out batch numbers. Lightning and Accelerate call set_epoch on this name.
        self.sampler = Sampler(
            self._batches, shuffle, seed, rank, world_size, uneven, infinite, window, group=group
        )

    def __iter__(self) -> Iterator[list[int]]:
        return Iteration[list[int]].over(schedule_of(self.sampler), self._fill)

    def __len__(self) -> int:
        return len(self.sampler)

    @property
    def epoch(self) -> int:
        return schedule_of(self.sampler).epoch

    @property
    def consumed(self) -> int:
        return self.sampler.consumed

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        return self.sampler.state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.sampler.load_state_dict(state)

    def _fill(self, epoch: int, numbers: Iterator[int]) -> Iterator[list[int]]:
        key = schedule_of(self.sampler).plan.key(epoch)
        return (self._batches.members(number, key).tolist() for number in numbers)


class _Batches(Items):
    """A dataset of batches: fixed cuts through the records, sorted by length with random ties."""

    def __init__(
        self, records: Items, lengths: Indices, max_tokens: int, largest: int, shuffle: bool
    ) -> None:
        self._records, self._shuffle = records, shuffle
        self._buckets = _buckets(lengths)
        self._cuts = _cuts(self._buckets, lengths, max_tokens, largest)
        self._sorted: dict[int, Indices] = {}
        self.count = len(self._cuts) - 1
        self.digest = hash_of(records.digest, self._buckets, self._cuts)
        self.size = records.size * records.count / max(self.count, 1)
        self.read_size = records.read_size * records.count / max(self.count, 1)
        self.on_disk = records.on_disk

    def renewed(self, thoroughly: bool) -> Items:
        if self._records.renewed(thoroughly).digest != self._records.digest:
            raise ValueError(
                "the dataset has changed since this TokenBatchSampler measured it; make a new one"
            )
        return self

    def members(self, number: int, key: int) -> Indices:
        return self._by_length(key)[self._cuts[number] : self._cuts[number + 1]]

    def prefetch(self, indices: Indices, key: int) -> _core.Ticket:
        members = np.concatenate([self.members(number, key) for number in indices])
        return self._records.prefetch(members, key)

    def _by_length(self, key: int) -> Indices:
        key = key if self._shuffle else 0
        if key not in self._sorted:
            count = self._records.count
            ties = np.arange(count)
            if self._shuffle:
                # The complement, because the key itself orders the batches.
                ties = _core.order_records(Order(count, ~key, 0, 1, 1, None), 0, 1, count)
            # The read-ahead may be an epoch ahead of the caller, so the last one stays too.
            self._sorted = dict(list(self._sorted.items())[-1:])
            self._sorted[key] = ties[np.argsort(self._buckets[ties], kind="stable")]
        return self._sorted[key]


def _buckets(lengths: Indices) -> NDArray[np.uint16]:
    """Each record's class of length, with 0 for the longest."""
    dropped = np.maximum(np.frexp(lengths)[1] - _LENGTH_BITS, 0)
    ascending = (dropped << _LENGTH_BITS) + (lengths >> dropped)
    buckets: NDArray[np.uint16] = (ascending.max(initial=0) - ascending).astype(np.uint16)
    return buckets


def _cuts(buckets: NDArray[np.uint16], lengths: Indices, max_tokens: int, largest: int) -> Indices:
    """Where batches start among the sorted records, and the end of the last one."""
    ends = np.cumsum(np.bincount(buckets))
    longest = np.ones(len(ends), np.int64)
    np.maximum.at(longest, buckets, lengths)
    cuts, start = [], 0
    for end, length in zip(ends.tolist(), longest.tolist(), strict=True):
        size = min(max_tokens // length, largest, len(lengths))
        cuts.append(np.arange(start, end, size))
        start += len(cuts[-1]) * size  # a bucket's last batch fills up with shorter records
    return np.concatenate([*cuts, [len(lengths)]])


def _read_lengths(records: Items, lengths: Any, max_tokens: int) -> Indices:
    if lengths is None or isinstance(lengths, str | int):
        field = WHOLE if lengths is None else lengths
        lengths = records.collect(partial(_lengths_in, field), np.arange(records.count))
        if lengths is None:
            raise TypeError("only a store has fields to measure: give lengths as an array")
    found = np.asarray(lengths)
    if found.shape != (records.count,) or (found.size and found.dtype.kind not in "iu"):
        raise ValueError(
            f"lengths must hold an integer for each of the {records.count} records, but it has "
            f"shape {found.shape} and dtype {found.dtype}"
        )
    if len(bad := np.flatnonzero(found < 0)):
        raise ValueError(f"record {bad[0]} has the negative length {found[bad[0]]}")
    if len(bad := np.flatnonzero(found > max_tokens)):
        raise ValueError(
            f"record {bad[0]} has length {found[bad[0]]}, which is over max_tokens={max_tokens}: "
            f"raise it to {found.max()}, or leave out the {len(bad)} records that are too long"
        )
    return found.astype(np.int64)


def _lengths_in(field: Hashable, store: Any, indices: Indices) -> NDArray[Any] | None:
    if not isinstance(store, ArenaDataset):
        return None
    reader = reader_of(store)
    holds_numbers = reader.view.schema.at(reader.names.path(field)).kind in ("int", "scalar")
    return np.asarray(store.column(field) if holds_numbers else store.lengths(field))[indices]
