"""A rank's coming indices, computed a chunk at a time, with their records already being read."""

import time
import warnings
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlstore import _core
from dlstore.sampling.items import Items
from dlstore.sampling.plan import Order, Place, Plan
from dlstore.support.resources import cache_room
from dlstore.values.indices import Indices, as_indices

_PAGE = 4096
_FIRST_CHUNK = 32  # chunks double from here, so that the first batch does not wait long
_LAST_BEFORE_A_SWEEP = 256
_MAX_CHUNK = 1 << 14
_MAX_CHUNK_BYTES = 32 << 20
_MAX_AHEAD = 1 << 19
_MEMORY_CHECK_SECONDS = 2.0


class Samples(NamedTuple):
    """Samples in order. An epoch and a position together name a sample uniquely, on any rank."""

    indices: Indices
    epochs: Indices
    positions: Indices


class _Chunk(NamedTuple):
    epoch: int
    positions: range
    indices: Indices
    ticket: _core.Ticket | None


NOTHING = Samples(*np.empty((3, 0), np.int64))


class ReadAhead:
    """The order from a place on, through all later epochs. It works only when it is called."""

    def __init__(self, plan: Plan, items: Items, start: Place, prefetch: bool) -> None:
        self._pace = _Pace(plan, items.read_size, prefetch and items.on_disk)
        self._source = _chunks(plan, items, start, self._pace)
        self._open = NOTHING  # the chunk in use, whose records have been read
        self._offset = 0  # samples taken from it
        self._queue: deque[_Chunk] = deque()
        self._queued = 0  # samples in the queue

    def ready(self, count: int) -> bool:
        return all(chunk.ticket.done for chunk in self._cover(count) if chunk.ticket)

    def take(self, count: int) -> Samples:
        if self._offset + count <= len(self._open.indices):
            return self._take_open(count)
        chunks = self._cover(count)
        # Wait for the reads, or readers would make seeks of their own. Do it before any change
        # of state, because Ctrl-C can interrupt it.
        for chunk in chunks:
            if chunk.ticket:
                chunk.ticket.wait()
        parts = [self._take_open(count)] if self._offset < len(self._open.indices) else []
        count -= sum(len(part.indices) for part in parts)
        for _ in chunks:
            epoch, positions, indices, _ticket = self._pop()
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
            if chunk.ticket:
                chunk.ticket.cancel()

    def _take_open(self, count: int) -> Samples:
        indices, epochs, positions = self._open
        start = self._offset
        self._offset = stop = min(start + count, len(indices))
        return Samples(indices[start:stop], epochs[start:stop], positions[start:stop])

    def _pop(self) -> _Chunk:
        self._queued -= len(self._queue[0].indices)
        return self._queue.popleft()

    def _cover(self, count: int) -> list[_Chunk]:
        """Tops up the queue, and returns the chunks in it that the next `count` samples need."""
        needed = self._offset + count - len(self._open.indices)
        while needed > 0 and self._queued < needed + self._pace.ahead:
            self._queue.append(chunk := next(self._source))
            self._queued += len(chunk.indices)
        chunks = []
        for chunk in self._queue:
            if needed <= 0:
                break
            chunks.append(chunk)
            needed -= len(chunk.indices)
        return chunks


def warn_if_short(mixed: float) -> None:
    if (room := cache_room()) < mixed:
        warnings.warn(
            f"shuffle='block' keeps {mixed / 2**20:.0f} MiB cached for each rank, but there is "
            f"memory for only {room / 2**20:.0f} MiB, so records will be read twice and slowly. "
            f"Pass a smaller window, such as '{max(room / 4 / 2**20, 1):.0f}MiB'.",
            stacklevel=4,
        )


class _Pace:
    """How many samples to ask for at a time, and how far ahead. Neither changes the order."""

    def __init__(self, plan: Plan, size: float, reads: bool) -> None:
        self.reads = reads
        self.ahead = 0
        self._plan, self._size = plan, size
        self._chunk = _FIRST_CHUNK // 2
        self._largest = _MAX_CHUNK
        self._all_fits = False
        self._checked = float("-inf")

    def next_chunk(self) -> int:
        if self.reads and time.monotonic() - self._checked > _MEMORY_CHECK_SECONDS:
            self._fit_memory()
            self._checked = time.monotonic()
        # Only a large chunk lies densely enough in a small store to have it read in one sweep.
        is_time_to_sweep = self._chunk >= _LAST_BEFORE_A_SWEEP and self._all_fits
        self._chunk = self._largest if is_time_to_sweep else min(self._chunk * 2, self._largest)
        return self._chunk

    def _fit_memory(self) -> None:
        plan = self._plan
        # A record that is read alone brings whole pages with it.
        size = max(self._size, 1) + (_PAGE if plan.shuffle is True else 0)
        # Linux protects only half of a small cache, and readers lag behind the sampler.
        room = cache_room() / 4
        budget: float = plan.window
        largest: float = min(_MAX_CHUNK, _MAX_CHUNK_BYTES / size)
        if plan.shuffle == "block":
            # The blocks in the mix stay cached, and half of their records are still to come.
            # Keep one block in flight even when memory is short.
            block = plan.blocks(plan.world_size)[0]
            budget, room = budget / 2, max(room - plan.window, 2.5 * block * size)
            largest = min(largest, block)
        samples = min(min(budget, room) / size, _MAX_AHEAD)
        self._all_fits = plan.shuffle is True and plan.count * self._size <= min(budget, room)
        self._largest = max(int(min(largest, samples / 4)), 1)
        self.ahead = min(max(int(samples) - self._largest, 1), plan.length(Place(0)))


def _chunks(plan: Plan, items: Items, place: Place, pace: _Pace) -> Iterator[_Chunk]:
    runs, whole_epoch = plan.positions(place), plan.positions(Place(0))
    while True:
        order = plan.order(place)
        for run in runs:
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
                if pace.reads and order.block and not padding:
                    wanted, requested = _entering(order, positions, requested)
                ticket = items.prefetch(wanted, order.key) if pace.reads and len(wanted) else None
                yield _Chunk(place.epoch, positions, indices, ticket)
        place, runs = Place(place.epoch + 1), whole_epoch


def _entering(order: Order, positions: range, requested: int) -> tuple[Indices, int]:
    """The records of the blocks that `positions` add to the mix, and the slot after them."""
    begin = max(_core.order_window(order, positions[0])[0], requested)
    end = _core.order_window(order, positions[-1])[1]
    if begin >= end:
        return np.empty(0, np.int64), requested
    return _core.order_slots(order, begin, end - begin), end
