"""One pass of a loader: keeping work under way, and handing its batches over in order."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from dlstore.loader.indices import Group, IndexPass
from dlstore.loader.threads import MOST_PYTHON_THREADS, Pending, Threads


class Maker(Protocol):
    group_size: int  # batches that are made together; it may change with each group
    calls_python: bool
    reads_patches: bool

    def start(self, group: Group, threads: Threads) -> Pending: ...


class BatchQueue:
    """The groups that are under way, oldest first."""

    def __init__(self, indices: IndexPass, maker: Maker, threads: Threads) -> None:
        self._indices, self._maker, self._threads = indices, maker, threads
        self._pending: deque[tuple[Group, Pending]] = deque()

    def __iter__(self) -> Iterator[Any]:
        indices, meter, hand_over = self._indices, self._threads.meter, self._indices.hand_over
        while self._pending or indices.has_more:
            sizes, batches = self._next_group()
            left = -1 if self._pending or indices.has_more else len(sizes)
            for size, batch in zip(sizes, batches, strict=True):
                hand_over(size)
                meter.batches += 1
                meter.samples += size
                if not (left := left - 1):
                    indices.finish()
                yield batch
            del batches, batch  # so that their memory can serve the next group
        indices.finish()

    def _next_group(self) -> tuple[list[int], Iterable[Any]]:
        started, threads, indices = time.perf_counter_ns(), self._threads, self._indices
        if threads.has_forked():
            self._pending = deque((g, self._maker.start(g, threads)) for g, _ in self._pending)
        # Pinned memory belongs to one batch, and a copy to the device should start early.
        size = 1 if threads.delivery else self._maker.group_size
        depth = 2 if size > 1 else 3
        if self._maker.calls_python:
            depth = min(threads.count, MOST_PYTHON_THREADS) + 1
        starved = 0
        if not self._pending:
            is_ready = indices.ready(size)
            # The first batch should not wait for the disk to deliver a whole group.
            self._start_group(size if is_ready else 1)
            starved = 0 if is_ready else time.perf_counter_ns() - started
        # Waiting for the disk here would hold back a batch that is ready.
        while len(self._pending) <= depth and indices.has_more and indices.ready(size):
            self._start_group(size)
        group, pending = self._pending[0]
        batches = pending.result()
        self._pending.popleft()
        threads.meter.add(wait=time.perf_counter_ns() - started, io=starved, starved=starved)
        return group.sizes, batches

    def _start_group(self, batches: int) -> None:
        group = self._indices.take(batches)
        self._pending.append((group, self._maker.start(group, self._threads)))

    def close(self) -> None:
        for _, pending in self._pending:
            if pending.stop:
                pending.stop()
        self._pending.clear()
        self._threads.close()
        self._indices.close()
