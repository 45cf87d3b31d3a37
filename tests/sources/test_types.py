"""`types=` makes arrays of the lists in JSON, Parquet and Arrow."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import torch

import dlstore
from dlstore import SourceError
from dlstore.cli import main
from tests.sources.reading import read, save

EVERY_FORMAT = pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet", "arrow"])


def write(folder, suffix, values):
    path, rows = folder / f"a.{suffix}", [{"ids": value, "text": "t"} for value in values]
    if "json" in suffix:
        return save(
            path, json.dumps(rows) if suffix == "json" else "\n".join(map(json.dumps, rows))
        )
    writer = pa.parquet.write_table if suffix == "parquet" else pa.feather.write_feather
    writer(pa.Table.from_pylist(rows), path)
    return path


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([[0, 2**32 - 1], [], None, [7]], "uint32"),
        ([[], []], "uint16"),
        ([[-100, 2.0]], "int8"),
        ([[[1, 2], [3, 4]], [[5, 6]]], "int16"),
        ([[0.1, 3, float("inf")]], "float16"),
        ([[True, False]], "uint8"),
        ([[1, 0]], "bool"),
        ([3, 4], "uint8"),
    ],
)
def test_lists_become_arrays(tmp_path, suffix, values, dtype):
    source = write(tmp_path, suffix, values)
    ds = dlstore.build(source, tmp_path / "a.dls", types={"ids": dtype}, quiet=True)
    expected = [None if value is None else np.array(value, dtype)[()] for value in values]
    assert repr(list(ds)) == repr([{"ids": value, "text": "t"} for value in expected])


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        ([1, 65_536], "uint16", "at [1]: uint16 cannot hold 65536"),
        ([-100], "uint32", "at [0]: uint32 cannot hold -100"),
        ([-1], "uint64", "cannot hold -1"),
        ([1, 2.5], "int32", "at [1]: int32 cannot hold 2.5"),
        ([2.0**63], "int64", "cannot hold 9.2"),
        ([float("nan")], "int32", "cannot hold nan"),
        ([1, None], "float32", "at [1]: float32 cannot hold None"),
        ([1e6], "float16", "cannot hold 1000000.0"),
        ([2049], "float16", "cannot hold 2049"),
        ([0, 2], "bool", "at [1]: bool cannot hold 2"),
        (["1"], "int32", "cannot hold '1'"),
        ([[1], [300]], "uint8", "at [1][0]: uint8 cannot hold 300"),
        ([[1], [2, 3]], "uint8", "differ in length"),
    ],
)
def test_what_does_not_fit_is_a_bad_row(tmp_path, suffix, value, dtype, cause):
    found = read(write(tmp_path, suffix, [[], value, []]), types=[f"ids={dtype}"])
    (bad,) = found.bad
    assert "column 'ids'" in bad.cause and cause in bad.cause
    assert ("line 2" if suffix == "jsonl" else " 1") in bad.place
    assert [entry.record["ids"].dtype for entry in found.good] == [dtype] * 2


def test_large_integers_stay_exact(tmp_path):
    path = write(tmp_path, "jsonl", [[2**64 - 1, 1.0], [2**64], [10**400]])
    found = read(path, types=["ids=uint64"])
    assert found.good[0].record["ids"].tolist() == [2**64 - 1, 1] and len(found.bad) == 2


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"id": "uint8"}, "no column 'id'; the columns are .*ids"),
        ({"ids": "str"}, "a type of number"),
        ({"ids": "unit8"}, "not 'unit8'"),
        ("uint8", "name a column"),
    ],
)
def test_a_wrong_name_stops_the_build_even_when_skipping(tmp_path, suffix, types, message):
    source = write(tmp_path, suffix, [[1]])
    with pytest.raises(SourceError, match=message):
        dlstore.build(source, tmp_path / "a.dls", types=types, on_error="skip", quiet=True)
    assert not (tmp_path / "a.dls").exists()


@pytest.mark.parametrize("kind", [np.int32, np.dtype("int32"), torch.int32, "i4"])
def test_ways_to_name_a_type_of_an_optional_column(tmp_path, kind):
    path = save(tmp_path / "a.jsonl", '{"a": 1}\n{"ids": [1]}')
    assert repr(read(path, types=[{"ids": kind}]).records) == repr(
        [{"a": 1}, {"ids": np.int32([1])}]
    )


def test_the_flag_on_bare_lists_and_a_dict_on_csv(tmp_path):
    path, out = save(tmp_path / "a.jsonl", "[1, 2]\n[3]\n"), tmp_path / "a.dls"
    assert main(["build", str(path), str(out), "--types", "uint16", "--quiet"]) == 0
    assert repr(list(dlstore.ArenaDataset(out))) == repr([np.uint16([1, 2]), np.uint16([3])])
    table = save(tmp_path / "a.csv", "a,b\n1,2\n")
    assert read(table, types=[{"a": str, "b": "float"}]).records == [{"a": "1", "b": 2.0}]


def test_an_empty_file_is_not_taken_for_a_wrong_name(tmp_path):
    with pytest.raises(SourceError, match="has no records"):
        dlstore.build(save(tmp_path / "a.jsonl", ""), tmp_path / "a.dls", types={"ids": "uint8"})
