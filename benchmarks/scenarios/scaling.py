"""The time and memory of `build` at one size, and at ten times that."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.data import coco_records
from benchmarks.harness import Bench, check_same
from dlstore import ArenaDataset


def write_rows(count: int, path: Path) -> None:
    rows = np.lib.format.open_memmap(path, "w+", np.uint8, (count, 1024))
    for start in range(0, count, 10_000):
        block = rows[start : start + 10_000]
        block[:] = np.random.default_rng(start).integers(0, 256, block.shape, np.uint8)
    rows.flush()


def write_lines(count: int, path: Path) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in coco_records(count))


def run(bench: Bench) -> None:
    rows, lines = bench.size(50_000, quick=5000), bench.size(10_000, quick=2000)
    compare(bench, "1 KiB rows of an .npy file", "rows-{}.npy", write_rows, rows)
    compare(bench, "1 KiB rows of an .npy file", "rows-{}.npy", write_rows, rows, "--shuffle")
    compare(bench, "COCO-like JSON lines", "coco-{}.jsonl", write_lines, lines, "--compress=lz4")


def compare(bench: Bench, what: str, name: str, write, small: int, *flags: str) -> None:
    peaks: dict[int, float] = {}

    def side(count: int) -> float:
        source = bench.cached(name.format(count), lambda path: write(count, path))
        with tempfile.TemporaryDirectory(dir=bench.cache) as scratch:
            seconds, peak = watch_build(source, Path(scratch, "a.dls"), *flags)
            with ArenaDataset(Path(scratch, "a.dls")) as ds:
                check_same(len(ds), count)
        peaks[count] = max(peak, peaks.get(count, 0))
        return seconds

    sides = {f"{count:,}": lambda count=count: side(count) for count in (small, 10 * small)}
    result = bench.measure(" ".join(["build", *flags]) + f": {what}", sides, unit="s", rounds=1)
    result.ratio(*reversed(sides), at_most=12)
    for count, peak in peaks.items():
        result.figure(f"peak private memory at {count:,}", peak, "MiB", at_most=300)


def watch_build(*arguments: object) -> tuple[float, float]:
    """A build's seconds, and its peak of anonymous and shared memory in MiB.

    Mapped pages of files are left out: they are page cache, which the kernel takes back at need.
    """
    command = [sys.executable, "-m", "dlstore", "build", "--quiet", *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command) as child:
        while child.poll() is None:
            lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
            sizes = [line.split()[1] for line in lines if line.startswith(("RssAnon", "RssShmem"))]
            peak = max(peak, sum(map(int, sizes)))
            time.sleep(0.01)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return time.perf_counter() - start, peak / 1024
