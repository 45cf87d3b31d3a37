"""Ops judge a selection by its own records."""

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

from dlstore import ArenaDataset, Loader, ops
from tests.views.helpers import plain

RECIPE = {"x": [ops.Concatenate()]}
SELECTIONS = {
    "mask": lambda ds: ds[np.array([True, False, True])],
    "Subset": lambda ds: Subset(ds, [0, 2]),
    "join": lambda ds: ds.with_columns(weight=np.ones(3))[::2],
    "concatenation": lambda ds: ArenaDataset([ds[:1], ds[2:]]),
    "ConcatDataset": lambda ds: ConcatDataset([ds[:1], Subset(ds, [-1])]),
}


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("stored_as", [np.array, list])
@pytest.mark.parametrize(
    "odd", [{}, {"x": None}, {"x": "text"}, {"x": np.ones(1, "f4")}, {"x": np.ones((2, 2), int)}]
)
def test_leaving_out_the_odd_record_rescues_the_store(selection, stored_as, odd):
    ds = ArenaDataset.from_records([{"x": stored_as([1, 2])}, odd, {"x": stored_as([3])}])
    with pytest.raises(ValueError, match="field 'x'"):
        Loader(ds, 2, ops=RECIPE)
    (batch,) = Loader(SELECTIONS[selection](ds), 2, ops=RECIPE)
    assert plain(batch["x"]) == ([1, 2, 3], [0, 2, 3])


def test_the_records_that_lack_a_field_are_counted_in_the_selection():
    ds = ArenaDataset.from_records([{"x": [1]}, {}, {}, {}])
    with pytest.raises(ValueError, match="2 records lack the field 'x'"):
        Loader(ds[[0, 1, 1]], ops=RECIPE)
    assert list(Loader(ds[:0], ops=RECIPE)) == []


def test_a_field_of_mixed_records_must_be_taken_out_first():
    ds = ArenaDataset.from_records([{"x": [1]}, None])[:1]
    with pytest.raises(ValueError, match="take it out with"):
        Loader(ds, ops=RECIPE)
    assert plain(list(Loader(ArenaDataset(ds, fields=["x"]), ops=RECIPE))) == [(([1], [0, 1]),)]
