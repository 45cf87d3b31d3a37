"""Batches of similar records, as the items of a schedule."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.sampling.items import Items
from dlstore.store.plans import shared
from dlstore.values.indices import Indices
from dlstore.views.base import hash_of


class Batches(Items):
    """A dataset of batches: fixed cuts through the records, sorted by bucket with random ties."""

    #: The sampler's name, for messages.
    owner: str

    def __init__(self, records: Items, buckets: NDArray[Any], cuts: Indices, shuffle: bool) -> None:
        """`cuts` has where each batch starts among the sorted records, and then their number."""
        self._records, self._shuffle, self._buckets, self._cuts = records, shuffle, buckets, cuts
        self._sorted: dict[int | None, NDArray[Any]] = {}
        self.count = len(cuts) - 1
        self.digest = hash_of(records.digest, buckets, cuts)
        self.size = records.size * records.count / max(self.count, 1)
        self.read_size = records.read_size * records.count / max(self.count, 1)
        self.on_disk, self.sessions = records.on_disk, records.sessions
        self.stored_size = records.stored_size

    def renewed(self, thoroughly: bool) -> Items:
        if self._records.renewed(thoroughly).digest != self._records.digest:
            raise ValueError(
                f"the dataset has changed since this {self.owner} measured it; make a new one"
            )
        return self

    def members(self, number: int, key: int) -> Indices:
        return self._by_bucket(key)[self._cuts[number] : self._cuts[number + 1]].astype(np.int64)

    def spares(self, members: list[int], key: int, count: int) -> list[int]:
        """Records that may stand in for any of a batch's: its own, and about `count` others."""
        raise NotImplementedError

    def prefetch(self, indices: Indices, key: int, keep: int) -> _core.Ticket:
        members = np.concatenate([self.members(number, key) for number in indices])
        return self._records.prefetch(members, key, keep)

    def _by_bucket(self, key: int) -> NDArray[Any]:
        # The complement, because the key itself orders the batches.
        ties = ~key if self._shuffle else None
        if (found := self._sorted.get(ties)) is None:
            plan_key = hash_of("records by bucket", self.digest, ties)
            (found,) = shared(plan_key, len(self._buckets), lambda: [self._sort(ties)])
            # The read-ahead may be an epoch ahead of the caller, so the last one stays too.
            self._sorted = dict([*list(self._sorted.items())[-1:], (ties, found)])
        return found

    def _sort(self, ties: int | None) -> NDArray[Any]:
        return _core.sort_by_bucket(self._buckets, int(self._buckets.max(initial=0)) + 1, ties)
