"""Folders of parts, a writer's litter, and globs."""

import gc
import gzip
import json
from contextlib import nullcontext
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from dlstore import SourceError
from tests.building.helpers import build, run, write_files, write_idx
from tests.building.pasting import built, pasted

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_part(name, values):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    kind, rows = path.name.removesuffix(".gz").rpartition(".")[2], [{"x": v} for v in values]
    texts = {
        "csv": "".join(f"{line}\n" for line in ["x", *values]),
        "txt": "".join(f"{value}\n" for value in values),
        "jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "json": json.dumps(rows),
    }
    if kind in texts:
        data = texts[kind].encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    elif kind == "h5":
        with h5py.File(path, "w") as file:
            file["x"] = values
    elif kind == "npz":
        np.savez(path, x=values)
    elif kind == "npy":
        np.save(path, values)
    elif kind == "zarr":
        zarr.open_group(path, mode="w")["x"] = np.array(values)
    elif kind == "lmdb":
        with lmdb.open(str(path)) as env, env.begin(write=True) as transaction:
            for value in values:
                transaction.put(b"%d" % value, b"%d" % value)
    else:
        pq.write_table(pa.table({"x": values}), path)


def numbers(ds):
    return [int(record["x"] if isinstance(record, dict) else record) for record in ds]


KINDS = "h5 npz npy csv csv.gz txt txt.gz json jsonl jsonl.gz zarr lmdb parquet".split()  # noqa: SIM905
BESIDE = ["README.txt", "README.md", "LICENSE", "_SUCCESS", ".part-2.crc", "dataset_info.json"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_of_parts_is_one_source(kind):
    write_part(f"in/a/part-2.{kind}", [1, 2])
    write_part(f"in/a/part-10.{kind}", [3])
    write_part(f"in/b/part-11.{kind}", [4, 5])
    for litter in ("_temporary/0", ".ipynb_checkpoints", "__MACOSX"):
        write_part(f"in/{litter}/part-3.{kind}", [9])
    unfinished = [f"a/part-4.{kind}.{end}" for end in ("tmp", "part", "crdownload", "inprogress")]
    write_files(Path("in"), dict.fromkeys([*BESIDE, *unfinished], b"9\n"))
    assert numbers(build("in", "a.dls")) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", KINDS)
def test_splits_are_not_merged(kind):
    write_part(f"in/train/part-0.{kind}", [1, 2])
    write_part(f"in/test/part-0.{kind}", [3])
    with pytest.raises(SourceError, match=r"--split \(test, train\)"):
        build("in", "a.dls")
    assert numbers(build("in", "a.dls", split="train")) == [1, 2]


@pytest.mark.parametrize("kind", ["h5", "npz", "csv", "txt.gz", "zarr", "lmdb"])
def test_files_that_are_useless_as_bytes_are_parts_under_any_name(kind, capsys):
    write_part(f"in/april.{kind}", [1, 2])
    write_part(f"in/may.{kind}", [3])
    ds, out = built(capsys, "in", "a.dls")
    assert numbers(ds) == [1, 2, 3]
    assert pasted(capsys, out)[0]["name"].startswith("april")


@pytest.mark.parametrize("kind", ["npy", "txt", "json", "h5", "csv"])
def test_class_folders_stay_files_and_get_the_other_command(kind, capsys):
    write_part(f"it's -here/cat/a.{kind}", [1, 2])
    write_part(f"it's -here/dog/a.{kind}", [3, 4])
    ds, out = built(capsys, "it's -here", "a.dls")
    assert (ds.classes, len(ds)) == (["cat", "dog"], 2)
    assert numbers(pasted(capsys, out)) == [1, 2, 3, 4]


def test_a_file_for_each_sample_stays_so(capsys):
    Path("in").mkdir()
    for number in range(3):
        np.savez(f"in/{number}.npz", image=np.zeros((4, 4, 3)), mask=np.zeros((4, 4)))
    ds, out = built(capsys, "in", "a.dls")
    assert len(ds) == 3 and len(pasted(capsys, out)) == 12


def test_files_that_make_no_table_stay_bytes_with_the_cause(capsys):
    write_files(Path("in"), {"a.csv": b"x\n1\n", "b.csv": b"y\n2\n"})
    ds, out = built(capsys, "in", "a.dls")
    assert ds[1]["data"] == b"y\n2\n" and "has a column 'x'" in out


def test_arrays_of_one_length_get_the_command_for_fields(capsys):
    for name in ("x_train", "y_train", "x_test", "y_test"):
        write_part(f"in/{name}.npy", [1, 2])
    assert pasted(capsys, built(capsys, "in", "a.dls")[1])[1] == {"x_train": 2, "y_train": 2}


def test_two_series_of_arrays_are_not_joined(capsys):
    for name, values in {"x_part0": [1], "x_part1": [2], "y_part0": [7], "y_part1": [8]}.items():
        write_part(f"[in]/{name}.npy", values)
    assert numbers(pasted(capsys, built(capsys, "[in]", "a.dls")[1])) == [1, 2]


def test_many_small_tables_stay_a_record_each():
    assert (
        len(build(write_files(Path("in"), {f"{n}.csv": b"x\n1\n2\n" for n in range(100)}), "a.dls"))
        == 100
    )


def test_spark_s_short_and_empty_parts():
    parts = {"part-0.json": b'{"x": 1}\n', "part-1.json": b"", "_SUCCESS": b""}
    assert numbers(build(write_files(Path("in"), parts), "a.dls")) == [1]


def test_a_format_can_be_named_for_a_folder():
    write_part("in/cat/a.h5", [1])
    write_part("in/dog/b.h5", [2])
    assert numbers(build("in", "a.dls", format="hdf5")) == [1, 2]
    with pytest.raises(SourceError, match="nothing here is of the format npz"):
        build("in", "b.dls", format="npz")


def test_a_damaged_part_is_not_passed_over():
    write_part("in/part-0.h5", [1])
    Path("in/part-1.h5").write_bytes(b"cut")
    with pytest.raises(SourceError, match=r"part-1\.h5"):
        build("in", "a.dls")


def test_json_lines_under_other_names():
    lines = b'{"x": 1}\n{"x": 2}\n'
    write_files(Path("c4"), {f"{name}.json.gz": gzip.compress(lines) for name in "ab"})
    write_files(Path("spark"), {"part-00000": b"1\n2\n", "part-00001": b"3\n", "_SUCCESS": b""})
    assert numbers(build("c4", "a.dls")) == [1, 2, 1, 2]
    assert numbers(build("spark", "b.dls")) == [1, 2, 3]


def test_mnist_s_folder_with_its_downloads():
    Path("raw").mkdir()
    for split, count in (("train", 3), ("t10k", 2)):
        for end in ("", ".gz"):
            write_idx(Path(f"raw/{split}-images-idx3-ubyte{end}"), np.ones((count, 2, 2), "u1"))
            write_idx(Path(f"raw/{split}-labels-idx1-ubyte{end}"), np.arange(count, dtype="u1"))
    assert [label for _, label in build("raw", "a.dls", split="test")] == [0, 1]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_partitions_become_columns(kind):
    write_part(f"in/year=2020/a.{kind}", [1])
    write_part(f"in/year=2021/a.{kind}", [2])
    assert list(build("in", "a.dls")) == [{"x": 1, "year": 2020}, {"x": 2, "year": 2021}]


@pytest.mark.parametrize("pattern", ["in/*", "in/**", "in/**/*.csv"])
@pytest.mark.parametrize("by_shell", [False, True])
def test_a_glob_matches_no_litter(pattern, by_shell):
    for name, value in {"part-0": 1, "part-1": 2, "_temporary/0/part-2": 9}.items():
        write_part(f"in/{name}.csv", [value])
    write_files(Path("in"), dict.fromkeys(["README.md", "_SUCCESS", "part-3.csv.tmp"], b"x\n9\n"))
    source = sorted(Path().glob(pattern)) if by_shell and pattern != "in/**" else pattern
    assert numbers(build(source, "a.dls")) == [1, 2]


def test_a_temporary_file_that_is_named_alone_is_read():
    write_files(Path(), {"a.tmp": b"x\n1\n"})
    assert numbers(build("a.tmp", "a.dls", format="csv")) == [1]


def test_a_glob_over_splits_says_so(capsys):
    write_part("in/train.csv", [1])
    write_part("in/test.csv", [2])
    assert "several splits ('test', 'train')" in run(capsys, "build", "in/*.csv", "a.dls").out


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (["shard_0.bin", "shard_1.bin"], [0, 1]),
        (["val.bin", "train.bin", "meta.pkl"], [1]),
        (["val/0.bin", "train/0.bin", "train/1.bin"], [1, 2]),
    ],
)
def test_a_folder_of_tokens_gets_the_command(files, wanted, capsys):
    write_files(Path("my [data]"), {f: np.full(3, n, "u2").tobytes() for n, f in enumerate(files)})
    ds = pasted(capsys, built(capsys, "my [data]", "a.dls")[1], "--dtype")
    assert [tokens.tolist() for tokens in ds] == [[n] * 3 for n in wanted]


