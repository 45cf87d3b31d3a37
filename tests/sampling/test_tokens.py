import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from dlstore import ArenaDataset, TokenBatchSampler
from tests.sampling.helpers import flat, write_store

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
    path = write_store(tmp_path / "a.dls", records if field else map(np.zeros, lengths))
    part = Subset(ArenaDataset(path), range(50, 200))
    assert list(TokenBatchSampler(part, 2000, field, seed=0)) == list(make(lengths[50:]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": [1, 12, 30]}, ValueError, "record 1 has length 12.*raise it to 30"),
        ({"lengths": [1, -1, 1]}, ValueError, "record 1 has the negative"),
        ({"lengths": [1, 2]}, ValueError, "each of the 3 records"),
        ({"lengths": [1.0, 2.0, 3.0]}, ValueError, "dtype float64"),
        ({"lengths": "tokens"}, TypeError, "give lengths as an array"),
        ({"lengths": [1, 1, 1], "shuffle": "block"}, ValueError, "shuffle must be"),
        ({"lengths": [1, 1, 1], "max_batch_size": 0}, ValueError, "max_batch_size must be"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        TokenBatchSampler(range(3), 10, **options)
