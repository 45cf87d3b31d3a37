"""Shuffled Fashion-MNIST batches from `ds.batch` and from the stock DataLoader."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import dlstore
from benchmarks.data import fashion_mnist, fashion_mnist_store
from benchmarks.harness import Bench, check_same

BATCH_SIZE = 256


class Plain:
    """The usual Dataset, over arrays or tensors in memory."""

    def __init__(self, images: Any, labels: list[int]) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.images[index], self.labels[index]


class ReadyMade(Plain):
    """Gathers nothing, so it shows the loader's own limit. Its batches are runs of records."""

    def __getitems__(self, indices: list[int]) -> list[torch.Tensor]:
        start = min(indices[0], len(self) - len(indices))
        run = slice(start, start + len(indices))
        return [torch.from_numpy(self.images[run]), torch.from_numpy(self.labels[run])]


def as_it_is(batch: Any) -> Any:
    return batch


def gather(bench: Bench, store: Any, images: np.ndarray, labels: np.ndarray) -> None:
    count = bench.size(4000, quick=500)
    batches = list(np.random.default_rng(0).integers(len(store), size=(count, BATCH_SIZE)))

    def take(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return images.take(indices, axis=0), labels.take(indices)

    def gather_all(gather_one: Callable[[np.ndarray], object]) -> int:
        for indices in batches:
            gather_one(indices)
        return count * BATCH_SIZE

    check_same(store.batch(batches[0]), take(batches[0]))
    sides = {"dlstore": partial(gather_all, store.batch), "NumPy take": partial(gather_all, take)}
    result = bench.rates(f"ds.batch of {BATCH_SIZE} random records", sides, rounds=7)
    result.ratio("dlstore", "NumPy take", target=1)


def epoch(loader: DataLoader) -> int:
    return sum(len(labels) for _, labels in loader)


def load(bench: Bench, store: Any, images: np.ndarray, labels: np.ndarray, workers: int) -> None:
    def loader(dataset: Any, collate: Callable[[Any], Any] | None = None) -> DataLoader:
        return DataLoader(
            dataset,
            BATCH_SIZE,
            shuffle=True,
            generator=torch.Generator().manual_seed(0),
            collate_fn=collate,
            num_workers=workers,
            persistent_workers=workers > 0,
        )

    plain = {
        "plain, arrays": loader(Plain(images, labels.tolist())),
        "plain, tensors": loader(Plain(torch.from_numpy(images), labels.tolist())),
    }
    loaders = {
        "dlstore.collate": loader(store, dlstore.collate),
        "dlstore, default collate": loader(store),
        **plain,
    }
    check_same(*(next(iter(each)) for each in loaders.values()))
    loaders["ready-made batches"] = loader(ReadyMade(images, labels), as_it_is)

    sides = {name: partial(epoch, each) for name, each in loaders.items()}
    result = bench.rates(f"stock DataLoader, batches of {BATCH_SIZE}, {workers} workers", sides)
    result.ratio("dlstore.collate", *plain, target=None if workers else 8)
    result.ratio("dlstore.collate", "ready-made batches", target=0.85 if workers else None)
    result.ratio("dlstore, default collate", *plain, target=1)


def run(bench: Bench) -> None:
    split = "t10k" if bench.quick else "train"
    store = dlstore.ArenaDataset(fashion_mnist_store(bench, split))
    images, labels = fashion_mnist(split)
    gather(bench, store, images, labels)
    for workers in (0, 2):
        load(bench, store, images, labels, workers)
