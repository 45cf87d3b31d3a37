"""The stock DataLoader and its helpers work unchanged."""

import multiprocessing
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate, random_split

import dlstore
from dlstore import ArenaDataset
from tests.store.helpers import labelled_images, write

RECORDS = labelled_images(24)
COLLATES = pytest.mark.parametrize("collate", [None, dlstore.collate], ids=["default", "ours"])


class Shifted(ArenaDataset):
    def __init__(self, path, shift):
        super().__init__(path)
        self.shift = shift

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image.copy(), label + self.shift


class Wrapper(torch.utils.data.Dataset):
    """An existing Dataset whose list was replaced."""

    def __init__(self, records):
        self.items = ArenaDataset.from_records(records)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def negate(value):
    return -value


def assert_same_batch(actual, expected):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same_batch(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_batch(*pair)
    else:
        assert actual == expected


def every_kind_of_dataset(folder):
    """Pairs of a dataset and the plain list that it must act as."""
    path = write(folder / "data.dls", RECORDS)
    plain, shifted = ArenaDataset(path), [(image, label + 100) for image, label in RECORDS]
    part = random_split(plain, [10, 14], torch.Generator().manual_seed(0))[0]
    return [
        (plain, RECORDS),
        (plain[3::2], RECORDS[3::2]),
        (ArenaDataset(write(folder / "lz4.dls", RECORDS, compression="lz4"), io="read"), RECORDS),
        (ArenaDataset(path, target_transform=negate), [(x, -y) for x, y in RECORDS]),
        (ArenaDataset.from_records(RECORDS), RECORDS),
        (ArenaDataset.cached(folder / "cache.dls", lambda: RECORDS, depends_on=path), RECORDS),
        (Wrapper(RECORDS), RECORDS),
        (Shifted(path, 100), shifted),
        (Subset(Shifted(path, 100), [7, 2, 9]), [shifted[7], shifted[2], shifted[9]]),
        (part, [RECORDS[i] for i in part.indices]),
        (ConcatDataset([plain, Shifted(path, 100)]), RECORDS + shifted),
    ]


class OneBatchOfEach(torch.utils.data.Dataset):
    """Lets one worker, which is slow to spawn, fetch from many datasets as a loader would."""

    def __init__(self, datasets):
        self.datasets = datasets

    def __len__(self):
        return len(self.datasets)

    def __getitem__(self, number):
        dataset = self.datasets[number]
        with warnings.catch_warnings(action="ignore"):
            return [
                next(iter(DataLoader(dataset, len(dataset), collate_fn=collate)))
                for collate in (None, dlstore.collate)
            ]


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@COLLATES
def test_without_workers(tmp_path, collate):
    for dataset, records in every_kind_of_dataset(tmp_path):
        batches = list(DataLoader(dataset, 5, collate_fn=collate))
        assert_same_batch(batches, list(DataLoader(records, 5)))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_dataset_reaches_a_worker(tmp_path, method):
    datasets, lists = zip(*every_kind_of_dataset(tmp_path), strict=True)
    context = multiprocessing.get_context(method)
    loader = DataLoader(
        OneBatchOfEach(datasets), None, num_workers=1, multiprocessing_context=context
    )
    for batches, records in zip(loader, lists, strict=True):
        assert_same_batch(batches, [default_collate(records)] * 2)


@COLLATES
@pytest.mark.parametrize("persistent", [False, True])
def test_shuffled_epochs_with_workers(dataset_of, collate, persistent):
    def two_epochs(dataset, **options):
        generator = torch.Generator().manual_seed(0)
        options |= {"num_workers": 2, "persistent_workers": persistent, "generator": generator}
        loader = DataLoader(dataset, 5, shuffle=True, multiprocessing_context="fork", **options)
        return [*loader, *loader]

    assert_same_batch(two_epochs(dataset_of(RECORDS), collate_fn=collate), two_epochs(RECORDS))


@COLLATES
def test_nested_records_collate_as_by_default(dataset_of, collate):
    records = [
        {"n": i, "x": np.float32(i), "pair": (i / 2, i > 1), "name": str(i), "raw": b"b" * i}
        for i in range(4)
    ]
    (batch,) = DataLoader(dataset_of(records), 4, collate_fn=collate)
    assert_same_batch(batch, default_collate(records))


def test_collate_takes_a_plain_list_of_samples():
    assert_same_batch(dlstore.collate(RECORDS), default_collate(RECORDS))


def test_collate_gives_ragged_fields_as_lists(dataset_of):
    dataset = dataset_of([(np.ones(i), i) for i in (1, 3)])
    ((rows, labels),) = DataLoader(dataset, 2, collate_fn=dlstore.collate)
    assert_same_batch(
        [rows, labels], [[torch.ones(i).double() for i in (1, 3)], torch.tensor([1, 3])]
    )


def test_collate_gives_bfloat16_tensors_back(dataset_of):
    rows = torch.arange(6.0).reshape(2, 3).bfloat16()
    assert_same_batch(list(DataLoader(dataset_of(rows), 2, collate_fn=dlstore.collate)), [rows])


def test_a_custom_collate_gets_something_that_acts_as_a_list(dataset_of):
    def collate(samples):
        samples.sort(key=lambda sample: -sample[1])
        samples[0][0][:] = 0
        return [label for _, label in samples[:2] + samples[-1:]], int(samples[0][0].sum())

    assert next(iter(DataLoader(dataset_of(RECORDS), 4, collate_fn=collate))) == ([3, 2, 0], 0)


def test_collate_sees_what_a_wrapping_collate_changed(dataset_of):
    def collate(samples):
        samples[0] = (samples[0][0], -1)
        return dlstore.collate(samples)

    _, labels = next(iter(DataLoader(dataset_of(RECORDS), 3, collate_fn=collate)))
    assert labels.tolist() == [-1, 1, 2]


@pytest.mark.parametrize("collate", [list, lambda samples: samples], ids=["list", "identity"])
def test_uncollated_samples_travel_from_a_worker(dataset_of, collate):
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    loader = DataLoader(dataset_of([b"a", b"b", b"c"]), 2, collate_fn=collate, **options)
    assert list(loader) == [[b"a", b"b"], [b"c"]]


def test_a_subclass_may_change_the_length(path):
    class Twice(ArenaDataset):
        def __len__(self):
            return 2 * super().__len__()

        def __getitem__(self, index):
            return super().__getitem__(index // 2)

    dataset = Twice(write(path, [5, 6]))
    assert list(dataset) == [5, 5, 6, 6]
    assert next(iter(DataLoader(dataset, 4, collate_fn=dlstore.collate))).tolist() == [5, 5, 6, 6]
