"""The files in written/ are mosaicml-streaming's."""

import gzip
import json
import pickle
import shutil

import numpy as np
import pytest

import dlstore
from dlstore import SourceError
from tests.sources.reading import read
from tests.sources.written.make import HERE, every_encoding, picture, text

WRITTEN = HERE / "mds"


def copy(name, to):
    return shutil.copytree(WRITTEN / name, to, dirs_exist_ok=True)


def ids(*paths, **options):
    return [record["id"] for record in read(*paths, **options).records]


def test_every_encoding(tmp_path):
    ds = dlstore.build(WRITTEN / "encodings", tmp_path / "a.dls", quiet=True)
    assert len(ds) == 2
    for n, record in enumerate(ds):
        expected = every_encoding(n) | {"str_decimal": "1.10"}
        expected["jpeg_array"] = [picture(1), picture(2)]
        assert record.keys() == expected.keys()
        assert pickle.loads(record.pop("pkl")) == {n}
        for name, value in record.items():
            if "jpeg" in name:
                np.testing.assert_allclose(np.int32(value), np.int32(expected[name]), atol=3)
            else:
                np.testing.assert_array_equal(value, expected[name], strict=True)
    assert "Pickles stay bytes" in read(WRITTEN / "encodings").notes


@pytest.mark.parametrize("name", ["br", "bz2", "gz", "snappy", "zstd"])
def test_compressed_shards(tmp_path, name):
    assert repr(read(WRITTEN / name).records) == repr(list(map(text, range(4))))
    (path,) = copy(name, tmp_path).glob("shard.*")
    path.write_bytes(path.read_bytes()[:12].ljust(path.stat().st_size, b"\xff"))
    found = read(tmp_path)
    assert len(found.bad) == 4 and "cannot be decompressed" in found.bad[0].cause


def test_a_shard_that_streaming_has_unpacked(tmp_path):
    (path,) = copy("gz", tmp_path).glob("shard.*")
    path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    assert ids(tmp_path) == [0, 1, 2, 3]
    path.unlink()
    assert ids(tmp_path) == [0, 1, 2, 3]


def test_nested_folders_with_and_without_a_merged_index(tmp_path):
    folder = copy("nested", tmp_path / "in")
    assert ids(folder) == ids(folder / "index.json") == list(range(10))
    (folder / "index.json").unlink()
    for shard in range(3):
        dlstore.build(folder, tmp_path / "out", shard=(shard, 3), quiet=True)
    assert dlstore.ArenaDataset(tmp_path / "out").column("id").tolist() == list(range(10))
    (folder / "1" / "index.json").unlink()
    with pytest.raises(SourceError, match=r"in/1 has no index\.json"):
        read(folder)


def test_splits_columns_and_types(tmp_path):
    copy("nested", tmp_path / "train"), copy("gz", tmp_path / "val")
    with pytest.raises(SourceError, match=r"mixes splits.*train, val"):
        read(tmp_path)
    types = [{"raw": "int64", "tokens": "uint16"}]
    record = read(tmp_path, split="val", columns=["raw", "tokens"], types=types).records[-1]
    assert repr(record) == repr({"raw": np.arange(3, 7), "tokens": np.uint16([3, 4, 5, 6])})
    with pytest.raises(SourceError, match="no column 'token'"):
        read(tmp_path / "val", types=["token=uint16"])
    with pytest.raises(SourceError, match="has no column 'id'"):
        read(tmp_path / "val", WRITTEN / "encodings")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("shard.00000.mds", lambda data: data[:-1], r"shard\.00000\.mds is cut short"),
        ("shard.00000.mds", None, r"shard\.00000\.mds is missing"),
        ("index.json", lambda data: data[:50], r"index\.json: not an MDS index, or damaged"),
        ("index.json", lambda data: data.replace(b"samples", b"x"), "lacks 'samples'"),
        ("index.json", lambda data: data.replace(b'"int"', b'"wav"'), "unknown encoding 'wav'"),
        ("index.json", None, r"has no index\.json"),
    ],
)
def test_a_damaged_folder_is_refused_before_any_work(tmp_path, name, change, message):
    path = copy("nested/1", tmp_path) / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(SourceError, match=message):
        read(tmp_path)


def test_a_hash_finds_a_changed_token_and_the_other_shards_can_be_saved(tmp_path):
    folder = copy("nested", tmp_path / "in")
    path = folder / "0" / "shard.00000.mds"
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(SourceError, match=r"00000\.mds, sample 0: .*sha1"):
        dlstore.build(folder, tmp_path / "a.dls", quiet=True)
    lost = json.loads((folder / "index.json").read_text())["shards"][0]["samples"]
    ds = dlstore.build(folder, tmp_path / "a.dls", on_error="skip", quiet=True)
    assert ds.column("id").tolist() == list(range(lost, 10))


def test_damage_to_any_byte_gives_records_or_bad_entries(tmp_path):
    (packed,) = copy("encodings", tmp_path).glob("shard.*")
    whole, causes = gzip.decompress(packed.read_bytes()), set()
    first = int.from_bytes(whole[4:8], "little")
    for at in [*range(16), *range(first, first + 200), *range(first + 200, len(whole), 23)]:
        packed.with_suffix("").write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
        causes |= {bad.cause for bad in read(tmp_path).bad}
    for cause in ("its header does not fit", "do not add up", "cannot be read as"):
        assert cause in "\n".join(causes)
