"""What is assigned to `targets` and its like has an item for each record."""

import numpy as np
import pytest
import torch

from dlstore import ArenaDataset

RECORDS = [("x", n) for n in range(5)]


@pytest.mark.parametrize("name", ["targets", "samples", "source_index"])
@pytest.mark.parametrize("values", [[], [1], range(6), np.zeros((1, 5)), torch.zeros(4)])
def test_another_length_is_refused(name, values):
    ds = ArenaDataset.from_records(RECORDS)
    with pytest.raises(ValueError, match=f"{name} needs an item for each of the 5 records"):
        setattr(ds, name, values)
    assert ds.targets.tolist() == [target for _, target in ds.samples] == [0, 1, 2, 3, 4]


def test_a_list_may_be_filled_but_must_be_whole_when_it_is_shared_out():
    class Filling(ArenaDataset):
        pass

    ds = Filling.from_records(RECORDS)
    ds.targets = []
    ds.targets += "abcde"
    assert ds[1:3].targets == ["b", "c"]
    ds.targets.pop()
    for use in (lambda: ds[1:3], lambda: ArenaDataset([ds, ds])):
        with pytest.raises(ValueError, match="but has 4"):
            use()


def test_a_subclass_that_numbers_its_own_samples_is_free():
    class Twice(ArenaDataset):
        def __len__(self):
            return len(self.targets)

    ds = Twice.from_records(RECORDS)
    ds.targets = [0] * 10
    assert len(ds) == 10
