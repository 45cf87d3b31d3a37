"""Random patches from large arrays for a GAN, which draws from two loaders at each step."""

import random
import resource
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import RandomSampler

import dlstore
from benchmarks.harness import Bench, check_same
from benchmarks.scenarios._stock import stock_loaders
from dlstore import ArenaDataset, Loader, ops

SIDE, PATCH, BATCH_SIZE = 512, 64, 100


class MappedPatches:
    """A .npy file for each image, every one mapped once and for all: the fastest plain way."""

    def __init__(self, files: list[Path], keep_mapped: bool) -> None:
        self.files = files
        self.maps = [self.map(file) for file in files] if keep_mapped else None

    @staticmethod
    def map(file: Path) -> np.ndarray:
        return np.asarray(np.load(file, mmap_mode="r"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        top, left = random.randint(0, SIDE - PATCH), random.randint(0, SIDE - PATCH)
        image = self.maps[index] if self.maps else self.map(self.files[index])
        return image[top : top + PATCH, left : left + PATCH].copy()


def make_images(count: int, folder: Path) -> None:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for i in range(count):
        np.save(folder / f"{i:05d}.npy", rng.integers(0, 256, (SIDE, SIDE), np.uint8))


def make_store(files: list[Path], path: Path) -> None:
    with dlstore.Writer(path) as writer:
        writer.extend(map(np.load, files))


def steps(loaders: list[Iterator[Any]], count: int) -> int:
    return sum(a.shape[0] + b.shape[0] for a, b in islice(zip(*loaders, strict=True), count))


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def race(bench: Bench, files: list[Path], store: ArenaDataset) -> None:
    half = len(files) // 2
    check_same(store[half], np.load(files[half]))
    sides = {}
    for threads in (1, 2):
        options = {"infinite": True, "ops": [ops.RandomCrop(PATCH)], "threads": threads}
        pair = [
            iter(Loader(part, BATCH_SIZE, True, **options)) for part in (store[:half], store[half:])
        ]
        sides[f"Loader, {threads} threads"] = partial(steps, pair, bench.size(1500, quick=200))
    ours = list(sides)

    def stock(part: list[Path], keep_mapped: bool) -> dict[str, Any]:
        # A long pass with replacement gives full batches, and spares the workers their restarts.
        patches = MappedPatches(part, keep_mapped)
        sampler = RandomSampler(patches, replacement=True, num_samples=BATCH_SIZE * 10**6)
        return stock_loaders(patches, BATCH_SIZE, sampler=sampler)

    first, second = stock(files[:half], True), stock(files[half:], True)
    for name in first:
        pair = [endless(first[name]), endless(second[name])]
        sides[name] = partial(steps, pair, bench.size(150, quick=30))
    usual = [
        endless(next(iter(stock(part, False).values()))) for part in (files[:half], files[half:])
    ]
    sides["DataLoader, np.load for each patch"] = partial(steps, usual, 10)

    work = f"{PATCH}x{PATCH} patches of {len(files):,} arrays of {SIDE}x{SIDE}, two loaders"
    result = bench.rates(work, sides, unit="patches/s")
    result.ratio(ours[1], *first, target=10)
    result.ratio(ours[1], "DataLoader, np.load for each patch")
    result.ratio(ours[1], ours[0], target=1)


def run(bench: Bench) -> None:
    most = bench.size(4000, quick=400)
    # Each of the peer's mappings holds a descriptor.
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    files = sorted(bench.cached(f"planes-{most}", partial(make_images, most)).iterdir())
    store = ArenaDataset(bench.cached(f"planes-{most}.dls", partial(make_store, files)))
    for count in (40, most):
        race(bench, files[:count], store[:count])
