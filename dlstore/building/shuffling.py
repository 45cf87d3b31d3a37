"""A uniform shuffle of more records than fit in memory.

Each position in the source has a random 64-bit key, and the output is in the order of the keys. So
it depends on the seed alone, not on shards, workers or record sizes. Records are partitioned into
temporary stores by the leading bits of their keys, until each bucket is small enough to be sorted
from the page cache. Disks see only sequential reads and writes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dlstore.store.writer import StoreWriter
from dlstore.views.columns import source_index
from dlstore.views.reader import Reader
from dlstore.views.shards import Shards

BUCKET_BITS = 5
MAX_BUCKET_BYTES = 256 << 20
MAX_BUCKET_RECORDS = 1 << 20

_MASK = 2**64 - 1
Positions = TypeVar("Positions", int, NDArray[np.uint64])


class ShuffleKeys(NamedTuple):
    """SplitMix64, which gives no two positions the same key."""

    seed: int
    #: For one of this many shards, whose keys it spreads over the whole range in the same order.
    #: The further records that a transform makes of a position then fall evenly among the others.
    stretch: int = 1

    def of(self, positions: Positions) -> Positions:
        start = _mix(int(self.seed) & _MASK)
        bits = _mix(((positions + 1) * 0x9E3779B97F4A7C15 + start) & _MASK)
        keys: Positions = bits * self.stretch & _MASK
        return keys


def _mix(bits: Any) -> Any:
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


class Shuffler:
    """Takes records with `add`, and gives them all back, shuffled, from `drain`."""

    def __init__(
        self, keys: ShuffleKeys, new_bucket: Callable[[], StoreWriter], used_bits: int = 0
    ) -> None:
        self._keys = keys
        self._new_bucket = new_bucket
        self._used_bits = used_bits + BUCKET_BITS
        self._buckets: dict[int, StoreWriter] = {}

    def __len__(self) -> int:
        return sum(map(len, self._buckets.values()))

    def add(self, record: Any, position: int, name: str | None) -> None:
        number = self._keys.of(position) >> 64 - self._used_bits
        if number not in self._buckets:
            self._buckets[number] = self._new_bucket()
        self._buckets[number].add_entry(record, position, name)

    def drain(self) -> Iterator[tuple[Any, int, str | None]]:
        for number in sorted(self._buckets):
            writer = self._buckets.pop(number)
            too_large = writer.nbytes > MAX_BUCKET_BYTES or len(writer) > MAX_BUCKET_RECORDS
            bucket = Reader(Shards(writer.finish()))
            # A bucket of a few huge records is not split, since each is one long sequential read.
            can_split = len(bucket.view) > 2**BUCKET_BITS and self._used_bits + BUCKET_BITS <= 64
            records = self._split(bucket) if too_large and can_split else self._sort(bucket)
            del bucket  # so that its disk space is freed as soon as it has been read
            yield from records

    def discard(self) -> None:
        while self._buckets:
            self._buckets.popitem()[1].abort()

    def _split(self, bucket: Reader) -> Iterator[tuple[Any, int, str | None]]:
        finer = Shuffler(self._keys, self._new_bucket, self._used_bits)
        try:
            for index, position in enumerate(source_index(bucket.view)):
                record = bucket.stored(index, keep_links=True)
                finer.add(record, int(position), bucket.view.core.name(index))
            del bucket
            yield from finer.drain()
        finally:
            finer.discard()

    def _sort(self, bucket: Reader) -> Iterator[tuple[Any, int, str | None]]:
        core, positions = bucket.view.core, source_index(bucket.view).astype(np.uint64)
        if bucket.view.shards[0].file_size <= 2 * MAX_BUCKET_BYTES:
            core.prefetch(np.arange(len(core))).wait()  # In one sweep, to spare the disk the seeks.
        for index in map(int, np.argsort(self._keys.of(positions))):
            yield bucket.stored(index, keep_links=True), int(positions[index]), core.name(index)
