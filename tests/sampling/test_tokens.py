import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from dlstore import ArenaDataset, Loader, TokenBatchSampler
from tests.sampling.helpers import flat
from tests.store.helpers import write

LENGTHS = np.random.default_rng(0).lognormal(4, 0.8, 5000).astype(int).clip(1, 1000)


def make(lengths=LENGTHS, max_tokens=2000, **options):
    return TokenBatchSampler(range(len(lengths)), max_tokens, lengths, **{"seed": 0, **options})


@given(st.lists(st.integers(0, 300)), st.integers(300, 900), st.integers(1, 50), st.booleans())
def test_every_record_comes_once_within_the_budget(lengths, max_tokens, largest, shuffle):
    sampler = make(lengths, max_tokens, max_batch_size=largest, shuffle=shuffle)
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert sorted(flat(batches)) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) <= largest
        assert len(batch) * max(lengths[index] for index in batch) <= max_tokens


def test_batches_are_full_and_change_every_epoch():
    sampler = make()
    first, second = list(sampler), list(sampler)
    assert LENGTHS.sum() / (len(first) * 2000) > 0.88
    assert len(first) == len(second)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 5
    sampler.set_epoch(0)
    assert list(sampler) == first
    assert list(itertools.islice(make(infinite=True), 2 * len(first))) == first + second


def test_ranks_take_equal_steps_and_resume_on_another_number():
    old = [make(rank=rank, world_size=4) for rank in range(4)]
    assert {len(list(sampler)) for sampler in old} == {len(old[0])}
    seen = flat(batch for sampler in old for batch in itertools.islice(sampler, 11))
    for rank in range(3):
        sampler = make(rank=rank, world_size=3, uneven="keep")
        sampler.load_state_dict(old[0].state_dict())
        seen += flat(sampler)
    assert sorted(seen) == list(range(len(LENGTHS)))
    with pytest.raises(ValueError, match="another dataset"):
        make(max_tokens=3000).load_state_dict(old[0].state_dict())


def test_stateful_dataloader_resumes_it():
    first, second = (StatefulDataLoader(range(5000), batch_sampler=make()) for _ in range(2))
    seen = flat(itertools.islice(first, 7))
    second.load_state_dict(first.state_dict())
    assert seen + flat(second) == flat(make())


