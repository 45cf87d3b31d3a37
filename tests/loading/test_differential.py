"""Generated datasets, samplers and arguments give the same batches in Loader and in DataLoader."""

import collections
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

from dlstore import ArenaDataset, Loader
from tests.loading.datasets import Function, Stream

Point = collections.namedtuple("Point", "x y")

STORABLE_LEAVES = [
    lambda i: i,
    lambda i: i / 2,
    lambda i: i % 2 == 0,
    lambda i: f"text {i}",
    lambda i: bytes(i),
    lambda i: np.float32(i),
    lambda i: np.full((2, 3), i, np.uint8),
    lambda i: np.zeros((0, 2), np.int16),
    lambda i: np.arange(i % 3),  # it cannot be stacked
    lambda i: np.full((130, 130), i, np.float32),  # it is stacked as it arrives
]
LEAVES = [
    *STORABLE_LEAVES,
    lambda i: np.array(i),
    lambda i: i if i % 2 else i / 2,
    lambda i: np.full(20_000, i, np.float32 if i % 3 else np.int64),
    lambda i: np.arange(i, i + 40_000).reshape(200, 200).T,
    lambda i: torch.tensor([i, -i]),
    lambda i: torch.full((40_000,), i, dtype=torch.bfloat16),
    lambda i: torch.full((20_000 + (i == 5),), float(i)),
]


def nested(leaves, containers):
    def around(inner):
        kinds, pairs = st.sampled_from(containers), st.tuples(inner, inner)
        return st.builds(lambda kind, pair: lambda i: kind(pair[0](i), pair[1](i)), kinds, pairs)

    return st.recursive(st.sampled_from(leaves), around, max_leaves=4)


STORABLE = [lambda a, b: (a, b), lambda a, b: [a, b], lambda a, b: {"a": a, 3: b}]
SAMPLES = nested(LEAVES, [*STORABLE, Point, lambda a, b: collections.OrderedDict(b=b, a=a)])


class Batched(Function):
    def __getitems__(self, indices):
        return [self.function(-index % self.count) for index in indices]


class Forwarding(Function):
    """Its own items, and every other attribute from a store."""

    def __getattr__(self, name):
        return getattr(ArenaDataset.from_records(range(self.count)), name)


def failing(sample):
    return lambda index: sample(index) if index % 7 != 3 else {}["missing"]


def store(count, sample):
    return ArenaDataset.from_records(range(count), transform=sample)


DATASETS = [
    Function,
    Batched,
    Forwarding,
    store,
    lambda count, sample: Function(count, failing(sample)),
    lambda count, sample: [sample(index) for index in range(count)],
    lambda count, sample: data.Subset(Batched(count + 1, sample), range(count, 0, -1)),
    lambda count, sample: data.ConcatDataset([store(1, sample), Function(count - 1, sample)]),
    lambda count, sample: data.StackDataset(a=store(count, sample), b=Batched(count, sample)),
]


def seeded():
    return torch.Generator().manual_seed(5)


ORDERS = [
    lambda ds: {},
    lambda ds: {"shuffle": None},
    lambda ds: {"sampler": data.RandomSampler(ds, generator=(one := seeded())), "generator": one},
    lambda ds: {"sampler": [len(ds) - 1, 0, 0]},
    lambda ds: {"sampler": data.SubsetRandomSampler(range(len(ds))[::2], seeded())},
    lambda ds: {"sampler": data.WeightedRandomSampler([1] * len(ds), 9, generator=seeded())},
    lambda ds: {"sampler": data.DistributedSampler(ds, 3, 1)},
    lambda ds: {"batch_sampler": [[0], range(len(ds)), (0, 0)]},
    lambda ds: {"batch_sampler": data.BatchSampler(data.SequentialSampler(ds), 4, True)},
]
BATCHING = st.one_of(
    st.sampled_from([{}, {"batch_size": None}]),
    st.fixed_dictionaries({"batch_size": st.integers(1, 6), "drop_last": st.booleans()}),
)
COLLATING = st.sampled_from([{}, {}, {"collate_fn": repr}, {"collate_fn": data.default_collate}])
WORKERS = st.fixed_dictionaries(
    {"num_workers": st.integers(1, 3), "persistent_workers": st.booleans()},
    optional={"prefetch_factor": st.integers(1, 3), "timeout": st.just(60)},
)


