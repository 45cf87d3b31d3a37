"""Which positions of an epoch belong to which rank, and which records are at them.

Everything here is a pure function of its arguments.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.views.base import hash_of

# Raise it with any change that moves a record, here or in csrc/order/order.c.
ORDER_VERSION = 1

Shuffle = bool | Literal["block"]
Uneven = Literal["pad", "drop", "keep"]

_MAX_DEPTH = 64
_MIN_DEPTH = 8
_EFFICIENT_READ = 8 << 20  # long enough for a disk's seek to matter little
_MIN_RECORD_SIZE = 256  # keeps the indices of a window small beside its data


class Place(NamedTuple):
    """A point in the order, the same for all ranks."""

    epoch: int
    consumed: int = 0  # by each of the present ranks
    # The (world size, consumed) of jobs of other sizes that worked on this epoch before.
    earlier: tuple[tuple[int, int], ...] = ()


class Order(NamedTuple):
    """One epoch's shuffle, as csrc/order/order.h describes it."""

    records: int
    key: int
    block: int
    depth: int
    shares: int
    weight_sums: NDArray[np.float64] | None


def as_seed(digest: bytes) -> int:
    """53 bits survive any JSON reader."""
    return int.from_bytes(digest[:8], "little") >> 11


def cut(runs: list[range], start: int, stop: int) -> list[range]:
    """Slices the concatenation of `runs`."""
    pieces = []
    for run in runs:
        if piece := run[max(start, 0) : max(stop, 0)]:
            pieces.append(piece)
        start, stop = start - len(run), stop - len(run)
    return pieces


@dataclass(frozen=True, eq=False)
class Plan:
    count: int
    mean_size: float
    shuffle: Shuffle
    seed: int
    rank: int
    world_size: int
    uneven: Uneven
    window: int
    weight_sums: NDArray[np.float64] | None

    def key(self, epoch: int) -> int:
        return int.from_bytes(hash_of(self.seed, epoch)[:8], "little")

    def order(self, place: Place) -> Order:
        # An epoch keeps the shares that it began with.
        shares = place.earlier[0][0] if place.earlier else self.world_size
        block, depth = self.blocks(shares) if self.shuffle == "block" else (0, 1)
        return Order(self.count, self.key(place.epoch), block, depth, shares, self.weight_sums)

    def spares(self, key: int, count: int) -> NDArray[np.int64]:
        """Records at random, which may stand in for others."""
        order = Order(self.count, key, 0, 1, 1, self.weight_sums)
        return _core.order_records(order, 0, 1, min(count, self.count))

    def blocks(self, shares: int) -> tuple[int, int]:
        """The records in a block, and the blocks in the mix."""
        size = max(round(self.mean_size), _MIN_RECORD_SIZE)
        mixed = max(self.window // size, 1)
        share = max(-(-self.count // shares), 1)
        if share <= mixed:
            return -(-share // _MAX_DEPTH), _MAX_DEPTH
        block = max(mixed // _MAX_DEPTH, min(_EFFICIENT_READ // size, mixed // _MIN_DEPTH), 1)
        return block, min(mixed // block, _MAX_DEPTH)

    def steps(self, place: Place) -> int:
        """The most samples that any of the present ranks has in the place's epoch."""
        left = self._left(place)
        return left // self.world_size if self.uneven == "drop" else -(-left // self.world_size)

    def length(self, place: Place) -> int:
        """This rank's samples in the place's epoch, consumed or not."""
        if self.uneven == "keep":
            return len(range(self.rank, self._left(place), self.world_size))
        return self.steps(place)

    def positions(self, place: Place) -> list[range]:
        """This rank's positions from the place to the end of its epoch.

        Padding has positions from `count` up, and repeats the start of the epoch.
        """
        runs = [range(self.count)]
        for world_size, consumed in place.earlier:
            runs = self._unread(runs, world_size, consumed)
        share = self._share(runs, self.rank, self.world_size)
        padding = self.count + self.rank - self._left(place) % self.world_size
        return cut([*share, range(padding, padding + 1)], place.consumed, self.length(place))

    def earliest(self, place: Place) -> Place:
        """The first place of that epoch whose records are known."""
        return Place(place.epoch)

    def carry(self, place: Place) -> Place:
        """Where an endless pass is, whose count runs on past the end of its first epoch."""
        beyond = place.consumed - self.steps(place)
        if beyond < 0:
            return place
        epochs, consumed = divmod(beyond, max(self.steps(Place(0)), 1))
        return Place(place.epoch + 1 + epochs, consumed)

    def _left(self, place: Place) -> int:
        return max(self.count - sum(ranks * consumed for ranks, consumed in place.earlier), 0)

    def _share(self, runs: list[range], rank: int, world_size: int) -> list[range]:
        if self.shuffle != "block":
            return [run[rank::world_size] for run in runs]
        length, longer = divmod(sum(map(len, runs)), world_size)
        start = rank * length + min(rank, longer)
        return cut(runs, start, start + length + (rank < longer))

    def _unread(self, runs: list[range], world_size: int, consumed: int) -> list[range]:
        if self.shuffle != "block":
            return cut(runs, world_size * consumed, self.count)
        shares = (self._share(runs, rank, world_size) for rank in range(world_size))
        return [run for share in shares for run in cut(share, consumed, self.count)]
