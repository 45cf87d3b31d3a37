import gzip

import numpy as np
import pytest

import dlstore
from dlstore import SourceError
from tests.sources.reading import png, read, save, saved, tar

THREE = [(f"{key}.{field}", b"1") for key in "abc" for field in ("cls", "txt")]


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_members_become_their_values(tmp_path, compression):
    key = "v1.0/" + "long" * 40
    members = {
        "PNG": png(9),
        "seg.png": png(1),
        "cls": b"3\n",
        "json": b'{"a": null}',
        "txt": "é\n".encode(),
        "txt.gz": gzip.compress(b"packed"),
        "npy": saved(np.save, np.arange(3, dtype=">i2")),
        "wav": b"RIFF",
    }
    data = tar(*((f"{key}.{field}", v) for field, v in members.items()), compression=compression)
    path = save(tmp_path / f"a.tar.{compression}".rstrip("."), data)
    [record] = dlstore.build(path, tmp_path / "a.dls")
    assert [record.pop(field).getpixel((0, 0)) for field in ("png", "seg.png")] == [9, 1]
    np.testing.assert_array_equal(record.pop("npy"), np.int16([0, 1, 2]), strict=True)
    assert record == {
        "__key__": key,
        "cls": 3,
        "json": {"a": None},
        "txt": "é\n",
        "txt.gz": "packed",
        "wav": b"RIFF",
    }


def test_litter_is_counted_and_does_not_split_a_record(tmp_path):
    names = ["./d/a.cls", "./d/._a.cls", "README", "__meta__/x.txt", "./d/a.txt"]
    result = read(save(tmp_path / "a.tar", tar(*((name, b"1") for name in names))))
    assert result.records == [{"__key__": "./d/a", "cls": 1, "txt": "1"}]
    assert result.source.passed_over.total() == 3


def test_scattered_and_repeated_members_are_bad(tmp_path):
    names = ["a.cls", "b.cls", "b.CLS", "a.txt", "c.cls"]
    result = read(save(tmp_path / "a.tar", tar(*((name, b"1") for name in names))))
    assert [entry.name for entry in result.good] == ["a", "c"]
    assert "b.cls comes twice" in result.bad[0].cause
    assert result.bad[1].place.endswith("key a") and "--sort=name" in result.bad[1].cause


def test_a_key_in_two_tars_is_two_records_and_a_note(tmp_path):
    save(tmp_path / "0.tar", tar(("a.cls", b"1")))
    save(tmp_path / "1.tar", tar(("a.txt", b"x")))
    save(tmp_path / "0.parquet", b"")
    result = read(tmp_path)
    assert result.records == [{"__key__": "a", "cls": 1}, {"__key__": "a", "txt": "x"}]
    assert "1 key, such as 'a'" in result.notes


def test_bad_values_name_their_member_and_nothing_is_unpickled(tmp_path):
    members = [
        ("a.cls", b"\xff"),
        ("b.json", b"{"),
        ("c.npy", saved(np.save, np.array([{}]))),
        ("d.pyd", b"N."),
    ]
    result = read(save(tmp_path / "a.tar", tar(*members)))
    assert [bad.cause.partition(":")[0] for bad in result.bad] == ["a.cls", "b.json", "c.npy"]
    assert result.good[0].record["pyd"] == b"N." and "'pyd'" in result.notes


@pytest.mark.parametrize("size", [0, 4096, 4096 + 100, 4096 + 512, 5120, 6144])
def test_a_cut_tar_never_passes_for_whole(tmp_path, size):
    result = read(save(tmp_path / "a.tar", tar(*THREE)[:size]))
    assert "cut short" in result.bad[0].cause
    assert all(len(entry.record) == 3 for entry in result.good)


def test_a_damaged_header_or_checksum_is_found(tmp_path):
    data = bytearray(tar(*THREE))
    data[4096] ^= 1
    assert "byte 4,096" in read(save(tmp_path / "a.tar", data)).bad[0].cause
    data = bytearray(tar(*THREE, compression="gz"))
    data[-6] ^= 1
    assert "CRC" in read(save(tmp_path / "a.tgz", data)).bad[0].cause


def test_joined_tars_are_read_to_the_end(tmp_path):
    path = save(tmp_path / "a.tar", tar(*THREE[:2]) + tar(*THREE[2:]))
    assert [record["__key__"] for record in read(path).records] == ["a", "b", "c"]


def test_splits_are_not_mixed(tmp_path):
    save(tmp_path / "mnist-train-0.tar", tar(*THREE[:2]))
    save(tmp_path / "mnist-val-0.tar", tar(*THREE[2:]))
    with pytest.raises(SourceError, match="--split"):
        read(tmp_path)
    assert len(read(tmp_path, split="val").records) == 2
