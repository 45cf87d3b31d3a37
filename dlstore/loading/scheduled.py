"""A loader's indices from our own schedule, which reads ahead and resumes exactly."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dlstore.loading.orders import Group, Run, batch_count
from dlstore.sampling.schedule import Schedule


class Scheduled:
    """With `token_batches`, the schedule deals out that sampler's batches."""

    def __init__(
        self, schedule: Schedule, batch_size: int, drop_last: bool, token_batches: Any = None
    ) -> None:
        self.schedule, self.batch_size, self.token_batches = schedule, batch_size, token_batches
        self.drop_last = drop_last and not schedule.infinite

    @property
    def seed(self) -> int:
        return self.schedule.seed

    def __len__(self) -> int:
        return batch_count(len(self.schedule), self.batch_size, self.drop_last)

    def begin(self) -> Run:
        return _ScheduledRun(self) if self.token_batches is None else _TokenRun(self)

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.schedule.load_state_dict(state)


class _ScheduledRun:
    def __init__(self, order: Scheduled) -> None:
        self._order, self._pass = order, order.schedule.begin()
        self._size = order.batch_size
        self._least = self._size if order.drop_last else 1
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
        return Group(*self._pass.take(sum(sizes)), sizes)


class _TokenRun(_ScheduledRun):
    def __init__(self, order: Scheduled) -> None:
        super().__init__(order)
        self.hand_over = lambda count: self._pass.consume(1)

    def take(self, batches: int) -> Group:
        numbers, epochs, positions, _ = super().take(batches)
        fill = self._order.token_batches._fill
        members = [next(fill(int(e), iter([int(n)]))) for n, e in zip(numbers, epochs, strict=True)]
        sizes = [len(batch) for batch in members]
        within = np.concatenate([np.arange(size) for size in sizes])
        return Group(
            np.concatenate(members),
            np.repeat(epochs, sizes),
            (np.repeat(positions, sizes) << 24) + within,
            sizes,
        )


class IndexView:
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
