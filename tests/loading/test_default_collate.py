"""The stock DataLoader's default collate_fn gets the C gather where that changes nothing."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset
from torch.utils.data._utils.collate import default_collate_fn_map

from dlstore import ArenaDataset

RECORDS = {
    "bare": lambda i: np.full((2, 3), i, np.float16),
    "number": lambda i: i / 2,
    "nested": lambda i: {"a": (i, (i > 2, np.int8(i))), "b": {"c": np.array(i)}, "d": {}},
    "with text": lambda i: (i, str(i), [i, i]),
}


def assert_alike(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(found, expected)
    elif isinstance(expected, dict):
        assert_alike(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("kind", RECORDS)
def test_batches_are_those_of_a_list(kind):
    records = [RECORDS[kind](i) for i in range(9)]
    ds = Subset(ArenaDataset.from_records(records), range(1, 9))
    assert_alike(list(DataLoader(ds, 3)), list(DataLoader(records[1:], 3)))


def test_no_sample_is_made(ds, monkeypatch):
    monkeypatch.delattr("dlstore.dataset.read_samples")
    assert next(iter(DataLoader(ds, 3)))[1].tolist() == [0, 1, 2]


def test_a_users_own_entry_in_torchs_table_is_still_used(ds, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, int, lambda batch, collate_fn_map: sum(batch))
    assert next(iter(DataLoader(ds, 4)))[1] == 6
