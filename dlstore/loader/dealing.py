"""A rank's share of an order that knows nothing of ranks: each step is dealt out to all of them."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from dlstore.loader.indices import Batching, Group, IndexPass, IndexSource
from dlstore.loader.options import Options


class Split(NamedTuple):
    rank: int
    world_size: int
    #: A rank takes every `world_size`-th sample, as from DistributedSampler; else a run of them.
    is_strided: bool = True
    #: Whether the last step is filled up so that all ranks have the same number of samples.
    pads: bool = True
    #: Whether one batch is divided among the ranks.
    splits_batches: bool = False
    #: What a batch sampler says of itself, by which Accelerate evens out the last step.
    declared: Batching | None = None

    @property
    def batches(self) -> int:
        """Those of the order that make one step."""
        return 1 if self.splits_batches else self.world_size

    def step_size(self, batching: Batching | None) -> int:
        """In samples; without `batching`, in batches."""
        if self.splits_batches and (batching is None or batching.batch_size % self.world_size):
            raise ValueError(f"split_batches needs a batch_size that {self.world_size} divides")
        return self.batches * (batching.batch_size if batching else 1)

    def rows(self, count: int, step_size: int) -> range:
        """This rank's part of a step that has `count` items. Those from `count` on are padding."""
        rank, ranks = self.rank, self.world_size
        if self.is_strided:
            return range(rank, -(-count // ranks) * ranks if self.pads else count, ranks)
        each = step_size // ranks
        return range(rank * each, min((rank + 1) * each, step_size if self.pads else count))

    def length(self, source: IndexSource) -> int:
        size = self.step_size(source.batching)
        whole, rest = divmod(source.count(), size)
        drops = (batching := source.batching or self.declared) is not None and batching.drop_last
        return whole + bool(rest and not drops and self.rows(rest, size))


class DealtPass:
    """The source's own state counts the samples of all ranks, so any number can resume it."""

    def __init__(self, source: IndexSource, split: Split, options: Options) -> None:
        self._split, self._batching = split, source.batching
        self._size = split.step_size(source.batching)
        self._whole: IndexPass = source.begin(options, split.batches)
        self._steps: deque[list[int]] = deque()  # the batches in each that has not been handed over
        self._drawn: deque[Group] = deque()
        self.spares, self.first = self._whole.spares, self._whole.first
        self.finish, self.close = self._whole.finish, self._whole.close
        self.rewinds = getattr(self._whole, "rewinds", [])

    def forget(self) -> None:
        """After a rewind."""
        self._steps.clear()
        self._drawn.clear()

    @property
    def has_more(self) -> bool:
        return self._fill(1) > 0

    def ready(self, batches: int) -> bool:
        return self._whole.ready(batches * self._split.batches)

    def take(self, batches: int) -> Group:
        parts = [self._drawn.popleft() for _ in range(self._fill(batches))]
        return Group(
            [index for part in parts for index in part.listed()],
            np.concatenate([part.epochs for part in parts]),
            np.concatenate([part.positions for part in parts]),
            [part.sizes[0] for part in parts],
        )

    def hand_over(self, size: int) -> None:
        for each in self._steps.popleft():
            self._whole.hand_over(each)

    def _fill(self, steps: int) -> int:
        while len(self._drawn) < steps and (step := self._draw()):
            self._drawn.append(step)
        return min(len(self._drawn), steps)

    def _draw(self) -> Group | None:
        if not self._whole.has_more:
            return None
        step = self._whole.take(self._split.batches)
        batching, size, declared = self._batching, self._size, self._split.declared
        count = len(step.positions if batching else step.sizes)
        if count < size and (either := batching or declared) and either.drop_last:
            return None
        if declared and not self._whole.has_more and _is_regular(step.sizes, declared):
            batching, size, count = declared, size * declared.batch_size, len(step.positions)
        if not (rows := self._split.rows(count, size)):
            return None
        self._steps.append(step.sizes)
        if not batching:
            return step.part(step.slices()[rows[0] % count])
        if (lacking := rows[-1] + 1 - count) > 0:
            step = _padded(step, self._whole.first(lacking), lacking)
        return step.part(slice(rows.start, rows.stop, rows.step))


def _is_regular(sizes: list[int], batching: Batching) -> bool:
    return set(sizes[:-1]) <= {batching.batch_size} and sizes[-1] <= batching.batch_size


def _padded(step: Group, padding: list[Any], count: int) -> Group:
    return step._replace(
        indices=[*step.listed(), *itertools.islice(itertools.cycle(padding), count)],
        epochs=np.append(step.epochs, [step.epochs[-1]] * count),
        positions=np.append(step.positions, step.positions.max() + 1 + np.arange(count)),
    )
