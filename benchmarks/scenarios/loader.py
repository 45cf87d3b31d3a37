"""Loader on shuffled Fashion-MNIST: its speed, its cost when idle, and its steady state."""

import resource
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import psutil
import torch
from torch.utils.data import TensorDataset

from benchmarks.data import FASHION_MEAN, FASHION_STD, fashion_mnist, fashion_mnist_store
from benchmarks.harness import Bench, check_same
from benchmarks.scenarios._stock import epochs, stock_loaders
from dlstore import ArenaDataset, Loader, ops

BATCH_SIZE = 256


class TakeLoop:
    """The least that any loader could do: shuffle, take, and wrap as tensors."""

    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels, self.rng = images, labels, np.random.default_rng(0)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        order = self.rng.permutation(len(self.labels))
        for start in range(0, len(order), BATCH_SIZE):
            yield self.batch(order[start : start + BATCH_SIZE])

    def batch(self, indices: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        images, labels = self.images.take(indices, axis=0), self.labels.take(indices)
        return torch.from_numpy(images), torch.from_numpy(labels)


def speed(bench: Bench, store: ArenaDataset, images: np.ndarray, labels: np.ndarray) -> None:
    loader, take = Loader(store, BATCH_SIZE, shuffle=True), TakeLoop(images, labels)
    plain = TensorDataset(torch.from_numpy(images), torch.from_numpy(labels))
    indices = next(iter(loader.batch_sampler))
    check_same(next(iter(loader)), take.batch(np.array(indices)), plain[indices])

    # The stock loader collates rows of arrays faster than rows of tensors.
    stock = stock_loaders(list(zip(images, labels.tolist(), strict=True)), BATCH_SIZE, shuffle=True)
    sides = {"Loader": partial(epochs, loader, 20), "NumPy take loop": partial(epochs, take, 20)}
    sides |= {name: partial(epochs, each) for name, each in stock.items()}
    result = bench.rates(f"Fashion-MNIST, shuffled, batches of {BATCH_SIZE}, tensors out", sides)
    result.ratio("Loader", *stock, target=40)
    result.ratio("Loader", "NumPy take loop", target=1)


def idling(bench: Bench, loader: Loader) -> None:
    batches = iter(loader)
    next(batches)
    time.sleep(0.2)  # Starting up is not idling: let it fill its queue.
    cpu, start = time.process_time(), time.perf_counter()
    for _ in range(bench.size(50, quick=10)):
        time.sleep(0.1)
        next(batches)
    share = (time.process_time() - cpu) / (time.perf_counter() - start)
    result = bench.result("a consumer that sleeps for 100 ms after each batch")
    result.figure("share of one core", 100 * share, "%", at_most=1)


def steady_state(bench: Bench, loader: Loader) -> None:
    def usage() -> np.ndarray:
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        return np.array([psutil.Process().memory_info().rss / 2**20, faults])

    count = bench.size(100, quick=10)
    epochs(loader, 3)
    before = usage()
    epochs(loader, count)
    growth, faults = usage() - before
    result = bench.result(f"steady state, {count} epochs with ToTensor and Normalize")
    result.figure("growth in memory", growth, "MiB", at_most=1)
    result.figure("page faults a batch", faults / count / len(loader), at_most=0.1)


def run(bench: Bench) -> None:
    split = "t10k" if bench.quick else "train"
    store = ArenaDataset(fashion_mnist_store(bench, split))
    steps = {"image": [ops.ToTensor(), ops.Normalize([FASHION_MEAN], [FASHION_STD])]}
    # Before any worker is forked: a fork makes every page of this process fault again.
    steady_state(bench, Loader(store, BATCH_SIZE, shuffle=True, ops=steps))
    idling(bench, Loader(store, BATCH_SIZE, shuffle=True, infinite=True, ops=steps))
    speed(bench, store, *fashion_mnist(split))
