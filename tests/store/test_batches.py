"""`ds.batch` has the record's structure, and the whole dataset decides what is stacked."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.store.helpers import assert_same, labelled_images, stacked

PAIRS = labelled_images(300)


@pytest.mark.parametrize(
    "indices",
    [
        [5, 299, 5, -1],
        (7,),
        range(10, 290, 3),
        np.arange(300)[::-7],
        np.array([1, 2], np.uint8),
        np.array([1, 2], ">i4"),
        torch.tensor([9, 8]),
    ],
    ids=lambda indices: type(indices).__name__,
)
def test_a_batch_holds_the_records_asked_for(dataset_of, compression, indices):
    batch = dataset_of(PAIRS, compression=compression).batch(indices)
    assert_same(batch, stacked([PAIRS[int(i)] for i in indices]))


def test_an_empty_batch_keeps_its_shapes(dataset_of):
    assert_same(dataset_of(PAIRS).batch([]), (np.zeros((0, 6, 5), np.uint8), np.zeros(0, np.int64)))


def test_dicts_and_tuples_recurse(dataset_of, compression):
    records = [
        {"n": i, "inner": {"pair": (i / 2, i > 0), "half": np.float16(i)}, "name": str(i)}
        | {"list": [i, i], "bytes": b"x" * i}
        for i in range(3)
    ]
    expected = {
        "n": np.array([2, 0]),
        "inner": {
            "pair": (np.array([1.0, 0.0]), np.array([True, False])),
            "half": np.array([2, 0], np.float16),
        },
        "name": ["2", "0"],
        "list": [[2, 2], [0, 0]],
        "bytes": [b"xx", b""],
    }
    assert_same(dataset_of(records, compression=compression).batch([2, 0]), expected)


def test_bare_values(dataset_of):
    assert_same(dataset_of(range(5)).batch([4, 1]), np.array([4, 1]))
    assert_same(dataset_of(np.eye(3)).batch([2, 1]), np.eye(3)[[2, 1]])
    assert dataset_of(["a", "b", "c"]).batch([2, 1]) == ["c", "b"]


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (np.ones(3), np.ones(4)),
        (np.ones((2, 3)), np.ones((3, 2))),
        (np.ones(3), np.ones(3, np.float32)),
        (1, 0.5),
        (1, True),
        (1, None),
        (1, 2**70),
        ((1, 2), "text"),
    ],
    ids=repr,
)
def test_one_odd_record_anywhere_makes_a_field_a_list(dataset_of, compression, usual, odd):
    records = [{"x": usual, "y": i} for i in range(50)] + [{"x": odd, "y": 50}]
    dataset = dataset_of(records, compression=compression)
    assert_same(dataset.batch([0, 1]), {"x": [usual, usual], "y": np.array([0, 1])})
    assert_same(dataset.batch([50, 1]), {"x": [odd, usual], "y": np.array([50, 1])})


def test_absent_fields_are_none_and_key_order_does_not_matter(dataset_of):
    dataset = dataset_of([{"a": 1, "b": 2}, {"b": 3, "a": 4}, {"a": 5, "c": 6}])
    assert_same(dataset.batch([1, 0]), {"a": np.array([4, 1]), "b": [3, 2], "c": [None, None]})
    assert_same(dataset.batch([2]), {"a": np.array([5]), "b": [None], "c": [6]})


def test_a_batch_is_untransformed(dataset_of):
    assert_same(dataset_of(PAIRS, transform=str).batch([1, 2]), stacked(PAIRS[1:3]))


def test_a_batch_is_the_callers_own(dataset_of):
    records = [(np.zeros(3), np.zeros(i + 1)) for i in range(2)]
    dataset = dataset_of(records, writable=False)
    even, ragged = dataset.batch([0, 1])
    even += 1
    ragged[1] += 1
    assert_same(list(dataset), records)
    dataset.batch([0, 1])
    assert_same(even, np.ones((2, 3)))


def test_threads_can_share_a_dataset(dataset_of, compression):
    records = [(np.full(3000, i), i) for i in range(100)]
    dataset = dataset_of(records, compression=compression)

    def read(seed):
        indices = np.random.default_rng(seed).integers(100, size=32)
        assert_same(dataset.batch(indices), stacked([records[i] for i in indices]))
        assert_same(dataset[seed], records[seed])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, range(100)))
