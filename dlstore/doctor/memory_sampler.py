"""Measures processes' memory in turn, as far as a budget of CPU time goes."""

import heapq
import itertools
import time

from dlstore.doctor.tracker import Tracker

_HEAD_START = 0.03  # CPU seconds, so that a short watch measures some processes too
_SHORTEST_PERIOD = 1.0
# A measurement can hold up the process's own mmap calls: for at most this share of its time.
_STALL_BUDGET = 0.01


class MemorySampler:
    def __init__(self, budget: float) -> None:
        """`budget` is in cores."""
        self._budget = budget
        self._spent = -_HEAD_START
        self._queue: list[tuple[float, int, Tracker]] = []
        self._tiebreakers = itertools.count()

    def add(self, tracker: Tracker, due: float) -> None:
        heapq.heappush(self._queue, (due, next(self._tiebreakers), tracker))

    def measure(self, now: float) -> None:
        while self._queue and self._queue[0][0] <= now and self._spent < self._budget * now:
            _, _, tracker = heapq.heappop(self._queue)
            if not tracker.process.ended:
                began = time.thread_time()
                tracker.measure_memory()
                cost = time.thread_time() - began
                self._spent += cost
                self.add(tracker, now + max(_SHORTEST_PERIOD, cost / _STALL_BUDGET))
