"""`next(iter(loader))` changes neither the checkpoint nor the ranks' step."""

import itertools

import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler

from dlstore import ArenaDataset, Loader, Sampler
from tests.loading.datasets import Stream

DS = ArenaDataset.from_records(range(100))


class Stock(DataLoader):
    def state_dict(self):
        return self.sampler.state_dict()

    def load_state_dict(self, state):
        self.sampler.load_state_dict(state)


RANKED = {
    "Loader": lambda **ranks: Loader(DS, 10, True, 1, **ranks),
    "Sampler": lambda **ranks: Stock(DS, 10, sampler=Sampler(DS, seed=1, **ranks)),
}
KINDS = {
    **RANKED,
    "two ranks": lambda: Loader(DS, 5, True, 1, rank=0, world_size=2),
    "unshuffled": lambda: Loader(DS, 10),
    "a list": lambda: Loader(DS, 10, sampler=list(range(99, -1, -1))),
    "a generator": lambda: Loader(
        DS, 10, sampler=RandomSampler(DS, generator=torch.Generator().manual_seed(0))
    ),
    "a stream": lambda: Loader(Stream(100), 10),
}


def take(batches, count=None):
    return [batch.tolist() for batch in itertools.islice(batches, count)]


def resumed(kind, state):
    (loader := KINDS[kind]()).load_state_dict(state)
    return loader


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("step", [1, 5, 10])
@pytest.mark.parametrize("kind", KINDS)
def test_a_look_inside_the_loop_leaves_the_checkpoint(kind, step, is_kept):
    if kind == "a generator" and step == 10:
        step = 9  # the look itself draws from the generator, which makes the next epoch
    loader = KINDS[kind]()
    take(batches := iter(loader), step)
    before = loader.state_dict()
    next(look := iter(loader))
    if not is_kept:
        del look
    assert loader.state_dict() == before
    if step < 9:
        next(batches)
        assert take(resumed(kind, loader.state_dict())) == take(batches)


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("step", [3, 9])
@pytest.mark.parametrize("kind", KINDS)
def test_a_look_after_a_load_leaves_the_resume(kind, step, is_kept):
    take(batches := iter(stopped := KINDS[kind]()), step)
    loader = resumed(kind, stopped.state_dict())
    is_alive = is_kept and step < 9  # one that has had the last batch may be the loop itself
    next(look := iter(loader))
    if not is_alive:
        del look
    assert take(loader) == take(batches)


@pytest.mark.parametrize("kind", KINDS)
def test_an_iterator_that_is_left_alive_does_not_hold_the_checkpoint(kind):
    loader = KINDS[kind]()
    next(left := iter(loader))
    for _ in range(2):
        batches = iter(loader)
        for _ in range(3):
            next(batches)
            state = loader.state_dict()
        assert take(resumed(kind, state)) == take(batches)
    assert next(left) is not None


@pytest.mark.parametrize("step", [None, 0, 2, 4])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", RANKED)
def test_looks_on_one_rank_leave_it_in_step(kind, step, count, recwarn):
    looking, other = (RANKED[kind](rank=0, world_size=2) for _ in range(2))
    for _ in range(5):
        if step is None:
            take(looking, count)
        seen = []
        for number, batch in enumerate(looking):
            seen.append(batch.tolist())
            if number == step:
                take(looking, count)
        assert seen == take(other)
    assert not [each for each in recwarn if "never finished" in str(each.message)]


def test_a_look_at_an_epoch_of_one_batch_leaves_a_rank_in_step():
    looking, other = (Loader(DS, 50, True, 1, rank=0, world_size=2) for _ in range(2))
    next(iter(looking))
    assert [take(looking), take(looking)] == [take(other), take(other)]


def test_a_look_inside_the_loop_uses_up_no_epoch_on_one_rank_either():
    looking, other = KINDS["Loader"](), KINDS["Loader"]()
    for _ in looking:
        next(iter(looking))
    take(other)
    assert take(looking) == take(other)


def test_a_look_with_workers_leaves_a_resumed_samplers_place():
    def make():
        return Stock(DS, 10, sampler=Sampler(DS, seed=1), num_workers=1)

    whole, loader = take(make()), make()
    loader.load_state_dict(loader.sampler.state_dict(consumed=20))
    next(iter(loader))
    assert loader.sampler.consumed == 20 and take(loader) == whole[2:]


@pytest.mark.parametrize(
    "make", [KINDS["Loader"], lambda: Loader(DS, 10, sampler=RandomSampler(DS))]
)
def test_a_program_that_takes_every_batch_by_a_look_still_moves_on(make):
    (loader := make()).set_epoch(3)
    assert len({tuple(next(iter(loader)).tolist()) for _ in range(10)}) >= 8


def test_two_passes_side_by_side_take_two_epochs():
    loader, other = KINDS["Loader"](), KINDS["Loader"]()
    list(zip(loader, loader, strict=True))
    take(other), take(other)
    assert take(loader) == take(other)


@pytest.mark.parametrize("used", [0, 3, None])
@pytest.mark.parametrize("kind", KINDS)
def test_a_look_before_the_loop_leaves_the_checkpoint(kind, used):
    take(stopped := KINDS[kind](), used)
    for loader in (resumed(kind, stopped.state_dict()), stopped):
        before = loader.state_dict()
        next(iter(loader))
        next(iter(loader))
        assert loader.state_dict() == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_that_ends_after_one_batch_counts_it(kind):
    whole, loader = KINDS[kind](), KINDS[kind]()
    whole.load_state_dict(loader.state_dict())
    seen = []
    for batch in loader:
        seen.append(batch.tolist())
        break
    seen += take(loader := resumed(kind, loader.state_dict()), next(iter([1])))
    assert seen + take(resumed(kind, loader.state_dict())) == take(whole)


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_loop_inside_the_loop_leaves_the_checkpoint_and_a_whole_one_warns(kind):
    take(batches := iter(loader := KINDS[kind]()), 2)
    before = loader.state_dict()
    take(loader, 4)
    assert loader.state_dict() == before
    next(batches)
    take(loader)
    with pytest.warns(UserWarning, match="an earlier one is still open"):
        loader.state_dict()
