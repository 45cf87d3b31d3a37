"""Whether a block shuffle trains as well as a full one."""

import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler

import dlstore
from benchmarks.data import fashion_mnist
from benchmarks.harness import Bench

BATCH = 256
FULL, BLOCK, SORTED = "full shuffle", "block, built with --shuffle", "block, left sorted"


def run(bench: Bench) -> None:
    count = bench.size(128_000, quick=32_000)
    source = [(bytes(256), index * 1000 // count) for index in range(count)]
    classes = compare(bench, "classes", source)
    sides = {name: partial(distinct_classes, side) for name, side in classes.items()}
    result = bench.measure(
        "distinct classes, of 1,000, in a batch of 256", sides, unit="", rounds=2
    )
    result.ratio(BLOCK, FULL, target=0.98)

    images, labels = fashion_mnist()
    chosen = np.argsort(labels, kind="stable")[:: bench.size(1, quick=6)]
    source = list(zip(images[chosen], labels[chosen].tolist(), strict=True))
    test = fashion_mnist("t10k")
    fashion = compare(bench, "fashion", source)
    sides = {name: partial(accuracy, side, *test) for name, side in fashion.items()}
    result = bench.measure("Fashion-MNIST accuracy after an epoch, by seed", sides, unit="%")
    noise = 2 * statistics.stdev(result.samples[FULL])
    what = "points lost by the block shuffle (the target is two deviations between seeds)"
    result.figure(what, result[FULL] - result[BLOCK], at_most=round(noise, 2))


def compare(bench: Bench, name: str, source: list[tuple]) -> dict[str, Iterator[list[tuple]]]:
    """For each side, an endless supply of epochs, each with a new seed."""

    def store(shuffle: bool) -> Path:
        def make(path: Path) -> None:
            dlstore.build(source, path, shuffle=shuffle, quiet=True).close()

        return bench.cached(f"mixing-{name}-{len(source)}-{shuffle}.dls", make)

    return {
        FULL: epochs(store(False), True),
        BLOCK: epochs(store(True), "block"),
        SORTED: epochs(store(False), "block"),
    }


def epochs(path: Path, shuffle: bool | str) -> Iterator[list[tuple]]:
    ds = dlstore.ArenaDataset(path)
    for seed in range(100):
        torch.manual_seed(seed)
        with warnings.catch_warnings(action="ignore"):  # that the store is sorted
            sampler = dlstore.Sampler(ds, shuffle, seed, window=path.stat().st_size // 8)
        yield [ds.batch(indices) for indices in BatchSampler(sampler, BATCH, drop_last=True)]


def distinct_classes(side: Iterator[list[tuple]]) -> float:
    return statistics.mean(len(np.unique(labels)) for _, labels in next(side))


def accuracy(
    side: Iterator[list[tuple]], test_images: np.ndarray, test_labels: np.ndarray
) -> float:
    batches = next(side)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for images, labels in batches:
        optimizer.zero_grad()
        scores = model(torch.from_numpy(images) / 255)
        nn.functional.cross_entropy(scores, torch.from_numpy(labels)).backward()
        optimizer.step()
        schedule.step()
    guesses = model(torch.from_numpy(test_images) / 255).argmax(1).numpy()
    return 100 * np.mean(guesses == test_labels)
