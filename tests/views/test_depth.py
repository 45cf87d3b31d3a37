"""Datasets that are combined again and again."""

import pickle
import weakref

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader
from dlstore.dataset import reader_of
from tests.ops.helpers import encode, photo


@pytest.fixture
def ds():
    return ArenaDataset.from_records({"id": i, "x": np.arange(4) + 4 * i} for i in range(5))


def test_a_replaced_column_is_let_go(ds):
    ds = ds.with_columns(score=np.zeros(5))
    first = weakref.ref(reader_of(ds).view.sources[1])
    for step in range(300):
        ds = ds.with_columns(score=np.full(5, step)).with_columns(ArenaDataset(ds, fields=["id"]))
    assert first() is None
    assert pickle.loads(pickle.dumps(ds)).batch([3])["score"].tolist() == [299]


def test_nesting_too_deep_is_refused(ds):
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        for _ in range(101):
            ds = ArenaDataset([ds, ds[:0]])
    assert pickle.loads(pickle.dumps(ds))[4]["id"] == 4


def test_windows_are_not_joined_again_through_a_join(ds):
    with pytest.raises(ValueError, match="windows already"):
        ds.with_columns(w=ds.windows("x", 4)).windows("w", 2)


def test_a_position_in_a_mixed_field_is_no_key_of_a_lists_items():
    ds = ArenaDataset.from_records([{"a": (1, 2)}, {"a": [5, 6, 7]}])
    assert ds.column(("a", 0)) == [1, None]


@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: ConcatDataset([part])])
def test_new_indices_of_a_subset_are_seen_by_the_next_pass(ds, wrap):
    part = Subset(ds, [0, 1])
    loader = Loader(wrap(part), 2)
    assert next(iter(loader))["id"].tolist() == [0, 1]
    part.indices[:] = [4, 4]
    assert next(iter(loader))["id"].tolist() == [4, 4]


def test_building_some_fields_of_a_join_keeps_their_files_and_names(ds, tmp_path):
    file = encode(photo(20, 20))
    chosen = ArenaDataset(ds.with_columns(image=[ImageFile(file)] * 5), fields=("image", "id"))
    built = dlstore.build(chosen, tmp_path / "a.dls", quiet=True)
    assert (built.fields, bytes(built.buffer(2, "image")), built[2][1]) == (
        ("image", "id"),
        file,
        2,
    )
