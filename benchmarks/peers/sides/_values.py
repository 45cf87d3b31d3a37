"""Records as strings of bytes, for peers that store those. A whole batch is decoded at once."""

import pickle
from collections.abc import Sequence
from typing import Any

import numcodecs
import numpy as np

from benchmarks.peers.sides._batches import Batch, collate, collate_dicts
from benchmarks.peers.sources import Record
from benchmarks.peers.workloads import PLANE, WINDOW, Workload

ROWS = {
    "fashion": np.dtype([("x", "u1", (28, 28)), ("id", "<i8")]),
    "tokens": np.dtype([("x", "u2", (WINDOW,)), ("id", "<i8")]),
}
BLOSC = numcodecs.Blosc("lz4", shuffle=numcodecs.Blosc.SHUFFLE)
numcodecs.blosc.use_threads = False


def encode(work: Workload, record: Record) -> bytes:
    if work.source == "coco":
        return pickle.dumps(record, pickle.HIGHEST_PROTOCOL)
    x = BLOSC.encode(record["x"]) if work.source == "fields" else record["x"]
    return b"".join([x, record["id"].to_bytes(8, "little")])


def decode(work: Workload, values: Sequence[Any]) -> Batch:
    if work.source == "coco":
        return collate_dicts(work, list(map(pickle.loads, values)))
    if work.source in ROWS:
        rows = np.frombuffer(bytearray().join(values), ROWS[work.source])
        return {"x": rows["x"], "id": rows["id"]}
    ids = [int.from_bytes(value[-8:], "little") for value in values]
    contents = [memoryview(value)[:-8] for value in values]
    if work.source == "fields":
        x = np.empty((len(values), 64, 64), np.float32)
        for content, row in zip(contents, x, strict=True):
            BLOSC.decode(content, row)
        return {"x": x, "id": np.array(ids)}
    if work.source == "planes":
        contents = [np.ndarray((PLANE, PLANE), np.uint8, content) for content in contents]
    return collate(work, contents, ids)


def buffered_records(work: Workload) -> int:
    """The size of a streaming peer's shuffle buffer."""
    return min(1000, work.count // 8)
