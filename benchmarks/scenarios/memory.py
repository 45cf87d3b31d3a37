"""Memory that forked workers make private, over COCO-like dicts."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import psutil
from torch.utils.data import DataLoader

from benchmarks.harness import Bench, check_same, in_child
from benchmarks.scenarios._coco import SerializedList, annotations, coco_pickles, coco_store
from dlstore import ArenaDataset, Loader

WORKERS, EPOCHS, BATCH_SIZE = 4, 2, 256
MIB = 2**20


@dataclass
class Usage:
    worker_uss: float
    total_pss: float
    worker_page_tables: float
    id_sum: int
    examples: list[Any]


class Empty:
    """Holds nothing: what its workers use is the loader's own cost."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, int]:
        return {"id": index}


class ShuffledBatches:
    """The stock sampler's order without its list of indices, which would blur the total."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.random = np.random.default_rng(0)

    def __iter__(self) -> Iterator[list[int]]:
        order = self.random.permutation(self.count)
        for start in range(0, self.count, BATCH_SIZE):
            yield order[start : start + BATCH_SIZE].tolist()


def plain_list(count: int) -> list[dict[str, Any]]:
    return list(annotations(count))


def sum_ids(batch: list[dict[str, Any]]) -> int:
    return sum(record["id"] for record in batch)


def pickle_and_sum_ids(batch: list[dict[str, Any]]) -> int:
    """Touch every object of the batch, as a worker does to send it."""
    pickle.dumps(batch)
    return sum_ids(batch)


def page_tables(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmPTE:")[2].split()[0]) * 1024


def usage_of(make_dataset: Callable[[], Any], collate: Callable[[Any], int], kind: type) -> Usage:
    dataset = make_dataset()
    loader = kind(
        dataset,
        batch_sampler=ShuffledBatches(len(dataset)),
        collate_fn=collate,
        num_workers=WORKERS,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    id_sum = sum(sum(loader) for _ in range(EPOCHS))
    main = psutil.Process()
    workers = main.children()
    assert len(workers) == WORKERS
    return Usage(
        worker_uss=mean(worker.memory_full_info().uss for worker in workers) / MIB,
        total_pss=sum(process.memory_full_info().pss for process in [main, *workers]) / MIB,
        worker_page_tables=mean(map(page_tables, workers)) / MIB,
        id_sum=id_sum,
        examples=[dataset[i] for i in range(0, len(dataset), len(dataset) // 100)],
    )


def compare(bench: Bench, kind: type, count: int, peers: dict[str, Callable[[], Any]]) -> None:
    # The data is made in a child too, so that no side inherits the heap of making it.
    store = in_child(coco_store, bench, count)
    sides = {"empty": partial(Empty, count), "dlstore": partial(ArenaDataset, store), **peers}
    collate = pickle_and_sum_ids if peers else sum_ids  # only a list minds being touched
    usage = {name: in_child(usage_of, make, collate, kind) for name, make in sides.items()}
    check_same(EPOCHS * sum(range(count)), *(side.id_sum for side in usage.values()))
    check_same(usage["dlstore"].examples, *(usage[name].examples for name in peers))

    work = f"{count:,} dicts, {WORKERS} workers of {kind.__name__}, {EPOCHS} epochs"
    private = bench.result(f"{work}: private memory (USS) of a worker", "MiB")
    private.samples = {name: [side.worker_uss] for name, side in usage.items()}
    for name in list(sides)[1:]:
        above = private[name] - private["empty"]
        private.figure(f"{name} - empty", above, "MiB", at_most=5 if name == "dlstore" else None)

    total = bench.result(f"{work}: PSS of all processes, with mapped page cache", "MiB")
    total.samples = {name: [side.total_pss] for name, side in usage.items()}
    tables = usage["dlstore"].worker_page_tables - usage["empty"].worker_page_tables
    total.figure("page tables of a worker, which PSS leaves out, dlstore - empty", tables, "MiB")


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    count = bench.size(500_000, quick=20_000)
    peers = {
        "list": partial(plain_list, count),
        "NumPy-serialized list": partial(SerializedList, in_child(coco_pickles, bench, count)),
    }
    for kind in (DataLoader, Loader):
        compare(bench, kind, count, peers)
    compare(bench, DataLoader, 10 * count, {})
