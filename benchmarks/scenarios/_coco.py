"""COCO-like annotations, in a store and in the usual cure for copy-on-write."""

import itertools
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import dlstore
from benchmarks.data import coco_records
from benchmarks.harness import Bench


class SerializedList:
    """A pickle per record, all in one NumPy array, so that no record has a reference count."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            # A memoryview indexes and slices faster than the array under it.
            self.pickles = memoryview(arrays["pickles"])
            self.starts = memoryview(arrays["starts"])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self.pickles[self.starts[index] : self.starts[index + 1]])


def annotations(count: int) -> Iterator[dict[str, Any]]:
    """Past half a million, the contents repeat under new ids: drawing them is the slow part."""
    drawn = itertools.cycle(coco_records(500_000)) if count > 500_000 else coco_records(count)
    for i, record in zip(range(count), drawn, strict=False):
        record["id"] = i
        yield record


def coco_store(bench: Bench, count: int) -> Path:
    def make(path: Path) -> None:
        with dlstore.Writer(path) as writer:
            writer.extend(annotations(count))

    return bench.cached(f"coco-{count}.dls", make)


def coco_pickles(bench: Bench, count: int) -> Path:
    def make(path: Path) -> None:
        pickles = [pickle.dumps(record, pickle.HIGHEST_PROTOCOL) for record in annotations(count)]
        starts = np.cumsum([0, *map(len, pickles)])
        np.savez(path, pickles=np.frombuffer(b"".join(pickles), np.uint8), starts=starts)

    return bench.cached(f"coco-{count}.npz", make)
