"""A loader's indices from our own schedule, which reads ahead and resumes exactly."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dlstore.loader.indices import Group, IndexPass, batch_count
from dlstore.sampling.schedule import Schedule


class Scheduled:
    """With `of_batches`, the schedule's items are the batches of a TokenBatchSampler."""

    def __init__(
        self, schedule: Schedule, batch_size: int, drop_last: bool, of_batches: bool = False
    ) -> None:
        self.schedule, self.batch_size, self.of_batches = schedule, batch_size, of_batches
        self.drop_last = drop_last and not schedule.infinite

    @property
    def seed(self) -> int:
        return self.schedule.seed

    def __len__(self) -> int:
        return batch_count(len(self.schedule), self.batch_size, self.drop_last)

    def begin(self) -> IndexPass:
        return _TokenPass(self) if self.of_batches else _ScheduledPass(self)

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.schedule.load_state_dict(state)


class _ScheduledPass:
    def __init__(self, source: Scheduled) -> None:
        self._source, self._pass = source, source.schedule.begin()
        self._size = source.batch_size
        self._least = self._size if source.drop_last else 1
        self.hand_over = self._pass.consume
        self.finish, self.close = self._pass.finish, self._pass.close

    @property
    def has_more(self) -> bool:
        return self._pass.remaining >= self._least

    def ready(self, batches: int) -> bool:
        return self._pass.ready(batches * self._size)

    def take(self, batches: int) -> Group:
        whole, rest = divmod(min(batches * self._size, self._pass.remaining), self._size)
        sizes = [self._size] * whole + [rest] * (rest >= self._least)
        return Group(*self._pass.take(sum(sizes)), sizes, self._source.schedule.reads_ahead)


class _TokenPass(_ScheduledPass):
    def __init__(self, source: Scheduled) -> None:
        super().__init__(source)
        self.hand_over = lambda count: self._pass.consume(1)

    def take(self, batches: int) -> Group:
        numbers, epochs, positions, _, is_read_ahead = super().take(batches)
        schedule: Any = self._source.schedule
        keys = map(schedule.plan.key, epochs.tolist())
        members = list(map(schedule.items.members, numbers, keys))
        sizes = [len(batch) for batch in members]
        within = np.concatenate([np.arange(size) for size in sizes])
        return Group(
            np.concatenate(members),
            np.repeat(epochs, sizes),
            (np.repeat(positions, sizes) << 24) + within,
            sizes,
            is_read_ahead,
        )


class ScheduleSampler:
    """`Loader.sampler`, where the loader made the order itself."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def __iter__(self) -> Iterator[int]:
        """The indices of the next pass. Looking at them does not use that pass up."""
        for _, indices in copy.copy(self._schedule).begin().runs():
            yield from indices

    def __len__(self) -> int:
        return len(self._schedule)

    @property
    def epoch(self) -> int:
        return self._schedule.epoch

    def set_epoch(self, epoch: int) -> None:
        self._schedule.set_epoch(epoch)
