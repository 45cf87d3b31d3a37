"""A batch of 4 KiB records that are not cached, on a simulated network disk."""

import os
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import dlstore
from benchmarks.harness import Bench, check_same, rate_of

RECORD_SIZE, BATCH_SIZE = 4096, 256
HEADER_SIZE = 4096
ENGINES = {"io_uring": "", "threads": "threads"}


def read_one_at_a_time(path: Path, batches: np.ndarray, expected: np.ndarray) -> float:
    """A bare file of records: no index to read, and no checksums."""
    indices, records = batches[0].tolist(), []
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)

        def read() -> int:
            records.extend(os.pread(file.fileno(), RECORD_SIZE, i * RECORD_SIZE) for i in indices)
            return len(records)

        rate = rate_of(read)
    check_same(b"".join(records), expected[indices].tobytes())
    return rate


def cache_all_but_the_records(path: Path, count: int) -> None:
    """These records fill whole pages after the header; the rest of the file describes them."""
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        file.seek(HEADER_SIZE + count * RECORD_SIZE)
        file.readall()


def read_batches(
    path: Path, batches: np.ndarray, expected: np.ndarray, engine: str, fully_cold: bool
) -> float:
    if fully_cold:
        batches = batches[:1]  # later ones would find the checksums cached
    else:
        cache_all_but_the_records(path, len(expected))
    read = []
    with mock.patch.dict(os.environ, DLSTORE_IO=ENGINES[engine]), dlstore.ArenaDataset(path) as ds:
        check_same(dlstore.io_backend(), engine)
        rate = rate_of(lambda: read.extend(map(ds.batch, batches)) or batches.size)
    check_same(np.concatenate(read).tobytes(), expected[batches.ravel()].tobytes())
    return rate


def run(bench: Bench) -> None:
    count = bench.size(100_000, quick=25_000)
    random = np.random.default_rng(0)
    records = np.frombuffer(random.bytes(count * RECORD_SIZE), np.uint8).reshape(count, -1)
    batches = random.choice(count, (4, BATCH_SIZE), replace=False)
    engines = [*ENGINES] if dlstore.io_backend() == "io_uring" else ["threads"]
    if engines == ["threads"]:
        bench.notes.append("Rows left out: io_uring is not in use; `dlstore doctor` says why")

    with bench.disk("remote", gigabytes=2) as disk:
        bare, store = disk.path / "records.bin", disk.path / "records.dls"
        records.tofile(bare)
        with dlstore.Writer(store) as writer:
            writer.extend(records)

        for state, fully_cold in (("index and checksums cached", False), ("fully cold", True)):
            sides = {
                f"dlstore, {engine}": partial(
                    read_batches, store, batches, records, engine, fully_cold
                )
                for engine in engines
            }
            sides["pread"] = partial(read_one_at_a_time, bare, batches, records)
            work = f"batches of {BATCH_SIZE} random 4 KiB records, {state}"
            result = bench.measure(work, sides, unit="records/s", before=disk.cold)
            for engine in engines:
                result.ratio(f"dlstore, {engine}", "pread", target=None if fully_cold else 25)
