"""What changes between passes: the dataset, the loader's attributes, or the loader itself."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, Subset

from dlstore import ArenaDataset, Loader, Sampler, TokenBatchSampler, ops
from tests.loading.datasets import Function, draws
from tests.loading.helpers import labels_of

LOADERS = {
    "plain": lambda ds: Loader(ds, 7),
    "shuffled": lambda ds: Loader(ds, 7, shuffle=True),
    "Sampler": lambda ds: Loader(ds, 7, sampler=Sampler(ds)),
    "stock": lambda ds: DataLoader(ds, 7, sampler=Sampler(ds)),
    "workers": lambda ds: Loader(
        ds, 7, collate_fn=torch.tensor, num_workers=2, persistent_workers=True
    ),
}


def values(loader):
    return sorted(value for batch in loader for value in batch.tolist())


@pytest.mark.parametrize("kind", LOADERS)
def test_a_subset_is_followed(kind):
    part = Subset(ArenaDataset.from_records(range(100)), list(range(20)))
    loader = LOADERS[kind](part)
    assert values(loader) == list(range(20))
    for indices in (list(range(50, 70)), np.arange(30, 100), range(3), torch.tensor([9, 8, 7])):
        part.indices = indices
        assert len(loader) == -(-len(indices) // 7)
        assert values(loader) == sorted(map(int, indices))
    part.indices[0] = 1
    assert values(loader) == [1, 7, 8]


@pytest.mark.parametrize("kind", LOADERS)
def test_a_list_that_grows_and_shrinks_is_followed(kind):
    loader = LOADERS[kind](items := list(range(20)))
    values(loader)
    items += range(20, 40)
    assert values(loader) == list(range(40))
    del items[5:]
    assert values(loader) == list(range(5))


def test_a_grown_dataset_goes_on_with_the_next_epoch_and_resumes():
    loader = Loader(items := list(range(20)), 4, shuffle=True)
    values(loader)
    items += range(20, 40)
    next(batches := iter(loader))
    (resumed := Loader(items, 4, shuffle=True)).load_state_dict(state := loader.state_dict())
    assert state["epoch"] == 1 and values(resumed) == values(batches)


def test_weights_and_measured_lengths_that_no_longer_fit_are_refused():
    items = list(range(4))
    weighted = Loader(items, 2, shuffle=True, weights=[1, 2, 3, 4])
    budgeted = Loader(items, batch_sampler=TokenBatchSampler(items, 8, [1, 2, 3, 4]))
    items.append(4)
    with pytest.raises(ValueError, match="each of the 5 records"):
        list(weighted)
    with pytest.raises(ValueError, match="make a new one"):
        list(budgeted)


@pytest.mark.parametrize("workers", [None, 1])
def test_assigned_and_edited_ops_take_effect_at_the_next_pass(ds, workers):
    loader = Loader(ds, 500, ops={"image": [ops.RandomCrop(4), np.copy]}, num_workers=workers)
    loader.persistent_workers = True
    next(batches := iter(loader))
    loader.ops = {"image": [ops.RandomCrop(8), np.copy]}
    assert next(batches)[0].shape == (500, 4, 4)
    assert [images.shape for images, _ in loader] == [(500, 8, 8)] * 2
    loader.ops["image"][0] = ops.RandomCrop(2)
    assert [images.shape for images, _ in loader] == [(500, 2, 2)] * 2


def test_a_bad_assignment_raises_and_changes_nothing(ds):
    loader = Loader(ds, 500)
    with pytest.raises(ValueError, match="RandomCrop"):
        loader.ops = {"image": [ops.RandomCrop(13)]}
    with pytest.raises(ValueError, match="num_workers"):
        loader.num_workers = -1
    fixed = {"batch_size": 4, "dataset": ds[:9], "sampler": [0], "drop_last": True}
    for name, value in (fixed | {"shuffle": True, "seed": 3, "world_size": 2}).items():
        with pytest.raises(ValueError, match=f"{name} cannot be changed"):
            setattr(loader, name, value)
    loader.batch_size, loader.name = 500, "the user's own"
    assert loader.ops is None and labels_of(loader) == list(range(1000))


def test_other_settings_can_be_assigned(ds):
    loader = Loader(ds, 500)
    loader.collate_fn = len
    assert list(loader) == [500, 500]
    loader.batch_sampler.batch_size = 400  # as people do with a DataLoader
    assert list(loader) == [400, 400, 200] and len(loader) == 3


def test_a_subclass_keeps_attributes_of_its_own(ds):
    class Ours(Loader):
        def __init__(self, dataset, seed):
            self.rank = "first"
            super().__init__(dataset, 500)
            self.seed, self.batch_size, self.output = seed, 500, "results/"

    loader = copy.copy(Ours(ds, 7))
    assert (loader.rank, loader.seed, loader.output, len(loader)) == ("first", 7, "results/", 2)


def warnings_of(*loaders):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", ".*use of fork")  # from Python 3.12 on
        for loader in loaders:
            list(loader)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"shuffle": "block", "seed": 1}, {"num_workers": 1}]
)
def test_a_new_loader_for_each_epoch_gets_a_warning(options):
    dataset = type("Fresh", (Function,), {})(31 + len(str(options)), draws)
    (message,) = warnings_of(*(Loader(dataset, 8, **options) for _ in range(2)))
    assert "repeats the order" in message and "set_epoch" in message


def test_no_warning_where_nothing_repeats_by_mistake():
    ds = ArenaDataset.from_records(range(7000, 7030), transform=abs)
    named = [Loader(ds, 8, shuffle=True) for _ in range(3)]
    for epoch, loader in enumerate(named):
        loader.set_epoch(epoch // 2)
    next(iter(Loader(ds, 8, shuffle=True)))
    long_lived = Loader(ds, 8, shuffle=True)
    unshuffled = [Loader(ds, 8, num_workers=1) for _ in range(2)]
    reseeded = [Loader(ds, 8, True, seed) for seed in range(2)]
    later = Loader(ds, 8, shuffle=True)
    assert warnings_of(*named, long_lived, long_lived, later, *unshuffled, *reseeded) == []


def test_draws_that_repeat_under_a_sampler_get_a_warning():
    dataset = type("Fresh", (Function,), {})(12, draws)
    fresh = [Loader(dataset, 4, sampler=RandomSampler(dataset), num_workers=1) for _ in range(2)]
    assert ["starts at epoch 0" in each for each in warnings_of(*fresh)] == [True]
    loader = Loader(dataset, 4, sampler=DistributedSampler(dataset, 1, 0), num_workers=1)
    assert ["the same epoch" in each for each in warnings_of(loader, loader)] == [True]
    loader.sampler.set_epoch(1)
    assert warnings_of(loader) == []


def test_two_loaders_that_would_always_pair_the_same_records_get_a_warning():
    def pairs(*seeds):
        return zip(*(Loader(list(range(53)), 8, True, seed) for seed in seeds), strict=True)

    assert ["same pairs" in each for each in warnings_of(pairs(None, None))] == [True]
    assert warnings_of(pairs(1, 2), pairs(3, 3)) == []


def test_a_generator_decides_the_order_as_it_does_for_a_dataloader():
    def make(generator):
        return Loader(range(50), 50, shuffle=True, generator=generator)

    def order(loader):
        return [batch.tolist() for batch in loader]

    loader = make(generator := torch.Generator().manual_seed(1))
    first, second = order(loader), order(loader)
    assert first == order(make(torch.Generator().manual_seed(1))) != second
    assert order(make(generator)) not in (first, second)
    assert order(make(torch.Generator().manual_seed(2))) not in (first, second)
    generator.manual_seed(1)
    assert order(loader) == first
