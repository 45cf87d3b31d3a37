import csv
import gzip
import json
import os
import resource
import struct
import subprocess
import sys
import zipfile
from functools import partial

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import dlstore
from dlstore import SourceError
from dlstore.sources import limits
from dlstore.sources.tables.parquet import read_batches
from dlstore.sources.text import json_stream
from dlstore.sources.text.json_stream import EndFinder
from tests.sources.reading import read, save

# Before a long text, after it, its place, and the records around it.
AROUND = {
    "a.txt": ("x\n", "\ny\n", "line 2", ["x", "y"]),
    "a.jsonl": ('1\n"', '"\r\n2\n', "line 2", [1, 2]),
    "a.json": ('[1,\n{"]\\"":\n"', '\\\\"},\n2]', "line 2, item 2", [1, 2]),
    "b.json": ('{"data": [1,\n["', '"],\n\n2], "n": 2}', "line 2, item 2", [1, 2]),
    "a.csv": ("a,b\n1,x\n3,", "\n2,y\n", "line 3", [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]),
    "b.csv": ('a,b\r1,x\r3,"', "\r2,y\r", "line 3", [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]),
}


@pytest.mark.parametrize("name", AROUND)
def test_a_line_past_the_limit_stops_the_build_or_is_skipped(tmp_path, monkeypatch, name):
    before, after, place, others = AROUND[name]
    path = save(tmp_path / name, before + "é" * (3 << 20) + after)
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "4MiB")
    with pytest.raises(SourceError, match=rf"{place}: .* too large: .* 4\.0 MiB.*--on-error skip"):
        dlstore.build(path, tmp_path / "a.dls")
    assert list(dlstore.build(path, tmp_path / "a.dls", on_error="skip")) == others
    lines = len(path.read_text().rstrip().splitlines())
    assert f"line {lines}" in read(path).good[-1].place


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "b.json", "a.csv"])
def test_a_long_line_within_the_limit_is_whole(tmp_path, name):
    before, after, _, others = AROUND[name]
    text = "0123456789abcdefé" * (1 << 20)
    first, long, last = read(save(tmp_path / name, before + text + after)).records
    assert [first, last] == others and text in str(long)


def test_a_quote_that_never_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "100KiB")
    path = save(tmp_path / "a.csv", 'a,b\n1,2\n3,"' + "some words\n" * 20_000)
    with pytest.raises(SourceError, match=r"line 3: the row is too large.*--quotes none"):
        dlstore.build(path, tmp_path / "a.dls")
    with pytest.raises(SourceError, match=r"line 1: a quoted cell does not end"):
        read(save(path, '"a,b\n1,2\n3,4\n'))


def test_a_header_and_a_cell_have_limits_of_their_own(tmp_path, monkeypatch):
    with pytest.raises(SourceError, match=r"line 1: the header is too large.*16\.0 MiB"):
        read(save(tmp_path / "a.csv", b"a," * (9 << 20)))
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "64MiB")
    before = csv.field_size_limit(1 << 17)
    try:
        result = read(save(tmp_path / "a.csv", b"a\n" + b"x\n" * 9 + b"x" * (33 << 20)))
    finally:
        csv.field_size_limit(before)
    assert [bad.cause for bad in result.bad] == ["a cell is too large: over the limit of 32.0 MiB"]


JSON = st.recursive(
    st.text('"\\[]{}é,', max_size=6),
    lambda inner: st.lists(inner | st.integers()) | st.dictionaries(st.text('"\\}'), inner),
    max_leaves=8,
)


@given(JSON, st.integers(1, 9))
def test_the_end_of_a_value_is_found_in_pieces_of_any_size(value, size):
    text, finder = json.dumps(value, ensure_ascii=False), EndFinder()
    followed = text + ', "]"]'
    ends = ((at, finder.find(followed[at : at + size])) for at in range(0, len(followed), size))
    assert next(at + end for at, end in ends if end is not None) == len(text)


def test_faults_in_a_long_json_value_have_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", 16)
    monkeypatch.setattr(json_stream, "_LONG", 16)
    start = "[[\n" + "1,\n" * 50
    for rest, cause in [("x]]", "'x]]'"), ("", "the end")]:
        with pytest.raises(SourceError, match=f"line 52: not valid JSON: .* at {cause}"):
            read(save(tmp_path / "a.json", start + rest))


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "b.csv"])
def test_an_endless_line_under_a_memory_cap(tmp_path, name):
    """It is 32 GiB long."""
    before, _, place, _ = AROUND[name]
    zstd = pa.Codec("zstd")
    start, block = (zstd.compress(data, asbytes=True) for data in (before.encode(), b"a" * 2**24))
    path = save(tmp_path / f"{name}.zst", start + block * 2048)
    code = "import sys, dlstore.cli; sys.exit(dlstore.cli.main(sys.argv[1:]))"
    result = subprocess.run(
        [sys.executable, "-c", code, "build", path, tmp_path / "a.dls"],
        # Before it starts, or a free-threaded Python has already reserved more.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2),
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"{place}: " in result.stderr and "may use 300.0 MiB" in result.stderr


def test_the_variable_takes_a_size(monkeypatch):
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "much")
    with pytest.raises(SourceError, match="DLSTORE_SIZE_LIMIT takes a size"):
        limits.ROW.check("a row", 1)