@pytest.mark.parametrize("options", [{}, {"keys": "absent"}, {"transform": lambda row: 1 / 0}])
def test_hdf5_files_can_be_written_again_after_a_build(options):
    parts = ["in/a1.h5", "in/a2.h5"]
    for part in parts:
        write_part(part, [1, 2])
    gc.disable()
    try:
        with pytest.raises(SourceError) if options else nullcontext():
            build("in", "a.dls", **options)
        for part in parts:
            write_part(part, [3])
    finally:
        gc.enable()
    assert [row["x"] for row in build("in", "b.dls")] == [3, 3]


@pytest.mark.parametrize(("stem", "is_told"), [("walk", True), ("part-", False)])
def test_quiet_does_not_hide_a_guess_that_files_are_parts(stem, is_told, capsys):
    for number in range(2):
        write_part(f"in/{stem}{number}.csv", [1, 2])
    assert ("--format files" in run(capsys, "build", "in", "a.dls", "--quiet").err) == is_told


def test_files_of_one_picture_each_are_not_cut_into_rows_of_pixels():
    Path("in").mkdir()
    for number in range(2):
        np.savez(f"in/data_{number}.npz", image=np.zeros((8, 8, 3), "u1"), mask=np.zeros((8, 8)))
    assert [record["name"] for record in build("in", "a.dls")] == ["data_0.npz", "data_1.npz"]


@pytest.mark.parametrize(
    ("cell", "is_told"),
    [("12kg", True), ("(17.75)", True), ("17.75-", True), ("01234", False), ("+4930123456", False)],
)
def test_quiet_does_not_hide_that_a_cell_made_numbers_text(cell, is_told, capsys):
    write_part("a.csv", [*range(30), cell])
    said = run(capsys, "build", "a.csv", "a.dls", "--quiet").err
    assert (f"because of {cell!r}" in said) == is_told
