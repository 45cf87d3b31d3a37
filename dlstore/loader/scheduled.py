"""A loader's indices from our own schedule, which reads ahead and resumes exactly."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from dlstore.loader import seeding
from dlstore.loader.indices import SPARES, Batching, Group, IndexPass
from dlstore.loader.options import Options
from dlstore.sampling.plan import Plan
from dlstore.sampling.schedule import Schedule


class Scheduled:
    """`cutter` is a BatchSampler. Without one, the schedule's items are batches themselves."""

    def __init__(self, schedule: Schedule, cutter: Any) -> None:
        self.schedule, self._cutter, self.knows_ranks = schedule, cutter, schedule.knows_ranks
        self.is_shuffled = bool(schedule.plan.shuffle)

    @property
    def batching(self) -> Batching | None:
        if self._cutter is None:
            return None
        size, drop_last = Batching.of(self._cutter)
        return Batching(size, drop_last and not self.schedule.infinite)

    @property
    def seed(self) -> int:
        return self.schedule.seed

    @property
    def world_size(self) -> int:
        return self.schedule.world_size

    def unnamed_pass(self) -> Hashable | None:
        schedule = self.schedule
        if schedule.is_named:
            return None
        plan = schedule.plan
        return schedule.digest, plan.shuffle, plan.rank, plan.world_size, schedule.upcoming()

    def count(self) -> int:
        return len(self.schedule)

    def begin(self, options: Options, sharers: int = 0) -> IndexPass:
        follows = options.generator is not None and options.seed is None and not options.has_sampler
        if follows and seeding.is_just_seeded(options.generator):
            self.schedule.reseed(seeding.draw_seed(options.generator))
        if sharers:
            self.schedule.share()
        kind = _ScheduledPass if self.batching else _BatchPass
        return kind(self.schedule, self.batching, sharers or 1)

    def skip(self, batches: int) -> None:
        self.schedule.skip(batches * (self.batching.batch_size if self.batching else 1))

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.schedule.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.schedule.load_state_dict(state)


class _ScheduledPass:
    def __init__(self, schedule: Schedule, batching: Batching | None, sharers: int) -> None:
        self._size = batching.batch_size if batching else 1
        self._least = self._size if batching and batching.drop_last else 1
        self._schedule, self._pass = schedule, schedule.begin(look=self._size * sharers)
        self._items, self.rewinds = schedule.items, self._pass.rewinds
        self.hand_over, self.finish = self._pass.consume, self._pass.finish

    @property
    def _plan(self) -> Plan:
        return self._pass.plan

    @property
    def has_more(self) -> bool:
        return self._pass.remaining >= self._least

    def ready(self, batches: int) -> bool:
        return self._pass.ready(batches * self._size)

    def take(self, batches: int) -> Group:
        whole, rest = divmod(min(batches * self._size, self._pass.remaining), self._size)
        sizes = [self._size] * whole + [rest] * (rest >= self._least)
        return Group(*self._pass.take(sum(sizes)), sizes, self._schedule.reads_ahead)

    def spares(self, group: Group) -> list[Any]:
        plan = self._plan
        key = plan.key(int(group.epochs[0])) ^ plan.key(~int(group.positions[0]))
        return plan.spares(key, SPARES).tolist()  # type: ignore[no-any-return]

    def first(self, count: int) -> list[Any]:
        order = self._schedule.read_ahead(self._plan, self._plan.earliest(self._pass.start), False)
        return order.take(min(count, self._plan.count)).indices.tolist()  # type: ignore[no-any-return]

    def close(self, is_complete: bool, /) -> None:
        self._pass.close(is_complete)
        if is_complete:
            self._schedule.check_agreement()


class _BatchPass(_ScheduledPass):
    """For a schedule whose items are `Batches`."""

    _items: Any

    def __init__(self, schedule: Schedule, batching: Batching | None, sharers: int) -> None:
        super().__init__(schedule, batching, sharers)
        consume = self._pass.consume
        self.hand_over = lambda count: consume(1)

    def take(self, batches: int) -> Group:
        numbers, epochs, positions, _, is_read_ahead, _ = super().take(batches)
        members = list(map(self._items.members, numbers, map(self._plan.key, epochs.tolist())))
        sizes = [len(batch) for batch in members]
        within = np.concatenate([np.arange(size) for size in sizes])
        return Group(
            np.concatenate(members),
            np.repeat(epochs, sizes),
            (np.repeat(positions, sizes) << 24) + within,
            sizes,
            is_read_ahead,
        )

    def spares(self, group: Group) -> list[Any]:
        key = self._plan.key(int(group.epochs[0]))
        return self._items.spares(group.listed(), key, SPARES)  # type: ignore[no-any-return]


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
