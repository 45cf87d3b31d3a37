import os
import re
import sys

import lmdb
import pytest

import dlstore
from dlstore import SourceError
from tests.sources.reading import read, save


def write(path, pairs, database=None, **options):
    with lmdb.open(str(path), max_dbs=4, sync=False, **options) as env:
        handle = env.open_db(database)
        with env.begin(handle, write=True) as transaction:
            for key, value in pairs.items():
                transaction.put(key, value)
    return path


@pytest.mark.parametrize("subdir", [True, False])
def test_values_as_bytes_in_key_order(tmp_path, subdir):
    pairs = {b"b": b"x" * 48, b"a": b"", b"\x00\xff": b"y" * 10_000}
    path = write(tmp_path / "db", pairs, subdir=subdir)
    assert list(dlstore.build(path, tmp_path / "a.dls")) == [pairs[key] for key in sorted(pairs)]
    assert [entry.name for entry in read(path).good] == ["0x00ff", "a", "b"]


def test_the_keys_are_the_names_in_samples(tmp_path):
    ds = dlstore.build(write(tmp_path / "db", {b"a": b"1", b"b": b"2"}), tmp_path / "a.dls")
    assert list(ds.samples) == [("a", None), ("b", None)]
    assert list(ds.samples[1:]) == list(ds[[1]].samples) == [("b", None)]


def test_surprises_in_the_keys_are_told(tmp_path):
    result = read(write(tmp_path / "db", {b"2": b"", b"10": b"", b"__len__": b"2"}))
    assert "10 comes before 2" in result.notes and "'__len__'" in result.notes


def test_named_databases_are_not_taken_for_values(tmp_path):
    path = write(tmp_path / "db", {b"k": b"image"}, b"images")
    assert read(path).records == [b"image"]
    write(path, {b"k": b"label"}, b"labels")
    with pytest.raises(SourceError, match=r"--database \('images', 'labels'\)"):
        read(path)
    assert read(path, database="labels").records == [b"label"]


def test_a_cut_file_is_refused(tmp_path):
    path = write(tmp_path / "db", {b"%d" % n: bytes(3000) for n in range(50)})
    os.truncate(path / "data.mdb", 5 * 4096)
    with pytest.raises(SourceError, match="cut short"):
        read(path)


@pytest.mark.parametrize("commits", [6, 700])
@pytest.mark.parametrize("version", [0, 1])
def test_free_pages_may_be_missing_from_the_end_but_no_others(tmp_path, version, commits):
    options = {"subdir": False, "sync": False, "map_size": 1 << 28, "lib_version": version}
    with lmdb.open(str(path := tmp_path / "db"), **options) as env:
        # An open reader keeps pages from being reused, which makes the tree of free pages deep.
        with env.begin():
            for number in range(commits):
                with env.begin(write=True) as transaction:
                    transaction.put(b"k%d" % (number % 6), b"v")
        for value in (b"1", b"2", b"3"):
            with env.begin(write=True) as transaction:
                transaction.put(b"k0", value)
                transaction.put(b"gone", bytes(20_000_000 if value == b"3" else 1))
                transaction.delete(b"gone")
        page, pages = env.stat()["psize"], env.info()["last_pgno"] + 1
    assert path.stat().st_size < page * pages
    assert read(path).records == [b"3", *[b"v"] * 5]
    size, refusals = path.stat().st_size, []
    for cut in [size - 100, *range(size - page, 2 * page, -page * (commits // 6)), 2 * page]:
        os.truncate(path, cut)
        try:
            assert read(path).records == [b"3", *[b"v"] * 5]
        except SourceError as error:
            refusals.append(str(error))
    assert refusals and all(re.search("cut short|lmdb cannot read", text) for text in refusals)


@pytest.mark.parametrize(
    ("format", "module", "package"),
    [
        ("lmdb", "lmdb", "lmdb"),
        ("hdf5", "h5py", "h5py"),
        ("zarr", "zarr", "zarr"),
        ("arrow", "pyarrow", "pyarrow"),
        ("parquet", "pyarrow.parquet", "pyarrow"),
    ],
)
def test_an_absent_library_gives_its_install_command(
    tmp_path, monkeypatch, format, module, package
):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SourceError, match=f"pip install {package}"):
        read(save(tmp_path / "data", b"x"), format=format)
