import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlstore.sources.tables import arrow_tables
from dlstore.sources.text import csv, csv_columns
from tests.sources.reading import read, save


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


def test_a_header_longer_than_the_usual_sample(tmp_path):
    names = [f"{'long name ' * 30}{i}" for i in range(1000)]
    row = ";".join(map(str, range(1000)))
    path = save(tmp_path / "a.csv", "\n".join([";".join(names), row, row]))
    assert read(path).records == [dict(zip(names, range(1000), strict=True))] * 2


def test_repeated_names_get_numbers_and_few_notes(tmp_path):
    result = read(save(tmp_path / "a.csv", "x," * 3000 + "x_3\n" + "a," * 3000 + "b\n"))
    assert list(result.records[0]) == ["x", "x_2", *(f"x_{i}" for i in range(4, 3002)), "x_3"]
    assert len(result.source.notes) == 13 and "2,987 more columns renamed" in result.notes


def test_a_wide_csv_is_typed_many_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(csv, "_BATCH", 100)
    calls = counting(monkeypatch, csv_columns.Column, "see")
    header = ",".join(f"c{i}" for i in range(50))
    assert len(read(save(tmp_path / "a.csv", header + f"\n{'1,' * 49}1" * 96)).records) == 96
    assert len(calls) == 2 * 50


def test_a_wide_parquet_file_is_described_once(tmp_path, monkeypatch):
    calls = counting(monkeypatch, arrow_tables, "_features")
    row = {f"c{i}": i for i in range(500)}
    pq.write_table(pa.Table.from_pylist([row] * 3), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").records == [row] * 3
    assert len(calls) < 5


def test_the_arrays_of_an_npz_file_share_one_listing(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", **{f"c{i}": [i, -i] for i in range(300)})
    calls = counting(monkeypatch, zipfile.ZipFile, "__init__")
    result = read(tmp_path / "a.npz")
    assert result.records[1] == {f"c{i}": -i for i in range(300)}
    assert len(calls) == 2
    assert len(result.source.summary) < 300 and len(result.good[0].place) < len(str(tmp_path)) + 60


def test_an_npy_file_with_many_fields(tmp_path):
    np.save(
        tmp_path / "a.npy", np.arange(2000, dtype="i8").view([(f"c{i}", "i8") for i in range(2000)])
    )
    result = read(tmp_path / "a.npy")
    assert result.records == [{f"c{i}": i for i in range(2000)}]
    assert "2,000 fields [1]" in result.source.summary


def test_many_hdf5_arrays_get_few_notes(tmp_path):
    times = np.array(["2020-01-01"], "M8[D]")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for i in range(40):
            file[f"c{i}"] = times.astype(h5py.opaque_dtype(times.dtype))
    result = read(tmp_path / "a.h5")
    assert len(result.source.notes) == 13 and "28 more columns whose times" in result.notes
