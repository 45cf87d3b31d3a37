"""Peers under torch's DataLoader."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from benchmarks.peers.sides._batches import Batch, Epoch, finish
from benchmarks.peers.workloads import Workload

Fetch = Callable[[np.ndarray], Batch]


def settings(work: Workload) -> list[dict[str, Any]]:
    return [{"workers": workers} for workers in work.worker_counts]


def worker_options(workers: int) -> dict[str, Any]:
    forked = {"persistent_workers": True, "multiprocessing_context": "fork"}
    return {"num_workers": workers, **(forked if workers else {})}


def finished(work: Workload, batches: Iterable[Batch]) -> Epoch:
    return lambda: map(functools.partial(finish, work), batches)


class ShuffledBatches:
    """Arrays of indices, which cost far less than torch's samplers."""

    def __init__(self, work: Workload) -> None:
        self.work, self.random = work, np.random.default_rng()

    def __iter__(self) -> Iterator[np.ndarray]:
        size = self.work.batch_size
        # A long pass spares a tiny data set the restarts.
        epochs = 1000 if self.work.name == "workers" else 1
        for _ in range(epochs):
            order = self.random.permutation(self.work.count)
            for start in range(0, len(order), size):
                yield order[start : start + size]


class Fetching:
    """A Dataset of batches, which opens its files in the process that reads them."""

    def __init__(self, open_here: Callable[[], Fetch]) -> None:
        self.fetch = functools.cache(open_here)

    def __getitem__(self, indices: np.ndarray) -> Batch:
        return self.fetch()(indices)


def by_batch(work: Workload, open_here: Callable[[], Fetch], workers: int) -> Epoch:
    """For random access. Without workers it is a bare loop, which is faster than a DataLoader."""
    order = ShuffledBatches(work)
    if not workers:
        fetch = open_here()
        return lambda: (finish(work, fetch(indices)) for indices in order)
    options = {"sampler": order, "collate_fn": dict, **worker_options(workers)}
    return finished(work, DataLoader(Fetching(open_here), None, **options))
