"""An IterableDataset: it has no indices, and whoever asks it for a batch gets its next one."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dlstore.loader import seeding
from dlstore.loader.indices import Batching, Group, IndexPass
from dlstore.loader.making import Context, Made, Maker, Pending
from dlstore.loader.replay import Progress, Replayed
from dlstore.views.base import hash_of


class Streamed(Replayed):
    """The owner's state is the seed of the pass's workers."""

    _owner_key = "stream"
    knows_ranks, world_size = True, 1

    def __init__(self, dataset: Any, batching: Batching, seed: int | None, generator: Any) -> None:
        super().__init__(dataset, seed or 0)
        self.batching, self._is_seeded, self._generator = batching, seed is not None, generator

    def count(self) -> int:
        return len(self.owner)

    def begin(self, sharers: int = 0) -> IndexPass:
        start = self._upcoming()
        if start.state is None and self._is_seeded:
            start = start._replace(state=seeding.as_seed(hash_of(self.seed, start.epoch)))
        elif start.state is None:
            start = start._replace(state=seeding.draw_seed(self._generator))
        return StreamPass(self._begin(start, look=1))

    def skip(self, batches: int) -> None:
        self._skip(batches)


class StreamPass:
    """It counts batches. The queue finishes it when the streams have ended."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._positions = progress, itertools.count()
        self.worker_seed: int = progress.start.state
        self.replayed = progress.start.handed_over
        self.finish, self.close = progress.finish, progress.close

    @property
    def has_more(self) -> bool:
        return not self._progress.is_finished

    def ready(self, batches: int) -> bool:
        return True

    def take(self, batches: int) -> Group:
        numbers = np.array([[self._progress.start.epoch], [next(self._positions)]], np.int64)
        return Group([None], numbers[0], numbers[1], [1])

    def spares(self, group: Group) -> list[Any]:
        return []

    def first(self, count: int) -> list[Any]:
        return []

    def hand_over(self, size: int) -> None:
        self._progress.used += 1


class Streaming(Maker):
    code = "foreign"

    def __init__(self, dataset: Any, batching: Batching, collate: Callable[[Any], Any]) -> None:
        self._dataset, self._batching, self._collate = dataset, batching, collate

    def start(self, group: Group, context: Context) -> Pending:
        return Pending(functools.partial(self._make, context))

    def _make(self, context: Context) -> Made:
        started, size = time.perf_counter_ns(), self._batching.batch_size
        samples: list[Any] = []
        if context.stream is None:
            context.stream = _EMPTY  # in case `iter` raises
            context.stream = iter(self._dataset)
        while len(samples) < size:
            context.check_open()
            if (sample := next(context.stream, _EMPTY)) is _EMPTY:
                context.stream = _EMPTY
                break
            samples.append(sample)
        if len(samples) < (size if self._batching.drop_last else 1):
            return Made((), is_end=True)
        batch = self._collate(samples)
        context.meter.add(python=time.perf_counter_ns() - started)
        return Made([batch], samples=len(samples))


_EMPTY: Iterator[Any] = iter(())
