import itertools
import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlstore.sampling.schedule import Schedule

# A dataset that is not a store counts as 128 KiB a record, so this mixes 32 records.
WINDOW = "4MiB"
SHUFFLES = [False, True, "block"]


def ranks(count, world_size, **options):
    options = {"seed": 1, "window": WINDOW, **options}
    return [
        Schedule(range(count), rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def use(schedule, count=None):
    """Begins a pass and hands over `count` samples, or all of them."""
    current = schedule.begin()
    draw = current.take(current.remaining if count is None else count)
    current.consume(len(draw.indices))
    if count is None:
        current.finish()
    return draw


def indices(schedule, count=None):
    return use(schedule, count).indices.tolist()


def epoch_order(epoch, count=100, world_size=1):
    schedule = ranks(count, world_size)[0]
    schedule.set_epoch(epoch)
    return indices(schedule)


@settings(deadline=None, max_examples=200)
@given(st.integers(0, 700), st.integers(1, 9), st.sampled_from(SHUFFLES), st.integers(1, 400))
def test_ranks_cover_the_dataset(count, world_size, shuffle, mixed):
    def shares(uneven):
        job = ranks(count, world_size, shuffle=shuffle, uneven=uneven, window=mixed << 17)
        found = [indices(schedule) for schedule in job]
        assert list(map(len, found)) == list(map(len, job))
        return found

    kept, padded, dropped = shares("keep"), shares("pad"), shares("drop")
    assert sorted(itertools.chain(*kept)) == list(range(count))
    for keep, pad, drop in zip(kept, padded, dropped, strict=True):
        assert len(pad) == -(-count // world_size)
        assert pad[: len(keep)] == keep
        assert all(0 <= index < count for index in pad)
        assert drop == keep[: count // world_size]


def test_unshuffled_ranks_take_strides():
    assert [indices(rank) for rank in ranks(7, 3, shuffle=False)] == [
        [0, 3, 6],
        [1, 4, 0],
        [2, 5, 1],
    ]


@settings(deadline=None, max_examples=200)
@given(
    st.integers(1, 600),
    st.sampled_from(SHUFFLES),
    st.lists(st.tuples(st.integers(1, 7), st.floats(0, 0.9)), min_size=1, max_size=4),
    st.integers(1, 7),
)
def test_resuming_on_other_world_sizes_loses_and_repeats_nothing(count, shuffle, jobs, last):
    first = ranks(count, jobs[0][0], shuffle=shuffle, uneven="keep")
    saved, seen = first[0].state_dict(), []
    for world_size, fraction in [*jobs, (last, None)]:
        job = ranks(count, world_size, shuffle=shuffle, uneven="keep", seed=99)
        steps = None if fraction is None else int((count - len(seen)) // world_size * fraction)
        for schedule in job:
            schedule.load_state_dict(json.loads(json.dumps(saved)))
            draw = use(schedule, steps)
            seen += zip(draw.positions.tolist(), draw.indices.tolist(), strict=True)
        saved = job[0].state_dict()
        assert all(schedule.state_dict() == saved for schedule in job)
    assert sorted(index for _, index in seen) == list(range(count))
    assert sorted(position for position, _ in seen) == list(range(count))
    assert all(schedule.epoch == 1 for schedule in job)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("infinite", [False, True])
def test_resuming_twice_gives_the_uninterrupted_samples(shuffle, infinite):
    def make():
        return ranks(301, 2, shuffle=shuffle, infinite=infinite)[1]

    counts = [200, 170, 90] if infinite else [40, 70, 41]
    saved, parts = make().state_dict(), []
    for count in counts:
        schedule = make()
        schedule.load_state_dict(saved)
        parts.append(use(schedule, count))
        saved = schedule.state_dict()
    np.testing.assert_array_equal(np.hstack(parts), use(make(), sum(counts)))


def test_an_endless_pass_resumes_on_another_world_size():
    old = ranks(40, 2, infinite=True)
    seen = [use(schedule, 53).indices[40:] for schedule in old]
    for schedule in ranks(40, 7, infinite=True):
        schedule.load_state_dict(old[0].state_dict())
        draw = use(schedule, 3)
        assert draw.epochs.tolist() == [2, 2, 3]
        seen.append(draw.indices[:2])
    assert sorted(np.concatenate(seen)) == list(range(40))


def test_an_endless_pass_crosses_epochs():
    draw = use(ranks(40, 1, infinite=True)[0], 100)
    assert draw.epochs.tolist() == [0] * 40 + [1] * 40 + [2] * 20
    assert draw.positions.tolist() == [*range(40), *range(40), *range(20)]
    assert draw.indices[40:80].tolist() == epoch_order(1, 40)


def test_taking_is_not_consuming():
    schedule, resumed = ranks(100, 1) + ranks(100, 1)
    current = schedule.begin()
    current.take(100)
    current.consume(30)
    resumed.load_state_dict(schedule.state_dict())
    assert indices(resumed) == epoch_order(0)[30:]
    assert len(resumed) == 100


def test_on_one_rank_every_pass_is_a_new_epoch():
    (schedule,) = ranks(100, 1)
    assert indices(schedule, 5) == epoch_order(0)[:5]
    assert indices(schedule) == epoch_order(1)
    assert indices(schedule) == epoch_order(2) != epoch_order(1)


def test_on_several_ranks_a_peek_keeps_the_epoch_and_the_resume():
    schedule = ranks(100, 2)[0]
    schedule.load_state_dict(schedule.state_dict(consumed=10))
    use(schedule, 5)
    assert indices(schedule) == epoch_order(0, world_size=2)[10:]
    assert indices(schedule, 50) == epoch_order(1, world_size=2)
    assert schedule.epoch == 2


def test_restarting_an_epoch_again_and_again_warns():
    schedule = ranks(100, 2)[0]
    with warnings.catch_warnings(action="error"):
        for _ in range(6):
            schedule.set_epoch(0)
            use(schedule, 5)
        use(schedule, 5)
        use(schedule, 5)
    with pytest.warns(UserWarning, match="never finished.*set_epoch"):
        use(schedule, 5)


def test_set_epoch_repeats_an_epoch():
    (schedule,) = ranks(100, 1)
    for count in (None, 5, None):
        schedule.set_epoch(3)
        assert indices(schedule, count) == epoch_order(3)[:count]


def test_set_epoch_of_the_resumed_epoch_does_not_rewind():
    (schedule,) = ranks(100, 1)
    schedule.set_epoch(2)
    schedule.load_state_dict(schedule.state_dict(consumed=30))
    schedule.set_epoch(2)
    current = schedule.begin()
    first = current.take(10).indices.tolist()
    schedule.set_epoch(2)
    current.consume(10)
    assert schedule.state_dict()["consumed"] == 40
    assert first + current.take(100).indices.tolist() == epoch_order(2)[30:]


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize(("named", "expected"), [(None, 1), (1, 1), (0, None)])
def test_resuming_after_the_last_batch(world_size, named, expected):
    (schedule,) = ranks(100, 1)
    current = schedule.begin()
    current.consume(len(current.take(96).indices))
    current.finish()  # as with drop_last
    assert indices(pickle.loads(pickle.dumps(schedule))) == epoch_order(1)
    resumed = ranks(100, world_size)[0]
    resumed.load_state_dict(schedule.state_dict())
    if named is not None:
        resumed.set_epoch(named)
    if expected is None:
        assert indices(resumed) == []
    assert indices(resumed) == epoch_order(1, world_size=world_size)


def test_ranks_come_from_the_environment_even_late(monkeypatch):
    early = Schedule(range(10))
    use(early, 1)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(early) == 5
    assert indices(early) == indices(Schedule(range(10), rank=1, world_size=2))
    assert len(Schedule(range(10), split=False)) == 10
    assert len(Schedule(range(10), world_size=1)) == 10
    assert indices(Schedule(range(4), False, world_size=2, split=False)) == [1, 3]
    monkeypatch.setenv("RANK", "two")
    with pytest.raises(ValueError, match="RANK='two'"):
        Schedule(range(10))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shuffle": "blocks"}, ValueError, "shuffle must be one of False, True, 'block'"),
        ({"uneven": "wrap"}, ValueError, "uneven must be one of"),
        ({"seed": 1.5}, TypeError, "seed must be an integer"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank must be below"),
        ({"rank": -1, "world_size": 2}, ValueError, "rank must be at least 0"),
        ({"world_size": 0}, ValueError, "world_size must be at least 1"),
        ({"world_size": 2}, ValueError, "pass rank too"),
        ({"window": "lots"}, ValueError, "such as '512MiB'"),
        ({"window": "0GB"}, ValueError, "positive size"),
        ({"window": 0}, ValueError, "window must be at least 1"),
        ({"infinite": True, "uneven": "drop", "rank": 0, "world_size": 4}, ValueError, "nothing"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        Schedule(range(3), **options)


@pytest.mark.parametrize(
    ("text", "size"), [("512MiB", 512 << 20), ("1.5 gb", 1_500_000_000), ("4096", 4096)]
)
def test_window_sizes(text, size):
    assert Schedule(range(3), window=text).plan.window == size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": "00", "records": 7}, "another dataset: its length was 7"),
        ({"version": 0}, "version 0 of the order"),
        ({"shuffle": True}, "saved with shuffle=True"),
        ({"window": 5}, "saved with window=5"),
        ({"consumed": -1}, "consumed must be at least 0"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    (schedule,) = ranks(100, 1, shuffle="block")
    before = schedule.state_dict()
    with pytest.raises(ValueError, match=message):
        schedule.load_state_dict({**before, "seed": 5, "epoch": 4, **change})
    with pytest.raises(ValueError, match="not a dlstore sampler's state"):
        schedule.load_state_dict({"epoch": 1})
    assert schedule.state_dict() == before


def test_an_impossible_consumed_is_an_error():
    schedule = ranks(100, 2)[0]
    with pytest.raises(ValueError, match="at most 50"):
        schedule.state_dict(consumed=51)
    schedule.load_state_dict(schedule.state_dict(consumed=20))
    with pytest.raises(ValueError, match="resumed at 20"):
        schedule.state_dict(consumed=5)


def test_a_trillion_records_need_neither_memory_nor_torch():
    script = """
import sys, tracemalloc
from dlstore.sampling.schedule import Schedule
tracemalloc.start()
for shuffle in (False, True, "block"):
    schedule = Schedule(range(10**12), shuffle, rank=3, world_size=8)
    schedule.load_state_dict(schedule.state_dict(consumed=10**11))
    assert len(set(schedule.begin().take(1000).indices)) == 1000
assert tracemalloc.get_traced_memory()[1] < 4 << 20
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
