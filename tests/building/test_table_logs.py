"""Tables whose log says which rows they have."""

import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from dlstore import ArenaDataset, SourceError
from tests.building.helpers import build, run, write_files
from tests.building.pasting import pasted

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ROWS = [{"x": x, "a part": "a b" if x % 2 else "c/d", "items": [{"n": x}]} for x in range(6)]


def rows(source, **options):
    return sorted(build(source, "a.dls", overwrite=True, **options), key=lambda row: row["x"])


@pytest.mark.parametrize("mapping", ["none", "name"])
@pytest.mark.parametrize("partitions", [None, ["a part"]])
def test_a_delta_table_has_the_rows_of_its_last_version(mapping, partitions):
    settings = {"delta.columnMapping.mode": mapping}
    table = pa.Table.from_pylist(ROWS)
    write_deltalake("in/t", table, partition_by=partitions, configuration=settings)
    assert rows("in/t") == ROWS
    DeltaTable("in/t").delete("x = 2")
    DeltaTable("in/t").create_checkpoint()
    assert rows("in/t") == rows("in") == rows("in/t", format="parquet") == ROWS[:2] + ROWS[3:]
    assert rows("in/t", columns="x") == [{"x": x} for x in (0, 1, 3, 4, 5)]


def test_a_deletion_vector_is_applied():
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake("t", pa.table({"x": range(6)}), configuration=settings)
    first = Path("t/_delta_log", f"{0:020}.json").read_text().splitlines()
    [add] = (action["add"] for action in map(json.loads, first) if "add" in action)
    # The protocol's magic number, and one 32-bit Roaring bitmap that holds the rows 1 and 4.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack(
        "<IIHHIHH", 12346, 1, 0, 1, 16, 1, 4
    )
    file = Path("t/vector.bin").absolute()
    size, checksum = struct.pack(">I", len(bitmap)), struct.pack(">I", zlib.crc32(bitmap))
    file.write_bytes(b"\1" + size + bitmap + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 2}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    Path("t/_delta_log", f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert [row["x"] for row in rows("t")] == [0, 2, 3, 5]


def test_partitions_have_the_table_s_types():
    records = [{"x": 1, "code": "12", "seen": True}, {"x": 2, "code": "7", "seen": False}]
    write_deltalake("t", pa.Table.from_pylist(records), partition_by=["code", "seen"])
    assert rows("t") == records


def test_ranks_agree_on_the_order():
    for start in range(0, 40, 10):
        write_deltalake("t", pa.table({"x": range(start, start + 10)}), mode="append")
    DeltaTable("t").delete("x = 0")
    for number in range(3):
        build("t", "set/", shard=(number, 3))
    assert sorted(ArenaDataset("set").column("x")) == list(range(1, 40))


def test_only_a_changed_table_needs_the_library(monkeypatch):
    write_deltalake("t", pa.table({"x": [1, 2]}))
    shutil.copytree("t", "changed")
    DeltaTable("changed").delete("x = 1")
    pq.write_table(pa.table({"x": [9]}), "t/never-committed.parquet")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert rows("t") == [{"x": 1}, {"x": 2}]
    with pytest.raises(SourceError, match=r"is a Delta table.*pip install deltalake"):
        rows("changed")


@pytest.mark.parametrize("deletes", [False, True])
def test_a_missing_file_is_an_error(deletes):
    for value in range(3):
        write_deltalake("t", pa.table({"x": [value]}), mode="append")
    if deletes:
        DeltaTable("t").delete("x = 1")
    Path(DeltaTable("t").file_uris()[0]).unlink()
    with pytest.raises(SourceError, match=r"missing|not found"):
        rows("t")


@pytest.mark.parametrize("source", ["t/**/*.parquet", "t/p=a", "t/*"])
def test_some_files_of_a_changed_table_are_refused(source, capsys):
    write_deltalake("t", pa.table({"x": [1, 2], "p": ["a", "a"]}), partition_by=["p"])
    DeltaTable("t").delete("x = 1")
    status, _, err = run(capsys, "build", source, "a.dls")
    assert status == 1 and list(pasted(capsys, err)) == [{"x": 2, "p": "a"}]


@pytest.mark.parametrize(
    ("kind", "marker"),
    [
        ("Iceberg", "metadata/00001-ab.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Lance", "_versions/1.manifest"),
        ("Paimon", "snapshot/snapshot-1"),
    ],
)
def test_other_tables_are_refused(kind, marker, capsys):
    write_files(Path("in/t"), {marker: b"{}", "data/1.avro": b"", "data/2.avro": b""})
    pq.write_table(pa.table({"x": [1]}), "in/t/data/0.parquet")
    for source, format in [("in", None), ("in/t", None), ("in/t/data", "parquet")]:
        with pytest.raises(SourceError, match=f"table of {kind}.*dlstore.build"):
            rows(source, format=format)
    assert "may hold deleted rows" in run(capsys, "build", "in/t/data/*.parquet", "b.dls").out


def test_spark_s_logs_and_private_files_are_followed():
    names = [f"part-00000-tid-{tid}-c000.parquet" for tid in (1, 2, 3)]
    log = {"_started_3": b"", "_started_2": b"", "_committed_1": b'{"removed": []}'}
    write_files(Path("job"), log | {"_committed_2": json.dumps({"removed": names[:1]}).encode()})
    sink = b'v1\n{"path": "hdfs://x/%s"}' % names[1].encode()
    write_files(Path("stream"), {"_spark_metadata/0": sink})
    for folder in ("job", "stream"):
        for value, name in enumerate([*names, "_index.parquet"]):
            pq.write_table(pa.table({"x": [value]}), f"{folder}/{name}")
        assert rows(folder) == [{"x": 1}]
