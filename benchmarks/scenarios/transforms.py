"""Python transforms in Loader's worker processes, against DataLoader's, on the same Dataset."""

import multiprocessing
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import RandomSampler

from benchmarks.harness import Bench, check_same
from benchmarks.scenarios._stock import epochs, stock_loaders
from dlstore import Loader, collate

WORKERS = 2
OURS, TWO = f"Loader, {WORKERS} workers", f"DataLoader, {WORKERS} workers"
SIDE, PATCH = 512, 64


class Transformed:
    """Arrays in memory, so that both loaders read their records at no cost."""

    def __init__(self, records: np.ndarray, transform: Callable[[Any], Any], count: int) -> None:
        self.records, self.transform, self.count = records, transform, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.records[index % len(self.records)]), index


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def count_pairs(record: np.ndarray) -> np.ndarray:
    """Like a tokeniser in pure Python."""
    values, counts = record.ravel().tolist(), [0] * 64
    for left, right in zip(values, values[1:], strict=False):  # noqa: RUF007
        counts[(left * 31 + right) % 64] += 1
    return np.array(counts, np.float32)


def scale(record: np.ndarray) -> np.ndarray:
    return record * np.float32(1 / 255)


def to_float(record: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(record).float()


def busy_patch(image: np.ndarray) -> np.ndarray:
    """Tries places until one is not background."""
    while True:
        top, left = random.randrange(SIDE - PATCH), random.randrange(SIDE - PATCH)
        if (patch := image[top : top + PATCH, left : left + PATCH]).sum() > 64 * PATCH**2:
            return scale(patch)


def loaders(dataset: Any, batch_size: int, **options: Any) -> dict[str, Any]:
    ours = Loader(dataset, batch_size, num_workers=WORKERS, persistent_workers=True, **options)
    return {OURS: ours, **stock_loaders(dataset, batch_size, **options)}


def racing(dataset: Any, batch_size: int) -> dict[str, Callable[[], int]]:
    check_same(*(next(iter(each)) for each in loaders(dataset, batch_size).values()))
    sides = loaders(dataset, batch_size, shuffle=True)
    return {name: partial(epochs, loader) for name, loader in sides.items()}


def make_batches(dataset: Any, indices: range) -> None:
    torch.set_num_threads(1)
    for start in range(0, len(indices), 64):
        collate([dataset[index] for index in indices[start : start + 64]])


def apart(dataset: Any) -> int:
    """Each process makes its share of the batches as we would, and sends them nowhere."""
    shares = [range(number, len(dataset), WORKERS) for number in range(WORKERS)]
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=make_batches, args=(dataset, share)) for share in shares]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return len(dataset)


def heavy(bench: Bench) -> None:
    dataset = Transformed(noise(1000, 2048), count_pairs, bench.size(12_800, quick=2000))
    sides = racing(dataset, 64)
    stock, bound = list(sides)[1:], f"{WORKERS} independent processes"
    result = bench.rates("a heavy pure-Python transform", sides | {bound: partial(apart, dataset)})
    result.ratio(OURS, bound, target=0.9)
    result.ratio(OURS, *stock, target=1)


def light(bench: Bench) -> None:
    dataset = Transformed(noise(60_000, 28, 28), scale, bench.size(64_000, quick=10_000))
    result = bench.rates("a light transform on 28x28 records, batches of 64", racing(dataset, 64))
    result.ratio(OURS, "DataLoader, 0 workers", target=1.2)
    result.ratio(OURS, TWO, target=4)


def kernel_seconds() -> float:
    me = psutil.Process()
    return sum(process.cpu_times().system for process in (me, *me.children()))


def large(bench: Bench) -> None:
    dataset = Transformed(noise(1000, 3, 224, 224), to_float, bench.size(3200, quick=320))
    sides = racing(dataset, 32)
    result = bench.rates("batches of 32x3x224x224 floats from a cheap transform", sides)
    result.ratio(OURS, *list(sides)[1:], target=1.5)

    def kernel_time(side: Callable[[], int]) -> float:
        before = kernel_seconds()
        batches = side() / 32
        return 1000 * (kernel_seconds() - before) / batches

    best = max(list(sides)[1:], key=result.__getitem__)
    timed = {name: partial(kernel_time, sides[name]) for name in dict.fromkeys((OURS, best, TWO))}
    result = bench.measure("the same: kernel time of all processes", timed, unit="ms a batch")
    for name in list(timed)[1:]:
        result.ratio(OURS, name, at_most=1 / 3)


def steps(pair: list[Iterator[Any]], count: int) -> int:
    return sum(len(a[1]) + len(b[1]) for a, b in islice(zip(*pair, strict=True), count))


def gan(bench: Bench) -> None:
    images = noise(40, SIDE, SIDE)
    images[:, : SIDE // 3] = 0

    def endless(part: np.ndarray) -> dict[str, Iterable[Any]]:
        # A long pass with replacement gives full batches, and spares the workers their restarts.
        patches = Transformed(part, busy_patch, len(part))
        return loaders(patches, 100, sampler=RandomSampler(patches, True, 10**9))

    first, second = endless(images[:20]), endless(images[20:])
    count = bench.size(150, quick=20)
    sides = {name: partial(steps, [iter(first[name]), iter(second[name])], count) for name in first}
    work = f"two loaders of {PATCH}x{PATCH} patches that Python chooses by their content"
    bench.rates(work, sides, unit="patches/s").ratio(OURS, *list(sides)[1:], target=2)


def run(bench: Bench) -> None:
    for work in (heavy, light, large, gan):
        work(bench)
