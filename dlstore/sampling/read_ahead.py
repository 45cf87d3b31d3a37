"""A rank's coming indices, computed a chunk at a time, with their records already being read."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dlstore import _core
from dlstore.sampling.items import Items
from dlstore.sampling.pace import Pace
from dlstore.sampling.plan import Order, Place, Plan
from dlstore.sampling.remote_pace import RemotePace
from dlstore.values.indices import Indices, as_indices


class Samples(NamedTuple):
    """Samples in order. An epoch and a position together name a sample uniquely, on any rank."""

    indices: Indices
    epochs: Indices
    positions: Indices


class Chunk(NamedTuple):
    epoch: int
    positions: range
    indices: Indices
    tickets: Sequence[_core.Ticket]
    ends_epoch: bool


NOTHING = Samples(*np.empty((3, 0), np.int64))


class ReadAhead:
    """The order from a place on, through all later epochs. It works only when it is called."""

    def __init__(
        self,
        plan: Plan,
        items: Items,
        start: Place,
        prefetch: bool,
        source: Callable[..., Iterator[Chunk]] | None = None,
    ) -> None:
        """`source` takes the place of `chunks`."""
        self._pace = pace_for(plan, items, prefetch)
        self._source = (source or chunks)(plan, items, start, self._pace)
        self._open = NOTHING  # the chunk in use, whose records have been read
        self._offset = 0  # samples taken from it
        self._queue: deque[Chunk] = deque()
        self._queued = self._opened = 0  # samples in the queue, and those before them

    def ready(self, count: int) -> bool:
        return all(ticket.done for chunk in self._cover(count) for ticket in chunk.tickets)

    def take(self, count: int) -> Samples:
        if self._offset + count <= len(self._open.indices):
            return self._take_open(count)
        needed = self._cover(count)
        # Wait for the reads, or readers would make seeks of their own. Do it before any change
        # of state, because Ctrl-C can interrupt it.
        for ticket in (ticket for chunk in needed for ticket in chunk.tickets):
            if not ticket.done:
                began = time.perf_counter_ns()
                ticket.wait()
                self._pace.note_wait(time.perf_counter_ns() - began)
        parts = [self._take_open(count)] if self._offset < len(self._open.indices) else []
        count -= sum(len(part.indices) for part in parts)
        for _ in needed:
            epoch, positions, indices, *_rest = self._pop()
            self._open = Samples(
                indices, np.full(len(indices), epoch, np.int64), as_indices(positions)
            )
            self._offset = 0
            parts.append(self._take_open(count))
            count -= self._offset
        return (
            parts[0] if len(parts) == 1 else Samples(*map(np.concatenate, zip(*parts, strict=True)))
        )

    def rest_of_chunk(self) -> int:
        """How many samples are left in the current chunk. They are all of one epoch."""
        return len(self._open.indices) - self._offset or len(self._cover(1)[0].indices)

    def skip_to(self, epoch: int) -> bool:
        """Moves on to the start of the next epoch, if the read-ahead has reached it."""
        self._offset = len(self._open.indices)
        while self._queue and self._queue[0].epoch < epoch:
            self._pop()
        return bool(self._queue)

    def cancel(self) -> None:
        """Withdraws the reads that are queued. The indices stay available."""
        for chunk in self._queue:
            for ticket in chunk.tickets:
                ticket.cancel()

    def _take_open(self, count: int) -> Samples:
        indices, epochs, positions = self._open
        start = self._offset
        self._offset = stop = min(start + count, len(indices))
        return Samples(indices[start:stop], epochs[start:stop], positions[start:stop])

    def _pop(self) -> Chunk:
        chunk = self._queue.popleft()
        self._queued -= len(chunk.indices)
        self._opened += len(chunk.indices)
        self._pace.has_begun = True
        return chunk

    def _cover(self, count: int) -> list[Chunk]:
        """Tops up the queue, and returns the chunks in it that the next `count` samples need."""
        needed = self._offset + count - len(self._open.indices)
        while needed > 0 and self._queued < needed + self._pace.ahead(self._opened):
            if (
                self._queued >= needed
                and self._queue[-1].ends_epoch
                and not self._pace.crosses_epochs
            ):
                break
            self._queue.append(chunk := next(self._source))
            self._queued += len(chunk.indices)
        found = []
        for chunk in self._queue:
            if needed <= 0:
                break
            found.append(chunk)
            needed -= len(chunk.indices)
        return found


def pace_for(plan: Plan, items: Items, prefetch: bool) -> Pace:
    if items.sessions:
        return RemotePace(plan, items.read_size, prefetch, items.sessions, items.stored_size)
    return Pace(plan, items.read_size, prefetch and items.on_disk)


def chunks(plan: Plan, items: Items, place: Place, pace: Pace) -> Iterator[Chunk]:
    runs, whole_epoch = plan.positions(place), plan.positions(Place(0))
    while True:
        order = plan.order(place)
        for left, run in zip(reversed(range(len(runs))), runs, strict=True):
            padding = run.start >= plan.count
            requested = 0  # for blocks, the slot up to which reads have been started
            while run:
                length = pace.next_chunk()
                positions, run = run[:length], run[length:]
                first = positions.start % plan.count
                if plan.shuffle:
                    indices = _core.order_records(order, first, positions.step, len(positions))
                else:
                    indices = as_indices(range(first, first + 1) if padding else positions)
                wanted = indices
                if pace.reads and not padding and pace.reads_blocks(order, positions):
                    wanted, requested = _entering(order, positions, requested)
                reads = pace.reads and len(wanted)
                keep = (pace.whole or pace).keep
                tickets = [items.prefetch(wanted, order.key, keep)] if reads else []
                yield Chunk(place.epoch, positions, indices, tickets, not run and left == 0)
        place, runs = Place(place.epoch + 1), whole_epoch


def _entering(order: Order, positions: range, requested: int) -> tuple[Indices, int]:
    """The records of the blocks that `positions` add to the mix, and the slot after them."""
    begin = max(_core.order_window(order, positions[0])[0], requested)
    end = _core.order_window(order, positions[-1])[1]
    if begin >= end:
        return np.empty(0, np.int64), requested
    return _core.order_slots(order, begin, end - begin), end
