"""The share of each main path's CPU time that is serial, and its speed as cores are added."""

import itertools
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import Bench, in_child
from benchmarks.jobs import sources as job_sources
from benchmarks.jobs.workloads import JOBS
from benchmarks.peers import sources
from benchmarks.peers.sides import dlstore as plain_side
from benchmarks.peers.trial import consume
from benchmarks.peers.workloads import CORES, WORKLOADS
from benchmarks.recipes.workloads import RECIPES
from benchmarks.scenarios.transforms import Transformed, count_pairs, noise
from benchmarks.tokens import corpus
from benchmarks.tokens.sides import dlstore as token_side
from dlstore import Loader

Batches = Iterator[dict[str, Any]]
PLAIN = [w for w in WORKLOADS if not w.disk and w.name not in ("memory", "training")]
COUNTS = sorted({*(1 << power for power in range(CORES.bit_length())), CORES})


def cpu_seconds() -> tuple[float, float]:
    """Of this process's Python threads, and of its C threads and workers."""
    in_c = sum(
        int((task / "schedstat").read_text().split()[0]) / 1e9
        for task in Path("/proc/self/task").iterdir()
        if re.match("dlstore-(?!python)", (task / "comm").read_text())
    )
    in_workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() - in_c, in_c + in_workers


def trial(begin: Callable[[], Batches], cores: int, seconds: float) -> tuple[float, float]:
    """Samples a second, and the percentage of the CPU time that Python threads took."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    batches = begin()
    key = min(next(batches).keys() & {"id", "tokens", "x"})
    consume(batches, key, 2 * seconds)  # until its memory has been touched
    before, start = cpu_seconds(), time.perf_counter()
    rate = consume(batches, key, seconds) / (time.perf_counter() - start)
    serial, parallel = (now - then for now, then in zip(cpu_seconds(), before, strict=True))
    return rate, 100 * serial / (serial + parallel)


def epochs(loader: Callable[..., Callable[[], Iterable[Any]]], *arguments: Any) -> Batches:
    return itertools.chain.from_iterable(iter(loader(*arguments), None))


def raced_paths(bench: Bench, folder: Path) -> Iterator[tuple[str, Callable[[], Batches]]]:
    """Our own side of each race."""
    for workloads, side, write_source in (
        (RECIPES, bench.require("benchmarks.recipes.sides.dlstore"), sources.write_source),
        (JOBS, bench.require("benchmarks.jobs.sides.dlstore"), job_sources.write_source),
        (PLAIN, plain_side, sources.write_source),
    ):
        chosen = [work for work in workloads if work.name in bench.only or not bench.only]
        for source, group in itertools.groupby(chosen, lambda work: work.source):
            stores, works = Path(tempfile.mkdtemp(dir=folder)), list(group)
            write_source(bench, source, folder / "records")
            side.build(works[0], sources.read_source(folder / "records"), stores)
            yield from ((work.name, partial(epochs, side.loader, work, stores)) for work in works)


def packed_tokens(job: corpus.Job) -> Batches:
    return token_side.begin(job, None)[0]


def python_in_workers() -> Batches:
    dataset = Transformed(noise(256, 2048), count_pairs, 1 << 20)
    loader = Loader(dataset, 64, shuffle=True, num_workers=len(os.sched_getaffinity(0)))
    return ({"x": counts} for counts, _ in loader)


def other_paths(bench: Bench, folder: Path) -> Iterator[tuple[str, Callable[[], Batches]]]:
    documents = corpus.Corpus(bench.size(200_000, quick=10_000), 600)
    for source in corpus.WEIGHTS:
        (folder / source).mkdir()
        token_side.build(documents, source, folder / source)
    for strategy in ("concat", "best_fit"):
        yield strategy, partial(packed_tokens, corpus.Job(folder, folder, strategy))
    yield "Python in workers", python_in_workers


def run(bench: Bench) -> None:
    for package in ("torchvision", "timm", "pycocotools"):
        bench.require(package)
    serial = bench.result("the races' workloads: serial share", "%")
    rates = [bench.result(f"the races' workloads: cores={n}", "samples/s") for n in COUNTS]
    bench.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.cache, prefix=".racing-") as folder:
        others = () if bench.only else other_paths(bench, Path(folder))
        for name, begin in itertools.chain(raced_paths(bench, Path(folder)), others):
            runs = [in_child(trial, begin, n, 0.2 if bench.quick else 1) for n in COUNTS]
            # With one core no thread waits for another's cache lines or for the GIL.
            serial.samples[name] = [runs[0][1]]
            for result, (rate, _) in zip(rates, runs, strict=True):
                result.samples[name] = [rate]
            print(f"({name}: {[round(rate) for rate, _ in runs]}/s)", file=sys.stderr)
