"""Stores that format 1 has written stay readable."""

import numpy as np
import pytest

from dlstore import ArenaDataset
from tests.guarantees.helpers import assert_same_values, is_intact
from tests.guarantees.kinds import GOLDEN, KINDS, METADATA, write_pictures
from tests.guarantees.ways import ways_to_read

SHUFFLED = [2, 4, 5, 1, 0, 3]


@pytest.fixture(autouse=True)
def linked_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "pictures")


@pytest.mark.parametrize("io", ["mmap", "read"])
@pytest.mark.parametrize("name", KINDS)
def test_a_golden_store_gives_its_values(name, io):
    ds = ArenaDataset(GOLDEN / name, io=io)
    order = SHUFFLED if name.startswith("shuffled") else list(range(len(KINDS[name].records)))
    assert ds.source_index.tolist() == order
    assert_same_values(list(ds), [KINDS[name].records[i] for i in order])
    assert_same_values(ds.metadata, METADATA)
    assert is_intact(GOLDEN / name)


@pytest.mark.parametrize("name", sorted(KINDS.keys() - {"images.dls"}))
def test_every_way_of_reading_agrees_with_a_new_store(name, tmp_path):
    """The images are left out because their bytes depend on Pillow's encoders."""
    KINDS[name].make(tmp_path / name)
    old, new = ArenaDataset(GOLDEN / name), ArenaDataset(tmp_path / name)
    for read in ways_to_read(new).values():
        assert_same_values(read(old), read(new))


def test_names_classes_and_columns():
    ds = ArenaDataset(GOLDEN / "shuffled-folder.dls")
    assert (ds.fields, ds.classes) == (("image", "label"), ["a", "b"])
    assert ds.samples == [(f"{'ab'[i // 3]}/{i}.ppm", i // 3) for i in SHUFFLED]
    assert np.array_equal(ArenaDataset(GOLDEN / "shards").lengths("x"), range(20, 50, 5))
