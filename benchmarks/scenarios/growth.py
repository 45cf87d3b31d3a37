"""Reading stores of ten times the fields, keys or records."""

import contextlib
import io
import time
import tracemalloc
from functools import partial
from pathlib import Path

import dlstore
from benchmarks.harness import Bench, check_same
from benchmarks.scenarios.opening import store_of
from dlstore import ArenaDataset, cli


def store(bench: Bench, name: str, records) -> Path:
    def make(path: Path) -> None:
        with dlstore.Writer(path) as writer:
            writer.extend(records)

    return bench.cached(name, make)


def wide_batch(bench: Bench, width: int) -> float:
    names = [f"f{number}" for number in range(width)]
    path = store(bench, f"wide-{width}.dls", [dict.fromkeys(names, 1)] * 16)
    start = time.process_time()
    batch = ArenaDataset(path, fields=names).batch(range(16))
    taken = time.process_time() - start
    check_same(len(batch), width)
    return taken * 1e3


def sparse_batch(bench: Bench, keys: int) -> float:
    records = ({"counts": {f"w{number}": 1}} for number in range(keys))
    ds = ArenaDataset(store(bench, f"sparse-{keys}.dls", records))
    check_same(ds.batch([0, 1])["counts"]["w1"], [None, 1])
    start = time.process_time()
    for _ in range(100):
        ds.batch(range(256))
    return (time.process_time() - start) * 10


def info(path: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        check_same(cli.main(["info", str(path)]), 0)


def run(bench: Bench) -> None:
    small = bench.size(6000, quick=600)
    for work, side, noun, most in (
        ("open with fields=, and a batch", wide_batch, "fields", 15),
        ("a batch of 256 dicts of one key", sparse_batch, "keys", 2),
    ):
        sides = {f"{n:,} {noun}": partial(side, bench, n) for n in (10 * small, small)}
        bench.measure(work, sides, unit="ms").ratio(*sides, at_most=most)
    path = store_of(bench, count := bench.size(10_000_000, quick=500_000))
    result = bench.result(f"peak bytes a record, of {count:,}")
    for what, work in {
        "dlstore info": partial(info, path),
        "samples[-1]": lambda: ArenaDataset(path).samples[-1],
        "targets": lambda: ArenaDataset(path).targets,
    }.items():
        tracemalloc.start()
        work()
        result.figure(what, tracemalloc.get_traced_memory()[1] / count, "B")
        tracemalloc.stop()
