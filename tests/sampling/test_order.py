import itertools
from collections import Counter

import numpy as np
import pytest

from dlstore import _core
from dlstore.sampling.plan import Order
from dlstore.sampling.schedule import Schedule

MIB = 8  # records: a dataset that is not a store counts as 128 KiB a record


def epoch(dataset, **options):
    return Schedule(dataset, **options).begin().take(len(dataset)).indices


def shuffled(count, key):
    return _core.order_records(Order(count, key, 0, 1, 1, None), 0, 1, count)


def chi_square_is_plausible(counts):
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    return statistic < len(counts) + 5 * np.sqrt(2 * len(counts))


@pytest.mark.parametrize(
    ("count", "options", "expected"),
    [
        (10, {}, [5, 4, 6, 0, 2]),
        (1000, {}, [489, 838, 813, 200, 437]),
        (
            10**9,
            {"rank": 2, "world_size": 3},
            [725735731, 636026205, 461015161, 36885435, 781082724],
        ),
        (1000, {"shuffle": "block"}, [610, 831, 708, 565, 720]),
        (
            10**6,
            {"shuffle": "block", "rank": 1, "world_size": 4},
            [809380, 774280, 285285, 896425, 809461],
        ),
        (10**6, {"shuffle": "block", "window": "100MB"}, [631392, 377302, 221711, 601597, 714591]),
        (10, {"weights": range(10)}, [7, 6, 8, 1, 5]),
        (10, {"seed": None, "rank": 0, "world_size": 2}, [0, 3, 6, 2, 8]),
    ],
)
def test_the_order_of_a_seed_never_changes(count, options, expected):
    """Users' checkpoints depend on these values. A change needs a new ORDER_VERSION."""
    schedule = Schedule(range(count), **{"seed": 42, **options})
    schedule.set_epoch(3)
    schedule.load_state_dict(schedule.state_dict(consumed=len(schedule) // 8))
    assert schedule.begin().take(5).indices.tolist() == expected


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6])
def test_all_orders_of_a_tiny_dataset_are_equally_likely(count):
    orders = list(itertools.permutations(range(count)))
    seen = Counter(tuple(shuffled(count, key).tolist()) for key in range(30_000))
    assert chi_square_is_plausible([seen[order] for order in orders])


@pytest.mark.parametrize("count", [64, 1000, 16_384, 60_000])
@pytest.mark.parametrize("lag", [1, 2, 130, 246])
def test_a_record_says_nothing_of_those_that_follow(count, lag):
    orders = np.stack([shuffled(count, key) for key in range(1_000_000 // count)])
    steps = (np.roll(orders, lag % 63 if count == 64 else lag, axis=1) - orders) % count
    assert chi_square_is_plausible(np.bincount(steps.ravel(), minlength=count)[1:])


@pytest.mark.parametrize("count", [10**9, 4 * 10**9, 10**12, 10**18])
def test_the_start_of_a_huge_order_is_spread_evenly(count):
    start = _core.order_records(Order(count, 1, 0, 1, 1, None), 0, 1, 500_000)
    assert chi_square_is_plausible(np.bincount(start // (count // 1000), minlength=1000))
    assert chi_square_is_plausible(np.bincount(start % 1000, minlength=1000))


def test_blocks_mix_within_the_window_and_enter_gradually():
    count, window, block = 40_000, 256 * MIB, 8 * MIB
    order = epoch(range(count), shuffle="block", window="256MiB", seed=0)
    when = np.argsort(order)
    # Neighbours on disk are used within a window of each other, but for those that a cut parts.
    apart = np.abs(np.diff(when))
    assert np.count_nonzero(apart > window) <= count / block + 1
    assert np.median(apart) > window / 5
    # Past the start, a batch draws on many places, and few of them are new.
    seen = set((order[:window] // block).tolist())
    for batch in order[window : count - window].reshape(-1, 64):
        places = set((batch // block).tolist())
        assert len(places) >= 24
        assert len(places - seen) <= 6
        seen |= places


def test_ranks_share_few_blocks_and_swap_them_each_epoch():
    def share(number):
        schedule = Schedule(range(40_000), "block", 0, rank=1, world_size=4, window="256MiB")
        schedule.set_epoch(number)
        return np.sort(schedule.begin().take(len(schedule)).indices)

    assert np.count_nonzero(np.diff(share(0)) > 1) <= 10_000 / (8 * MIB) + 2
    assert 0.1 < len(np.intersect1d(share(0), share(1))) / 10_000 < 0.4


def test_a_dataset_within_the_window_is_mixed_whole():
    order = epoch(range(5000), shuffle="block", seed=0)
    assert len(set((order[:64] // 500).tolist())) == 10


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_weights_set_how_often_a_record_is_drawn(shuffle):
    weights = np.tile([0, 1, 3, 0], 500)
    schedule = Schedule(range(2000), shuffle, 0, infinite=True, window="16MiB", weights=weights)
    draws = np.bincount(schedule.begin().take(200_000).indices, minlength=2000)
    np.testing.assert_allclose(draws, weights * 100, atol=5)


class Labelled(list):
    targets = property(list)


def test_balanced_weights_draw_classes_equally_often():
    labels = np.random.default_rng(0).choice(3, 6000, p=[0.9, 0.09, 0.01])
    drawn = labels[epoch(Labelled(labels), weights="balanced", seed=0)]
    np.testing.assert_allclose(np.bincount(drawn), 2000, rtol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "each of the 3 records"),
        ({"weights": [1, -2, 1]}, r"weights\[1\] is -2"),
        ({"weights": [1, 1, np.nan]}, r"weights\[2\] is nan"),
        ({"weights": [0, 0, 0]}, "above 0"),
        ({"weights": "equal"}, "'balanced' or a number"),
        ({"weights": "balanced"}, "needs one label a record"),
        ({"weights": [1, 1, 1], "shuffle": False}, "need shuffle"),
    ],
)
def test_bad_weights(options, message):
    with pytest.raises(ValueError, match=message):
        Schedule(range(3), **options)


def test_a_state_does_not_fit_other_weights():
    saved = Schedule(range(3), weights=[1, 2, 3]).state_dict()
    with pytest.raises(ValueError, match="weights or batching differ"):
        Schedule(range(3), weights=[3, 2, 1]).load_state_dict(saved)


@pytest.mark.parametrize(
    "call",
    [
        lambda: _core.order_records(Order(5, 0, 0, 1, 1, None), 3, 1, 3),
        lambda: _core.order_records(Order(5, 0, 6, 1, 1, None), 0, 1, 1),
        lambda: _core.order_records(Order(5, 0, 1, 65, 1, None), 0, 1, 1),
        lambda: _core.order_records(Order(5, 0, 0, 1, 1, np.ones(4)), 0, 1, 1),
        lambda: _core.order_window(Order(5, 0, 0, 1, 1, None), 0),
        lambda: _core.order_slots(Order(5, 0, 2, 1, 1, None), -1, 2),
    ],
)
def test_the_binding_checks_its_ranges(call):
    with pytest.raises(ValueError, match=r"order|block"):
        call()
