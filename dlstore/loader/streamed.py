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
from dlstore.loader.options import Options
from dlstore.loader.replay import Progress, Replayed
from dlstore.sampling.plan import as_seed
from dlstore.views.base import hash_of


class Streamed(Replayed):
    """The owner's state is the seed of the pass's workers, and what decides its batches."""

    _owner_key = "stream"
    knows_ranks, world_size = True, 1

    def __init__(self, dataset: Any, batching: Batching, seed: int | None) -> None:
        super().__init__(dataset, seed or 0)
        self.batching = batching

    def count(self) -> int:
        return len(self.owner)

    def begin(self, options: Options, sharers: int = 0) -> IndexPass:
        self._before, start = self._saved_start(), self._upcoming()
        settings = {"num_workers": options.num_workers or 0, "batch_size": options.batch_size}
        for name, value in settings.items():
            if start.handed_over and start.state and start.state[name] != value:
                raise ValueError(
                    f"the state was saved with {name}={start.state[name]}, and an "
                    f"IterableDataset's batches depend on it: pass that instead of {value}"
                )
        if start.state:
            seed = start.state["seed"]
        elif options.seed is None:
            seed = seeding.draw_seed(options.generator)
        else:
            seed = as_seed(hash_of(self.seed, start.epoch))
        return StreamPass(self._begin(start._replace(state={**settings, "seed": seed}), look=1))

    def skip(self, batches: int) -> None:
        self._skip(batches)


class StreamPass:
    """It counts batches. The queue finishes it when the streams have ended."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._positions = progress, itertools.count()
        self.worker_seed: int = progress.start.state["seed"]
        self.replayed = progress.start.handed_over
        self.finish, self.close = progress.finish, progress.close

    @property
    def has_more(self) -> bool:
        return not self._progress.exhausted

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
