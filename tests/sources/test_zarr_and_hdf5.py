import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import h5py
import hdf5plugin
import numpy as np
import pytest
import zarr

import dlstore
from dlstore import SourceError
from dlstore.sources.arrays import array_groups
from tests.sources.reading import read, save

X = np.arange(10 * 4 * 3, dtype=">f4").reshape(10, 4, 3)
Y = np.arange(10, dtype=np.uint8)


@pytest.fixture(params=["zarr2", "zarr3", "hdf5"])
def group(request, tmp_path):
    """Writes arrays into a new group at tmp_path/"data", and yields it for more."""

    @contextmanager
    def write(name="data", **arrays):
        if request.param == "hdf5":
            with h5py.File(tmp_path / name, "w") as root:
                for key, array in arrays.items():
                    root.create_dataset(key, data=array, chunks=(3, *array.shape[1:]))
                yield root
        else:
            root = zarr.open_group(tmp_path / name, mode="w", zarr_format=int(request.param[-1]))
            for key, array in arrays.items():
                root.create_array(key, data=array, chunks=(3, *array.shape[1:]))
            yield root

    return write


@pytest.mark.parametrize("block", [1, 1000, 1 << 20])
def test_a_field_for_each_array_and_the_attributes(group, tmp_path, monkeypatch, block):
    monkeypatch.setattr(array_groups, "_BLOCK", block)
    with group(x=X, **{"labels/y": Y}) as root:
        root.attrs["title"] = "ten"
        root["x"].attrs["unit"] = "m"
    ds = dlstore.build(tmp_path / "data", tmp_path / "a.dls")
    np.testing.assert_array_equal(np.stack([r["x"] for r in ds]), X.astype("f4"), strict=True)
    np.testing.assert_array_equal(np.array([r["labels/y"] for r in ds]), Y, strict=True)
    assert (ds.metadata["title"], ds.metadata["/x"]) == ("ten", {"unit": "m"})


def test_arrays_of_different_lengths_need_the_keys_option(group, tmp_path):
    with group(**{"train/x": X, "train/y": Y, "test/x": X[:4]}):
        pass
    with pytest.raises(SourceError, match=r"test/x .*\[4, 4, 3\].*--keys"):
        read(tmp_path / "data")
    result = read(tmp_path / "data", keys=["train"])
    assert [list(record) for record in result.records] == [["train/x", "train/y"]] * 10
    assert result.source.passed_over.total() == 1
    with pytest.raises(SourceError, match="no array 'z'"):
        read(tmp_path / "data", keys=["z"])


def test_files_follow_one_another_and_keep_their_attributes(group, tmp_path):
    for name in "ab":
        with group(name, y=Y) as root:
            root.attrs["run"] = name
    result = read(tmp_path / "a", tmp_path / "b")
    assert [record["y"] for record in result.records] == [*Y, *Y]
    assert [result.source.entry_at(at).record["y"] for at in (13, 2)] == [3, 2]
    assert result.source.metadata == {"run": "a", "other_files": {"b": {"run": "b"}}}


def test_one_zarr_array_gives_bare_rows_from_a_folder_or_a_zip(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(2, 4, 3), shards=(4, 4, 3))
    shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / "a.zarr")
    for name in ("a.zarr", "a.zarr.zip"):
        np.testing.assert_array_equal(read(tmp_path / name).records, X)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_text_and_times(tmp_path, version):
    root = zarr.open_group(tmp_path, mode="w", zarr_format=version)
    root.create_array("s", shape=(2,), dtype=str)[:] = ["é", ""]
    root.create_array("t", data=np.array(["2024-01-31T12:00", "NaT"], "M8[s]"))
    root.create_array("scale", shape=(), dtype="f8")[...] = 0.5
    result = read(tmp_path)
    assert result.records == [{"s": "é", "t": "2024-01-31T12:00:00"}, {"s": "", "t": None}]
    assert "ISO 8601" in result.notes and result.source.metadata == {"scale": 0.5}


def test_a_damaged_chunk_costs_only_its_rows(tmp_path):
    zarr.create_array(tmp_path, data=Y, chunks=(3,))
    save(tmp_path / "c/1", b"not zstd")
    result = read(tmp_path)
    assert [entry.record for entry in result.good] == [0, 1, 2, 6, 7, 8, 9]
    assert [bad.place[-5:] for bad in result.bad] == ["row 3", "row 4", "row 5"]


def test_pickled_zarr_arrays_are_not_read(tmp_path):
    zarr.create_array(tmp_path, data=Y, zarr_format=2)
    description = json.loads((tmp_path / ".zarray").read_text())
    save(tmp_path / ".zarray", json.dumps(description | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(SourceError, match="pickle"):
        read(tmp_path)


def test_hdf5_strings_tables_ragged_rows_and_links(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["text"] = ["é", "b"]
        file["code"] = np.array([b"\xff", b"ab"])
        file["table"] = np.array([(1, [2, 3]), (4, [5, 6])], [("n", "i2"), ("v", "f4", 2)])
        ragged = file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        ragged[0], ragged[1] = [1], [2, 3]
        file.create_dataset("kind", data=[1, 0], dtype=h5py.enum_dtype({"a": 0, "b": 1}))
        file["version"], file["loop"] = "v1", h5py.SoftLink("/")
        file.attrs.update(names=["cat", "dog"], mean=np.float32([1, 2]), link=file["text"].ref)
    ds = dlstore.build(tmp_path / "a.h5", tmp_path / "a.dls")
    assert repr(ds[0]) == repr(
        {
            "code": b"\xff",
            "kind": np.uint8(1),
            "ragged": np.int32([1]),
            "table": {"n": np.int16(1), "v": np.float32([2, 3])},
            "text": "é",
        }
    )
    assert (ds.metadata["version"], ds.metadata["names"]) == ("v1", ["cat", "dog"])
    assert list(ds.metadata["mean"]) == [1, 2]
    assert ds.metadata["/kind"] == {"enum": {"a": 0, "b": 1}}
    assert "'link' is left out" in read(tmp_path / "a.h5").notes


def test_hdf5_plugin_filters_work_or_name_their_package(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.zeros((9, 999)), **hdf5plugin.LZ4())
    assert len(read(tmp_path / "a.h5").records) == 9
    program = "import sys, dlstore.cli; sys.modules['hdf5plugin'] = None; dlstore.cli.main()"
    command = [sys.executable, "-c", program, "build", "a.h5", "a.dls"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "pip install hdf5plugin" in done.stderr


def test_a_cut_hdf5_file_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = X
    with pytest.raises(SourceError, match=r"b\.h5: .*truncated"):
        read(save(tmp_path / "b.h5", (tmp_path / "a.h5").read_bytes()[:-100]))


def test_hdf5_after_a_user_block(tmp_path):
    with h5py.File(tmp_path / "data.bin", "w", userblock_size=2048) as file:
        file["y"] = Y
    assert [record["y"] for record in read(tmp_path / "data.bin").records] == list(Y)


def test_a_name_is_no_pickle(tmp_path):
    zarr.create_array(tmp_path / "a", data=Y, dimension_names=["pickles"])
    assert read(tmp_path / "a").records == list(Y)