def test_a_compressed_member_is_measured_before_it_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNMEASURED", 100)
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "1000")
    path = save(tmp_path / "a.gz", gzip.compress(bytes(1000)))
    assert limits.expanded("it", partial(gzip.open, path)) == bytes(1000)
    save(path, gzip.compress(bytes(1001)))
    with pytest.raises(limits.TooLarge, match="it is too large"):
        limits.expanded("it", partial(gzip.open, path))


def test_rows_and_chunks_of_a_terabyte(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 1 << 20, 1 << 20), "u1", chunks=(1, 64, 64))
        file["y"] = [1, 2]
    zarr.create_array(tmp_path / "a.zarr", shape=(1 << 40,), chunks=(1 << 40,), dtype="u1")
    idx = b"\0\0\x08\x03" + struct.pack(">3I", 2, 1 << 20, 1 << 20)
    save(tmp_path / "a-ubyte.gz", gzip.compress(idx + bytes(100)))
    for name, what in [("a.h5", "row"), ("a.zarr", "chunk"), ("a-ubyte.gz", "row")]:
        with pytest.raises(SourceError, match=rf"{name}: a {what} .* 1\.0 TiB, over .* 16\.0 GiB"):
            dlstore.build(tmp_path / name, tmp_path / "a.dls", on_error="skip")
    assert read(tmp_path / "a.h5", keys=["y"]).records == [{"y": 1}, {"y": 2}]


def test_rows_past_the_limit_in_npy_npz_and_parquet(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).integers(0, 256, (2, 5000), np.uint8)
    np.save(tmp_path / "a.npy", rows)
    np.savez_compressed(tmp_path / "a.npz", x=rows)
    pq.write_table(pa.table({"x": list(map(bytes, rows)), "y": [1, 2]}), tmp_path / "a.parquet")
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "4KiB")
    for name in ("a.npy", "a.npz", "a.parquet"):
        with pytest.raises(SourceError, match=rf"{name}.* row .*too large"):
            read(tmp_path / name)
    assert read(tmp_path / "a.parquet", columns=["y"]).records == [{"y": 1}, {"y": 2}]


def test_headers_that_claim_too_much_or_too_little(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x02\x00" + b"\xff" * 100)
    with pytest.raises(SourceError, match=r"array x .* header is too large: 4\.0 GiB"):
        read(tmp_path / "a.npz")
    idx = b"\0\0\x08\x02" + struct.pack(">2I", 1, 3 << 20)
    with pytest.raises(SourceError, match="has data after its 1 rows"):
        read(save(tmp_path / "a-ubyte.gz", gzip.compress(idx + bytes(9 << 20), 1)))


def test_an_mds_index_that_claims_too_much(tmp_path):
    packed = save(tmp_path / "shard.00000.mds.gz", gzip.compress(bytes(100)))
    shard = {
        **{"format": "mds", "version": 2, "compression": "gz", "samples": 1},
        **{"column_encodings": ["bytes"], "column_names": ["x"], "column_sizes": [None]},
        "raw_data": {"basename": packed.stem, "bytes": 1 << 40, "hashes": {}},
        "zip_data": {"basename": packed.name, "bytes": packed.stat().st_size},
    }
    save(tmp_path / "index.json", json.dumps({"shards": [shard]}))
    assert "its shard is too large: 1.0 TiB" in read(tmp_path).bad[0].cause
    save(tmp_path / "index.json", json.dumps({"shards": [shard | {"samples": 10**12}]}))
    with pytest.raises(SourceError, match="cannot hold the 1,000,000,000,000 samples"):
        read(tmp_path)


def test_a_repeated_long_value_is_not_held_once_for_each_row(tmp_path):
    table = pa.table({"x": pa.DictionaryArray.from_arrays([0] * 200 + [None], ["a" * 2**18])})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    sizes = [batch.nbytes for batch in read_batches(tmp_path / "a.parquet", ["x"])]
    assert max(sizes) < 3 << 20 and sum(sizes) > 200 << 18
    pq.write_table(table, tmp_path / "a.parquet")
    values = [record["x"] for record in read(tmp_path / "a.parquet").records]
    assert values == table["x"].to_pylist() and len(set(map(id, values))) < 50