@pytest.mark.parametrize("field", ["array", "number", "text", "list", None])
def test_lengths_come_from_a_field(tmp_path, field):
    lengths = LENGTHS[:200].tolist()
    records = (
        {"array": np.zeros((n, 2)), "number": n, "text": "é" * n, "list": [0] * n} for n in lengths
    )
    path = write(tmp_path / "a.dls", records if field else map(np.zeros, lengths))
    part = Subset(ArenaDataset(path), range(50, 200))
    assert list(TokenBatchSampler(part, 2000, field, seed=0)) == list(make(lengths[50:]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": [1, 12, 30]}, ValueError, "record 1 has length 12.*raise it to 30"),
        ({"lengths": [1, -1, 1]}, ValueError, "record 1 has the negative"),
        ({"lengths": [1, 2]}, ValueError, "each of the 3 records"),
        ({"lengths": ["1", "2", "3"]}, ValueError, "dtype <U1"),
        ({"lengths": [1.0, np.nan, 3.0]}, ValueError, "record 1 has the length nan"),
        ({"lengths": [1.0, 10.5, np.inf]}, ValueError, "record 1 has length 10.5"),
        ({"lengths": [1, 1, 1], "weights": [1, 1, -1]}, ValueError, r"weights\[2\] is -1"),
        ({"lengths": [1, 1, 9], "weights": [1, 1]}, ValueError, "each of the 3 records"),
        ({"lengths": [1, 1, 1], "weights": "balanced"}, ValueError, "needs one label"),
        ({"lengths": [1, 1, 1], "weights": [1, 1, 1], "shuffle": False}, ValueError, "need shuf"),
        ({"lengths": "tokens"}, TypeError, "give lengths as an array"),
        ({"lengths": [1, 1, 1], "shuffle": "block"}, ValueError, "shuffle must be"),
        ({"lengths": [1, 1, 1], "max_batch_size": 0}, ValueError, "max_batch_size must be"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        TokenBatchSampler(range(3), 10, **options)


@pytest.mark.parametrize("budget", [0, 0.0, -1.5, np.nan, np.inf, True, "9"])
def test_bad_budgets(budget):
    with pytest.raises((TypeError, ValueError), match="max_tokens must be"):
        make([0], budget)


@given(st.lists(st.floats(0, 30)), st.floats(30, 1e300), st.sampled_from(["f2", "f4", ">f8"]))
def test_float_lengths_keep_the_budget(seconds, budget, dtype):
    seconds = np.array(seconds, dtype)
    batches = list(make(seconds, budget))
    assert sorted(flat(batches)) == list(range(len(seconds)))
    assert all(len(batch) * seconds[batch].max().item() <= budget for batch in batches)


def test_seconds_fill_batches_as_tokens_do():
    assert LENGTHS.sum() / 1e4 / (len(make(LENGTHS / 1e4, 0.2)) * 0.2) > 0.88
    assert list(make(LENGTHS, 2000.5)) == list(make(LENGTHS, 2000))


@pytest.mark.parametrize("seconds", [[0.5, 1.5], np.float32([0.5, 1.5]), [1, 0.5]])
def test_seconds_come_from_a_field(seconds):
    ds = ArenaDataset.from_records({"seconds": each} for each in list(seconds) * 9)
    assert list(TokenBatchSampler(ds, 3.0, "seconds", seed=0)) == list(make(list(seconds) * 9, 3.0))


@given(
    st.lists(st.tuples(st.integers(0, 300), st.just(0.0) | st.floats(0, 100)), min_size=1),
    st.integers(300, 900),
    st.sampled_from([1, 0.01]),
)
def test_weights_give_each_record_its_share_within_the_budget(records, budget, unit):
    lengths, weights = map(np.array, zip(*records, strict=True))
    assume(weights.any())
    sampler = make(lengths * unit, budget * unit, weights=weights)
    for _ in range(3):
        batches = list(sampler)
        assert len(batches) == len(sampler)
        assert all(len(batch) * (lengths[batch].max() * unit) <= budget * unit for batch in batches)
        counts = np.bincount(flat(batches), minlength=len(records))
        assert counts.sum() == len(records) and not counts[weights == 0].any()
        assert np.abs(counts - weights / weights.sum() * len(records)).max() <= 2


def test_balanced_batches_on_ranks_and_through_a_loader():
    labels = np.arange(5000) % 10 == 0
    ds = ArenaDataset.from_records(
        {"id": i, "n": int(n), "label": int(labels[i])} for i, n in enumerate(LENGTHS)
    )

    def balanced(**options):
        return TokenBatchSampler(ds, 2000, "n", weights="balanced", seed=0, **options)

    first, second = list(sampler := balanced()), list(sampler)
    assert labels[flat(first)].mean() == pytest.approx(0.5, abs=0.03)
    assert LENGTHS[flat(first)].sum() / (len(first) * 2000) > 0.88
    assert set(flat(first)) != set(flat(second))
    assert [batch["id"].tolist() for batch in Loader(ds, batch_sampler=balanced())] == first

    old = [balanced(rank=rank, world_size=4) for rank in range(4)]
    assert len({len(list(balanced(rank=rank, world_size=7))) for rank in range(7)}) == 1
    seen = flat(batch for each in old for batch in itertools.islice(each, 11))
    (resumed := balanced()).load_state_dict(old[0].state_dict())
    assert sorted(seen + flat(resumed)) == sorted(flat(first))
    with pytest.raises(ValueError, match="another dataset"):
        TokenBatchSampler(ds, 2000, "n", weights=1 + labels).load_state_dict(old[0].state_dict())
