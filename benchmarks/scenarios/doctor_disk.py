"""Jobs held up by their files: does `doctor` name the cause, and does its remedy work?"""

import random
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

import dlstore
from benchmarks.harness import Bench
from benchmarks.scenarios._doctor import Run, provoke


def run(bench: Bench) -> None:
    if zarr := bench.optional("zarr"):
        chunked_array(bench, zarr)
    if not bench.quick:
        slow_disk(bench)


def chunked_array(bench: Bench, zarr: ModuleType) -> None:
    field = np.random.default_rng(0).integers(100, size=(1024, 1024)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        zarr.create_array(f"{folder}/field.zarr", data=field, chunks=(64, 64))
        with dlstore.Writer(f"{folder}/field.dls", compression="lz4") as writer:
            writer.add({"field": field})
        job = Run("zarr_patches", {"path": f"{folder}/field.zarr"})
        cured = Run("stored_patches", {"path": f"{folder}/field.dls"})
        provoke(bench, "chunks", "cpu-bound", "own code", job, cured)


def slow_disk(bench: Bench) -> None:
    record = random.Random(0).randbytes(115_000)
    with bench.disk("hdd") as disk, tempfile.TemporaryDirectory(dir="/dev/shm") as fast_disk:
        slow, fast = disk.path / "large", Path(fast_disk, "large")
        for path in (slow, fast):
            with path.open("wb") as file:
                file.writelines([record] * 5000)
        job = Run("large_records", {"path": str(slow)}, before=disk.cold)
        cured = job.but(options={"path": str(fast)})
        provoke(bench, "bandwidth", "disk-wait", "bandwidth-bound", job, cured)

        folder, store = disk.path / "loose", disk.path / "packed.dls"
        folder.mkdir()
        with dlstore.Writer(store) as writer:
            for number in range(5000):
                (folder / str(number)).write_bytes(record)
                writer.add(record)
        job = Run("loose_files", {"folder": str(folder)}, before=disk.cold)
        cured = Run("packed_files", {"store": str(store)}, before=disk.cold)
        provoke(bench, "seeks", "disk-wait", "seek-bound", job, cured)
