"""The shortcut for small endless datasets gives the order of the long way."""

import numpy as np
import pytest

from dlstore.sampling import cycle
from dlstore.sampling.schedule import Schedule


@pytest.mark.parametrize("shuffle", [False, True, "block"])
@pytest.mark.parametrize(("count", "rank", "world_size"), [(20, 0, 1), (10, 2, 3), (2, 3, 4)])
def test_it_changes_no_index_epoch_or_position(monkeypatch, shuffle, count, rank, world_size):
    def draws():
        schedule = Schedule(range(count), shuffle, 7, rank, world_size, infinite=True)
        schedule.load_state_dict(schedule.state_dict(consumed=3))
        run = schedule.begin()
        sizes = (1, 2, 100, 3, 0, 41)
        return type(run.read_ahead), np.hstack([np.array(run.take(size)) for size in sizes])

    short_kind, short = draws()
    monkeypatch.setattr(cycle, "is_small", lambda plan: False)
    long_kind, long = draws()
    assert short_kind is cycle.Cycle is not long_kind
    assert np.array_equal(short, long)
