"""A uniform shuffle of more records than fit in memory.

Each position in the source has a random 64-bit key, and the output is in the order of the keys. So
it depends on the seed alone, not on shards, workers or record sizes. Records are dealt into
temporary stores by the leading bits of their keys, until each pile is small enough to be put in
order from the page cache. Disks see only sequential reads and writes.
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

PILE_BITS = 5
MAX_PILE_BYTES = 256 << 20
MAX_PILE_RECORDS = 1 << 20

_MASK = 2**64 - 1
Positions = TypeVar("Positions", int, NDArray[np.uint64])


class Keys(NamedTuple):
    """SplitMix64, which gives no two positions the same key."""

    seed: int

    def of(self, positions: Positions) -> Positions:
        start = _mix(int(self.seed) & _MASK)
        keys: Positions = _mix(((positions + 1) * 0x9E3779B97F4A7C15 + start) & _MASK)
        return keys


def _mix(bits: Any) -> Any:
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
    return bits ^ bits >> 31


class Shuffler:
    """Takes records with `add`, and gives them all back, shuffled, from `drain`."""

    def __init__(self, keys: Keys, new_pile: Callable[[], StoreWriter], used_bits: int = 0) -> None:
        self._keys = keys
        self._new_pile = new_pile
        self._used_bits = used_bits + PILE_BITS
        self._piles: dict[int, StoreWriter] = {}

    def __len__(self) -> int:
        return sum(map(len, self._piles.values()))

    def add(self, record: Any, position: int, name: str | None) -> None:
        number = self._keys.of(position) >> 64 - self._used_bits
        if number not in self._piles:
            self._piles[number] = self._new_pile()
        self._piles[number].add_entry(record, position, name)

    def drain(self) -> Iterator[tuple[Any, int, str | None]]:
        for number in sorted(self._piles):
            writer = self._piles.pop(number)
            too_large = writer.nbytes > MAX_PILE_BYTES or len(writer) > MAX_PILE_RECORDS
            pile = Reader(Shards(writer.finish()))
            # Records that are huge in themselves need no help to be read sequentially.
            can_split = len(pile.view) > 2**PILE_BITS and self._used_bits + PILE_BITS <= 64
            records = self._deal_again(pile) if too_large and can_split else self._sort(pile)
            del pile  # so that its disk space is freed as soon as it has been read
            yield from records

    def discard(self) -> None:
        while self._piles:
            self._piles.popitem()[1].abort()

    def _deal_again(self, pile: Reader) -> Iterator[tuple[Any, int, str | None]]:
        finer = Shuffler(self._keys, self._new_pile, self._used_bits)
        try:
            for index, position in enumerate(source_index(pile.view)):
                finer.add(
                    pile.stored(index, keep_links=True), int(position), pile.view.core.name(index)
                )
            del pile
            yield from finer.drain()
        finally:
            finer.discard()

    def _sort(self, pile: Reader) -> Iterator[tuple[Any, int, str | None]]:
        core, positions = pile.view.core, source_index(pile.view).astype(np.uint64)
        if pile.view.shards[0].file_size <= 2 * MAX_PILE_BYTES:
            core.prefetch(np.arange(len(core))).wait()  # In one sweep, to spare the disk the seeks.
        for index in map(int, np.argsort(self._keys.of(positions))):
            yield pile.stored(index, keep_links=True), int(positions[index]), core.name(index)
