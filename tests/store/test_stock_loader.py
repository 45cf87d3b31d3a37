"""Every way from a store through torch's DataLoader gives safe samples."""

import collections
import gc
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils import data

import dlstore
from dlstore import ArenaDataset
from tests.store.helpers import write


class Wrapper(data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def _load(self, index):
        return [self.inner[each] for each in [index]][0]  # noqa: RUF015

    def __getitem__(self, index):
        return collections.OrderedDict(self._load(index))


class Streaming(data.IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        yield from self.inner


class Subclass(ArenaDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


ROUTES = {
    "plain": lambda ds: ds,
    "transform": lambda ds: ArenaDataset(ds, transform=dict, writable=False),
    "subclass": lambda ds: Subclass(ds, writable=False),
    "Subset": lambda ds: data.Subset(ds, range(4)),
    "ConcatDataset": lambda ds: data.Subset(data.ConcatDataset([ds[:1], ds[1:]]), range(4)),
    "wrapper": lambda ds: Wrapper(Wrapper(ds)),
    "stream": Streaming,
}
BATCHING = {
    "none": {"batch_size": None},
    "default": {"batch_size": 2},
    "dlstore's": {"batch_size": 2, "collate_fn": dlstore.collate},
    "around the default": {"batch_size": 2, "collate_fn": lambda s: data.default_collate(s)},
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    half = ml_dtypes.bfloat16
    records = ({"x": np.full(3, i), "h": np.full(3, i, half), "s": half(i)} for i in range(4))
    return ArenaDataset(write(tmp_path_factory.mktemp("stock") / "a.dls", records))


@pytest.mark.parametrize("batching", BATCHING)
@pytest.mark.parametrize("route", ROUTES)
def test_tensors_are_writable_and_bfloat16_works(ds, route, batching):
    with warnings.catch_warnings(action="error"):
        batches = list(data.DataLoader(ROUTES[route](ds), **BATCHING[batching]))
    for key, dtype in ("x", torch.int64), ("h", torch.bfloat16), ("s", torch.bfloat16):
        found = torch.cat([batch[key].add_(1).flatten() for batch in batches])
        assert found.dtype == dtype and found.unique().tolist() == [1, 2, 3, 4]
    assert ds[0]["x"].tolist() == [0, 0, 0] and not ds[0]["x"].flags.writeable


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("route", ROUTES)
def test_a_collate_fn_gets_no_read_only_view(ds, route, batch_size):
    for given in data.DataLoader(ROUTES[route](ds), batch_size, collate_fn=lambda given: given):
        assert all(sample["x"].flags.writeable for sample in (given if batch_size else [given]))


def test_a_wrapper_still_slices_a_view_and_only_its_slice_is_copied(ds):
    class Slicing(Wrapper):
        def __getitem__(self, index):
            return self.inner[index]["x"].flags.writeable, self.inner[index]["x"][:1]

    for was_copied, part in data.DataLoader(Slicing(ds), None):
        assert not was_copied and part.zero_().shape == (1,)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("around", [lambda ds: ds, lambda ds: data.StackDataset(a=ds)])
def test_forwarding_wrappers_keep_their_own_items_however_they_nest(batch_size, around):
    class Adding(Wrapper):
        def __getitem__(self, index):
            return self.inner[index] + 100

        def __getattr__(self, name):
            return getattr(vars(self)["inner"], name)

    dataset = data.Subset(Adding(Adding(ArenaDataset.from_records(range(4)))), [3, 0])
    found = [
        each["a"] if type(each) is dict else each
        for each in data.DataLoader(around(dataset), batch_size)
    ]
    assert np.ravel(found).tolist() == [203, 200]


@pytest.mark.parametrize("kind", ["stock", "other"])
def test_only_a_dataloaders_workers_have_their_inherited_objects_frozen(ds, kind):
    if kind == "stock":
        options = {"num_workers": 1, "multiprocessing_context": "fork"}
        loader = data.DataLoader(ds, 4, collate_fn=lambda _: gc.get_freeze_count(), **options)
        assert next(iter(loader)) > 10_000
    else:
        with torch.multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(gc.get_freeze_count) == 0
    assert gc.get_freeze_count() == 0
