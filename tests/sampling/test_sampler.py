import copy
import itertools
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from dlstore import ArenaDataset, Sampler
from tests.sampling.helpers import flat
from tests.store.helpers import write

FORK = {"num_workers": 1, "multiprocessing_context": "fork"}


@pytest.fixture
def ds(tmp_path):
    return ArenaDataset(write(tmp_path / "a.dls", range(100)))


def epochs(ds, count):
    sampler = Sampler(ds, seed=1)
    return [list(sampler) for _ in range(count)]


def test_it_is_a_distributed_sampler(ds):
    sampler = Sampler(ds, seed=5, rank=1, world_size=3, uneven="drop")
    torchs = DistributedSampler(ds, 3, 1, seed=5, drop_last=True)
    assert isinstance(sampler, DistributedSampler)
    assert {name: getattr(sampler, name) for name in vars(torchs)} == vars(torchs)
    assert {type(index) for index in sampler} == {int}
    assert sampler.epoch == 1


def test_the_default_seed_follows_torch_and_the_dataset(ds, tmp_path):
    def order(dataset, seed, **options):
        torch.manual_seed(seed)
        return list(Sampler(dataset, **options))

    other = ArenaDataset(write(tmp_path / "b.dls", range(1, 101)))
    assert order(ds, 1) == order(ds, 1) != order(ds, 2)
    assert order(ds, 1) != order(other, 1)
    assert order(ds, 1, rank=0, world_size=2) == order(ds, 2, rank=0, world_size=2)


def test_a_state_fits_only_its_own_records(ds, tmp_path):
    other = ArenaDataset(write(tmp_path / "b.dls", range(1, 101)))
    saved = Sampler(Subset(ds, [1, 2, 3])).state_dict()
    Sampler(Subset(ds, np.arange(1, 4))).load_state_dict(saved)
    for wrong in Subset(other, [1, 2, 3]), Subset(ds, [1, 2, 4]), ds:
        with pytest.raises(ValueError, match="another dataset"):
            Sampler(wrong).load_state_dict(saved)


def test_only_drawn_indices_count(ds):
    sampler = Sampler(ds, seed=1)
    iter(sampler)
    drawn = list(itertools.islice(indices := iter(sampler), 37))
    assert sampler.consumed == 37
    resumed = Sampler(ds)
    resumed.load_state_dict(sampler.state_dict())
    assert drawn + list(resumed) == drawn + list(indices) == epochs(ds, 1)[0]


def test_two_passes_at_once(ds):
    sampler = Sampler(ds, seed=1)
    assert list(map(list, zip(*zip(sampler, sampler, strict=True), strict=True))) == epochs(ds, 2)


def test_a_used_sampler_can_be_copied(ds):
    sampler = Sampler(ds, seed=1)
    list(sampler)
    assert list(pickle.loads(pickle.dumps(sampler))) == epochs(ds, 2)[1]
    assert list(copy.deepcopy(sampler)) == epochs(ds, 2)[1]


def test_the_stock_loader_with_workers_resumes_from_consumed(ds):
    seen, saved = [], Sampler(ds, seed=1).state_dict()
    # By the second stop, the loader has drawn the sampler dry.
    for steps in (3, 6, None):
        sampler = Sampler(ds)
        sampler.load_state_dict(saved)
        consumed = sampler.consumed
        for batch in itertools.islice(DataLoader(ds, 10, sampler=sampler, **FORK), steps):
            seen += batch.tolist()
            consumed += len(batch)
        saved = sampler.state_dict(consumed)
    sampler.load_state_dict(saved)
    assert [seen, list(sampler)] == epochs(ds, 2)


@pytest.mark.parametrize("workers", [{}, FORK, {**FORK, "persistent_workers": True}])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("stop", [0, 2, "last batch", "after the loop"])
def test_stateful_dataloader(ds, workers, drop_last, stop):
    def make(**options):
        sampler = Sampler(ds, **options)
        return StatefulDataLoader(ds, 30, sampler=sampler, drop_last=drop_last, **workers)

    loader = make(seed=1)
    seen = flat(loader)
    steps = {"last batch": len(loader), "after the loop": None}.get(stop, stop)
    seen += flat(itertools.islice(iter(loader), steps))
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    if stop != "after the loop":
        seen += flat(resumed)
    seen += flat(resumed)
    assert seen == flat(order[: 90 if drop_last else 100] for order in epochs(ds, 3))


def labelled(path, labels):
    records = ((bytes(1000), int(label)) for label in labels)
    return ArenaDataset(write(path, records, names=("image", "label")))


def test_block_shuffle_warns_of_a_store_sorted_by_label(tmp_path):
    labels = np.arange(1000) // 100
    ds = labelled(tmp_path / "sorted.dls", labels)
    halves = ConcatDataset([Subset(ds, range(500)), Subset(ds, range(500, 1000))])
    named = ArenaDataset.from_records({"label": f"class {label}"} for label in labels)
    for dataset in ds, halves, named:
        with pytest.warns(UserWarning, match="sorted by label.*build --shuffle") as caught:
            sampler = Sampler(dataset, "block", window="4KiB")
            list(sampler), list(sampler)
        assert [warning.filename for warning in caught] == [__file__]

    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        Sampler(ds, True, window="64KiB")
        Sampler(ds, "block")  # it fits in the window
        for name, harmless in ("mixed", rng.permutation(labels)), ("rare", rng.random(1000) < 0.1):
            Sampler(labelled(tmp_path / f"{name}.dls", harmless), "block", window="64KiB")


def test_looking_for_labels_reads_no_masks(monkeypatch):
    ds = ArenaDataset.from_records((bytes(1000), np.full((4, 4), i // 100)) for i in range(1000))
    monkeypatch.setattr(ArenaDataset, "column", lambda *_: pytest.fail("read a whole field"))
    assert sorted(Sampler(ds, "block", window="64KiB")) == list(range(1000))


def test_balanced_weights_see_through_wrappers(tmp_path):
    ds = labelled(tmp_path / "a.dls", [0] * 900 + [1] * 100)
    wrapped = ConcatDataset([Subset(ds, range(950, -1, -1)), ds[:49]])
    drawn = [wrapped[index][1] for index in Sampler(wrapped, weights="balanced")]
    assert abs(sum(drawn) - 500) <= 2
