"""A Loader's order, epochs and resuming."""

import itertools
import json

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from dlstore import ArenaDataset, Loader, Sampler, TokenBatchSampler, ops
from tests.loading.helpers import labels_of

AUGMENT = {"image": [ops.RandomCrop(8, padding=2), ops.RandomHorizontalFlip()]}


def by_label(batches):
    return {int(k): v.numpy().tobytes() for x, y in batches for v, k in zip(x, y, strict=True)}


def through_json(state):
    return json.loads(json.dumps(state))


def test_it_has_the_order_of_the_sampler_and_a_new_one_each_pass(ds):
    loader, sampler = Loader(ds, 64, shuffle=True, seed=3), Sampler(ds, seed=3)
    first, second = labels_of(loader), labels_of(loader)
    assert first != second
    assert [first, second] == [list(sampler), list(sampler)]
    loader.set_epoch(0)
    assert labels_of(loader) == first


def test_it_has_the_attributes_of_a_dataloader(ds):
    loader = Loader(ds, 300, shuffle=True, drop_last=True)
    assert (loader.dataset, loader.batch_size, loader.drop_last) == (ds, 300, True)
    assert (len(loader.sampler), len(loader.batch_sampler)) == (1000, 3)
    loader.batch_sampler.sampler.set_epoch(7)
    assert list(loader.batch_sampler) == [label.tolist() for _, label in loader]


def test_augmentations_depend_on_neither_threads_nor_batch_size(ds):
    def epoch(number, batch_size, threads):
        loader = Loader(ds, batch_size, shuffle=True, seed=1, ops=AUGMENT, threads=threads)
        loader.set_epoch(number)
        return by_label(loader)

    assert epoch(0, 7, 1) == epoch(0, 256, 4) != epoch(1, 7, 1)


def test_two_fields_draw_independently():
    plane = np.arange(400).reshape(20, 20)
    ds = ArenaDataset.from_records([{"a": plane, "b": plane}] * 50)
    (batch,) = Loader(ds, 50, ops={"a": [ops.RandomCrop(2)], "b": [ops.RandomCrop(2)]})
    assert not torch.equal(batch["a"], batch["b"])


def test_only_a_shuffled_loader_splits_by_itself(ds, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert len(labels_of(Loader(ds, 50, shuffle=True))) == 250
    assert labels_of(Loader(ds, 50)) == list(range(1000))
    assert labels_of(Loader(ds, 50, world_size=4)) == list(range(1, 1000, 4))
    assert labels_of(Loader(ds, 50, sampler=range(100))) == list(range(100))


def test_endless_batches_are_full_even_from_fewer_records(ds):
    batches = list(itertools.islice(Loader(ds[:40], 100, shuffle=True, infinite=True), 50))
    assert {len(label) for _, label in batches} == {100}
    assert np.bincount(labels_of(batches)).tolist() == [125] * 40


def test_loaders_run_side_by_side(ds):
    pairs = list(zip(Loader(ds[:500], 50), Loader(ds[500:], 20, infinite=True), strict=False))
    assert labels_of(a for a, _ in pairs) == list(range(500))
    assert labels_of(b for _, b in pairs) == list(range(500, 700))


def make_loader(kind, ds):
    if kind == "own":
        return Loader(ds, 32, shuffle=True, seed=5, ops=AUGMENT)
    if kind == "endless":
        return Loader(ds[:50], 32, shuffle="block", infinite=True, ops=AUGMENT)
    if kind == "ours":
        return Loader(ds, batch_sampler=BatchSampler(Sampler(ds), 32, False), ops=AUGMENT)
    if kind == "tokens":
        batches = TokenBatchSampler(ds, 900, np.arange(1000) % 50 + 1)
        return Loader(ds, batch_sampler=batches, ops=AUGMENT)
    if kind == "lists":
        return Loader(ds, batch_sampler=[[i] * (i % 3 + 1) for i in range(40)], ops=AUGMENT)
    return Loader(ds, 32, sampler=DistributedSampler(ds, 1, 0), ops=AUGMENT)


@pytest.mark.parametrize("kind", ["own", "endless", "ours", "tokens", "lists", "torch"])
def test_resuming_twice_in_a_row_gives_the_same_batches(ds, kind):
    loader = make_loader(kind, ds)
    loader.set_epoch(2)
    expected = list(itertools.islice(loader, 60))

    found, loader = [], make_loader(kind, ds)
    loader.set_epoch(2)
    for steps in (3, 0, 5, 52):
        found += itertools.islice(loader, steps)
        state, loader = through_json(loader.state_dict()), make_loader(kind, ds)
        loader.load_state_dict(state)
    assert len(loader) == len(make_loader(kind, ds))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_state_after_the_last_batch_resumes_at_the_next_epoch(ds, drop_last):
    loader, resumed = (Loader(ds, 300, shuffle=True, drop_last=drop_last) for _ in range(2))
    states = [loader.state_dict() for _ in loader]
    resumed.load_state_dict(states[-1])
    assert labels_of(resumed) == labels_of(loader)


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_resuming_with_other_ranks_and_batch_size(ds, shuffle):
    def ranks(count, batch_size):
        options = {"seed": 1, "uneven": "keep", "window": "16KiB", "world_size": count}
        return [Loader(ds[::-1][1:], batch_size, shuffle, rank=r, **options) for r in range(count)]

    seen = []
    for loader in ranks(2, 16):
        seen += labels_of(itertools.islice(loader, 7))
        state = loader.state_dict()
    for loader in ranks(3, 50):
        loader.load_state_dict(state)
        seen += labels_of(loader)
    assert sorted(seen) == list(range(999))


def test_a_sampler_that_cannot_repeat_itself_warns_on_resume(ds):
    loader = Loader(ds, 10, sampler=RandomSampler(ds))
    next(iter(loader))
    with pytest.warns(UserWarning, match="RandomSampler has neither"):
        loader.load_state_dict(loader.state_dict())
    assert len(labels_of(loader)) == 990
    assert sorted(labels_of(loader)) == list(range(1000))


def test_a_supplied_sampler_still_gets_new_augmentations_each_pass(ds):
    loader = Loader(ds, 50, sampler=range(100), ops=AUGMENT)
    assert by_label(loader) != by_label(loader)


@pytest.mark.parametrize("steps", [2, None])
@pytest.mark.parametrize("kind", ["shuffle", "RandomSampler", "torchdata"])
def test_a_later_epoch_resumes_with_a_generator_and_persistent_workers(kind, steps):
    def make():
        options = {"generator": torch.Generator().manual_seed(0), "persistent_workers": True}
        samplers = {
            "RandomSampler": RandomSampler(range(24), generator=options["generator"]),
            "torchdata": StatefulDistributedSampler(range(24), 1, 0),
        }
        sampler = samplers.get(kind)
        return Loader(range(24), 4, sampler is None, sampler=sampler, num_workers=1, **options)

    stopped, resumed = make(), make()
    list(stopped)
    stopped.set_epoch(1)
    next(iter(stopped))
    used = list(itertools.islice(batches := iter(stopped), steps))
    resumed.load_state_dict(through_json(stopped.state_dict()))
    rest = list(batches if steps else stopped)
    assert len(used + rest) == (6 if steps else 12)
    torch.testing.assert_close(list(resumed), rest)


def test_a_sampler_may_set_the_dataset_up_for_each_batch():
    class Scales:
        generator, rank = np.random.RandomState(0), None

        def __iter__(self):
            for size in range(4):
                sizes[0] = size
                yield [0]

    sizes = [None]
    assert [batch.item() for batch in Loader(sizes, batch_sampler=Scales())] == [0, 1, 2, 3]