def described(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.double().numpy().tobytes()
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return list if isinstance(value, list) else type(value), [
            (key, described(item)) for key, item in items
        ]
    return value


def two_passes(loader):
    found = [len(loader)] if hasattr(loader.dataset, "__len__") else []
    for epoch in range(2):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        batches = iter(loader)
        while found[-1:] != [(epoch, "end")]:
            try:
                found.append(described(next(batches)))
            except StopIteration:
                found.append((epoch, "end"))
            except Exception as error:
                found.append(type(error))
    return found


def compare(dataset, order, batching, collating, workers):
    def options():
        given = order(dataset)
        is_cut = "batch_sampler" not in given
        is_whole = is_cut and batching == {"batch_size": None}
        return given | (batching if is_cut else {}) | ({} if is_whole else collating) | workers

    with warnings.catch_warnings(action="ignore"):  # of more workers than cores
        assert two_passes(Loader(dataset, **options())) == two_passes(
            data.DataLoader(dataset, **options())
        )


CASES = (st.sampled_from(DATASETS), st.integers(1, 14), SAMPLES, st.sampled_from(ORDERS))


@settings(max_examples=400)
@given(*CASES, BATCHING, COLLATING, st.sampled_from([{}, {"num_workers": 0}]))
def test_without_workers(kind, count, sample, order, batching, collating, workers):
    compare(kind(count, sample), order, batching, collating, workers)


# In a worker, torch casts mixed dtypes to the first sample's, where Loader promotes them as ever.
EVEN_SAMPLES = nested([leaf for leaf in LEAVES if leaf is not LEAVES[12]], [*STORABLE, Point])


@settings(max_examples=20)
@given(*CASES[:2], EVEN_SAMPLES, CASES[3], BATCHING, COLLATING, WORKERS)
def test_with_workers(kind, count, sample, order, batching, collating, workers):
    compare(kind(count, sample), order, batching, collating, workers)


@settings(max_examples=15)
@given(st.integers(0, 20), EVEN_SAMPLES, st.booleans(), BATCHING, COLLATING, st.just({}) | WORKERS)
def test_streams(count, sample, fails, batching, collating, workers):
    dataset = Stream(count, failing(sample) if fails else sample)
    compare(dataset, lambda ds: {}, batching, collating, workers)


@settings(max_examples=100)
@given(st.integers(1, 14), nested(STORABLE_LEAVES, STORABLE), CASES[3], st.booleans())
def test_plain_stores_where_the_samples_decide(count, sample, order, is_batched):
    """Without a collate_fn their batches are those of `ds.batch`, which has its own tests."""
    dataset = ArenaDataset.from_records(map(sample, range(count)), writable=False)
    batching = {"batch_size": 3 if is_batched else None}
    if is_batched or "batch_sampler" not in order(dataset):
        compare(dataset, order, batching, {"collate_fn": data.default_collate}, {})


def test_keys_need_be_no_numbers_and_a_dataset_with_a_sampler_needs_no_length():
    class Words:
        def __getitem__(self, key):
            return len(key[0]), key[1]

    order = {"sampler": [("a", 1), ("bcd", 2), ("ef", 3)]}
    compare(Words(), lambda ds: order, {"batch_size": 2}, {}, {"num_workers": 1})


def test_an_unbatched_loader_passes_a_batch_samplers_lists_to_the_dataset():
    dataset = data.TensorDataset(torch.arange(10), torch.rand(10, 2))
    order = {"sampler": data.BatchSampler(range(10), 4, False)}
    compare(dataset, lambda ds: order, {"batch_size": None}, {}, {})


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_draws_the_same_numbers_from_torch(workers):
    def run(kind):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            loader = kind(Stream(8, lambda _: torch.rand(())), 2, num_workers=workers)
            return [(batch.tolist(), torch.rand(()).item()) for _ in "ab" for batch in loader]

    assert run(Loader) == run(data.DataLoader)


def test_the_attributes_are_a_dataloaders():
    options = {"num_workers": 2, "timeout": 3, "worker_init_fn": print, "generator": seeded()}
    options |= {"multiprocessing_context": "spawn", "persistent_workers": True, "collate_fn": list}
    for given_options in ({"collate_fn": list}, options):
        ours, theirs = (kind(range(9), 4, **given_options) for kind in (Loader, data.DataLoader))
        names = {name for name in vars(theirs) if name[0] != "_"} | {"multiprocessing_context"}
        for name in names - {"sampler", "batch_sampler"}:
            assert getattr(ours, name) == getattr(theirs, name), name
        assert list(ours.batch_sampler) == list(theirs.batch_sampler)
