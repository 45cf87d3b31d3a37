"""An endless order over a dataset so small that one batch spans several epochs."""

import numpy as np

from dlstore import _core
from dlstore.sampling.items import Items
from dlstore.sampling.plan import Place, Plan
from dlstore.sampling.read_ahead import NOTHING, ReadAhead, Samples
from dlstore.values.indices import Indices, as_indices

_MOST_RECORDS = 2048


def is_small(plan: Plan) -> bool:
    """Whether the data is also small enough to stay cached after its first epoch."""
    return plan.count <= _MOST_RECORDS and plan.count * plan.mean_size <= plan.window


class Cycle(ReadAhead):
    """After the first epoch it makes whole ones in bulk, and reads nothing ahead."""

    def __init__(self, plan: Plan, items: Items, start: Place, prefetch: bool) -> None:
        super().__init__(plan, items, start, prefetch)
        self._plan = plan
        self._left_of_first = plan.length(start) - start.consumed
        self._runs = plan.positions(Place(0))
        self._positions = np.concatenate([as_indices(run) for run in self._runs])
        self._next_epoch = start.epoch + 1
        self._spare = NOTHING

    def ready(self, count: int) -> bool:
        return not self._left_of_first or super().ready(min(count, self._left_of_first))

    def rest_of_chunk(self) -> int:
        if self._left_of_first:
            return super().rest_of_chunk()
        return len(self._spare.indices) % len(self._positions) or len(self._positions)

    def take(self, count: int) -> Samples:
        parts = [self._spare]
        if from_first := min(count, self._left_of_first):
            parts = [super().take(from_first)]
            self._left_of_first -= from_first
        if (lacking := count - len(parts[0].indices)) > 0:
            parts.append(self._whole_epochs(-(-lacking // len(self._positions))))
        joined = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        self._spare = Samples(*(array[count:] for array in joined))
        return Samples(*(array[:count] for array in joined))

    def _whole_epochs(self, count: int) -> Samples:
        epochs = range(self._next_epoch, self._next_epoch + count)
        self._next_epoch = epochs.stop
        return Samples(
            self._indices(epochs),
            np.repeat(as_indices(epochs), len(self._positions)),
            np.tile(self._positions, count),
        )

    def _indices(self, epochs: range) -> Indices:
        plan = self._plan
        if not plan.shuffle:
            return np.tile(self._positions % plan.count, len(epochs))
        records, _, *settings = plan.order(Place(0))
        runs = [(run.start % plan.count, run.step, len(run)) for run in self._runs]
        orders = ((records, plan.key(epoch), *settings) for epoch in epochs)
        return np.concatenate(
            [_core.order_records(order, *run) for order in orders for run in runs]
        )
