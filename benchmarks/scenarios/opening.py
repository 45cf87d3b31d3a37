"""The time to open a store, against its number of records."""

import time
from functools import partial
from pathlib import Path

import dlstore
from benchmarks.harness import Bench, check_same

OPENS = 200


def record(index: int) -> tuple[str, int]:
    return f"{index}.jpg", index % 1000


def store_of(bench: Bench, count: int) -> Path:
    def make(path: Path) -> None:
        with dlstore.Writer(path) as writer:
            writer.extend(map(record, range(count)))

    path = bench.cached(f"names-{count}.dls", make)
    with dlstore.ArenaDataset(path) as dataset:
        check_same((count, record(count - 1)), (len(dataset), dataset[-1]))
    return path


def microseconds_to_open(path: Path, read: bool) -> float:
    start = time.perf_counter()
    for _ in range(OPENS):
        with dlstore.ArenaDataset(path) as dataset:
            if read:
                dataset[len(dataset) // 2]
    return (time.perf_counter() - start) / OPENS * 1e6


def run(bench: Bench) -> None:
    counts = (bench.size(10_000_000, quick=500_000), 1000)
    stores = {f"{count:,} records": store_of(bench, count) for count in counts}
    for work, read in (("open and close", False), ("open, read one record and close", True)):
        sides = {name: partial(microseconds_to_open, path, read) for name, path in stores.items()}
        result = bench.measure(work, sides, unit="µs", rounds=9)
        result.ratio(*stores, at_most=None if read else 2)
