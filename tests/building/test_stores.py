import numpy as np
import pytest

from dlstore import ArenaDataset, SourceError, Writer
from dlstore.dataset import reader_of
from tests.building.helpers import build, damage, image_folder, read_files


def test_a_store_can_be_compressed_in_place(tmp_path):
    records = [(np.zeros(1000), n) for n in range(20)]
    build(records, tmp_path / "a.dls", names=("x", "y"), metadata={"k": 1})
    size = (tmp_path / "a.dls").stat().st_size
    ds = build(tmp_path / "a.dls", tmp_path / "a.dls", compress="lz4", overwrite=True)
    assert (tmp_path / "a.dls").stat().st_size < size / 4
    assert (ds.column("y").tolist(), ds.metadata) == (list(range(20)), {"k": 1})


def test_a_damaged_store_can_be_salvaged(tmp_path, capsys):
    records = [f"<{n}>".encode().center(9000) for n in range(10)]
    build(records, tmp_path / "a.dls")
    damage(tmp_path / "a.dls", b"<4>")
    with pytest.raises(SourceError, match="record 4"):
        build(tmp_path / "a.dls", tmp_path / "b.dls")
    ds = build(tmp_path / "a.dls", tmp_path / "b.dls", on_error="skip")
    assert list(ds) == records[:4] + records[5:]
    assert "Skipped record 4" in capsys.readouterr().err


@pytest.mark.parametrize("part", ["names", "manifest", "metadata", "schema"])
def test_damage_outside_the_records_loses_none_of_them(tmp_path, capsys, part):
    records = [{f"key {n:0>40}": n} for n in range(500)]
    with Writer(tmp_path / "a.dls", metadata={"notes": "m" * 20_000}) as writer:
        writer._manifest["classes"] = ["c" * 20_000]
        for number, record in enumerate(records):
            writer._add(record, number, f"{number:0>100}")
    start, size = reader_of(ArenaDataset(tmp_path / "a.dls")).view.shards[0].sections[part]
    data = bytearray((tmp_path / "a.dls").read_bytes())
    data[start + size // 2] ^= 1
    (tmp_path / "b.dls").write_bytes(data)

    assert list(build(tmp_path / "b.dls", tmp_path / "c.dls", on_error="skip")) == records
    if part != "schema":  # That is made anew.
        assert capsys.readouterr().err.count("Skipped the ") == 1
        with pytest.raises(SourceError, match="--on-error skip"):
            build(tmp_path / "b.dls", tmp_path / "d.dls")


def test_stores_and_sets_can_be_joined(tmp_path):
    build([1, 2], tmp_path / "set", shard_size=1)
    build([3], tmp_path / "one.dls")
    assert list(build([tmp_path / "one.dls", tmp_path / "set"], tmp_path / "a.dls")) == [3, 1, 2]


def test_a_part_of_a_dataset_keeps_its_image_files(tmp_path):
    root = image_folder(tmp_path / "in")
    part = build(build(root, tmp_path / "a.dls")[[4, 1]], tmp_path / "b.dls", workers=2)
    assert list(part.samples) == [("dog/1.jpg", 1), ("cat/1.jpg", 0)]
    assert part.buffer(0, "image") == read_files(root)["dog/1.jpg"]


def test_a_dataset_s_transform_is_applied(tmp_path):
    build([1, 2], tmp_path / "a.dls")
    assert list(build(ArenaDataset(tmp_path / "a.dls", str), tmp_path / "b.dls")) == ["1", "2"]
