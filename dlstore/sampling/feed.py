"""A rank's coming indices, computed a chunk at a time, with their records already being read."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlstore import _core
from dlstore.sampling.memory import cache_room
from dlstore.sampling.plan import Order, Place, Plan, as_array
from dlstore.sampling.records import Indices, Records, Ticket

_PAGE = 4096
_FIRST_CHUNK = 32  # chunks double from here, so that the first batch does not wait long
_MAX_CHUNK = 1 << 14
_MAX_CHUNK_BYTES = 32 << 20
_MAX_AHEAD = 1 << 19
_MEMORY_CHECK_SECONDS = 2.0


class Draw(NamedTuple):
    """Samples in order. An epoch and a position together name a sample uniquely, on any rank."""

    indices: Indices
    epochs: Indices
    positions: Indices


class _Chunk(NamedTuple):
    epoch: int
    positions: range
    indices: Indices
    tickets: list[Ticket]


class Feed:
    """The order from a place on, through all later epochs. It works only when it is called."""

    def __init__(self, plan: Plan, records: Records, start: Place, prefetch: bool) -> None:
        self._pace = _Pace(plan, prefetch and records.on_disk)
        self._source = _chunks(plan, records, start, self._pace)
        self._queue: deque[_Chunk] = deque()
        self._queued = 0  # samples in the queue that are not yet taken
        self._offset = 0  # samples taken from its first chunk

    def ready(self, count: int) -> bool:
        return all(ticket.done for chunk in self._cover(count) for ticket in chunk.tickets)

    def take(self, count: int) -> Draw:
        chunks = self._cover(count)
        # Waiting keeps readers from making seeks of their own. It comes before any change of
        # state, because Ctrl-C can end it.
        for chunk in chunks:
            while chunk.tickets:
                chunk.tickets[-1].wait()
                chunk.tickets.pop()
        draw = Draw(*np.empty((3, count), np.int64))
        done = 0
        for chunk in chunks:
            part = slice(self._offset, self._offset + count - done)
            positions = chunk.positions[part]
            into = slice(done, done + len(positions))
            draw.indices[into] = chunk.indices[part]
            draw.epochs[into] = chunk.epoch
            draw.positions[into] = as_array(positions)
            done += len(positions)
            self._advance(len(positions))
        return draw

    def next_chunk_length(self) -> int:
        return len(self._cover(1)[0].indices) - self._offset

    def skip_to(self, epoch: int) -> bool:
        """Moves on to the start of a later epoch, if the read-ahead has reached it."""
        while self._queue and self._queue[0].epoch < epoch:
            self._advance(len(self._queue[0].indices) - self._offset)
        return bool(self._queue)

    def cancel(self) -> None:
        """Withdraws the reads that are queued. The indices stay available."""
        for chunk in self._queue:
            while chunk.tickets:
                chunk.tickets.pop().cancel()

    def _advance(self, count: int) -> None:
        self._queued -= count
        self._offset += count
        if self._offset == len(self._queue[0].indices):
            self._queue.popleft()
            self._offset = 0

    def _cover(self, count: int) -> list[_Chunk]:
        """Tops up the queue, and returns the chunks that hold the next `count` samples."""
        while self._queued < count + self._pace.ahead:
            self._queue.append(chunk := next(self._source))
            self._queued += len(chunk.indices)
        chunks, needed = [], count + self._offset
        for chunk in self._queue:
            if needed <= 0:
                break
            chunks.append(chunk)
            needed -= len(chunk.indices)
        return chunks


class _Pace:
    """How many samples to ask for at a time, and how far ahead. Neither changes the order."""

    def __init__(self, plan: Plan, reads: bool) -> None:
        self.reads = reads
        self.ahead = 0
        self._plan = plan
        self._chunk = _FIRST_CHUNK // 2
        self._largest = _MAX_CHUNK
        self._checked = float("-inf")

    def next_chunk(self) -> int:
        if self.reads and time.monotonic() - self._checked > _MEMORY_CHECK_SECONDS:
            self._fit_memory()
            self._checked = time.monotonic()
        self._chunk = min(self._chunk * 2, self._largest)
        return self._chunk

    def _fit_memory(self) -> None:
        plan = self._plan
        # A record that is read alone brings whole pages with it.
        size = max(plan.mean_size, 1) + (_PAGE if plan.shuffle is True else 0)
        # Half of the room is left to pages that have been used, and are not yet evicted.
        room = cache_room() / 2
        budget: float = plan.window
        largest: float = min(_MAX_CHUNK, _MAX_CHUNK_BYTES / size)
        if plan.shuffle == "block":
            # The blocks in the mix stay cached, and half of their records are still to come.
            budget, room = budget / 2, max(room - plan.window, room / 8)
            largest = min(largest, plan.blocks(plan.world_size)[0])
        samples = min(min(budget, room) / size, _MAX_AHEAD)
        self._largest = max(int(min(largest, samples / 4)), 1)
        self.ahead = min(max(int(samples) - self._largest, 1), plan.length(Place(0)))


def _chunks(plan: Plan, records: Records, place: Place, pace: _Pace) -> Iterator[_Chunk]:
    while True:
        order = plan.order(place)
        for run in plan.positions(place):
            padding = run.start >= plan.count
            requested = 0  # for blocks, the slot up to which reads have been started
            while run:
                length = pace.next_chunk()
                positions, run = run[:length], run[length:]
                first = positions.start % plan.count
                if plan.shuffle:
                    indices = _core.order_records(order, first, positions.step, len(positions))
                else:
                    indices = as_array(range(first, first + 1) if padding else positions)
                wanted = indices
                if pace.reads and order.block and not padding:
                    wanted, requested = _entering(order, positions, requested)
                tickets = (
                    records.prefetch(wanted, place.epoch) if pace.reads and len(wanted) else []
                )
                yield _Chunk(place.epoch, positions, indices, tickets)
        place = Place(place.epoch + 1)


def _entering(order: Order, positions: range, requested: int) -> tuple[Indices, int]:
    """The records of the blocks that `positions` add to the mix, and the slot after them."""
    begin = max(_core.order_window(order, positions[0])[0], requested)
    end = _core.order_window(order, positions[-1])[1]
    if begin >= end:
        return np.empty(0, np.int64), requested
    return _core.order_slots(order, begin, end - begin), end
