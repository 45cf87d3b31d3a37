"""Shuffled epochs of 115 kB photographs from cold, slow disks, under the stock DataLoader.

The files' bytes are read and counted but not decoded, so that the disk is the limit.
"""

import mmap
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader, RandomSampler

import dlstore
from benchmarks.data import fashion_mnist_store, repeated_photos
from benchmarks.harness import Bench, Disk, Unavailable, check_same, in_child
from benchmarks.scenarios import _cgroup, _mixing
from dlstore.sampling.schedule import Schedule

BATCH = 32
DEVICE, LOOSE = "the device, read in sequence", "loose files, 4 workers"
# A third of the default store. The processes themselves take about 45 MiB of it.
MEMORY = 192 << 20


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    count = bench.size(4800, quick=400)
    folder = repeated_photos(bench, count)
    name = f"hdd-{folder.name}-{folder.stat().st_mtime_ns}.dls"
    store = bench.cached(
        name, lambda path: dlstore.build(folder, path, shuffle=True, quiet=True).close()
    )
    with dlstore.ArenaDataset(store, decode=False) as ds:
        check_same(sorted(len(image) for image, _ in ds), sorted(LooseFiles(folder).sizes()))
    gigabytes = 2 + 3 * store.stat().st_size // 10**9
    with bench.disk("hdd", gigabytes) as disk:
        spinning(Race(bench, disk, disk.copy(store), disk.copy(folder)))
    with bench.disk("remote", gigabytes) as disk:
        remote(Race(bench, disk, disk.copy(store), disk.copy(folder)))
    warm(bench, store)
    _mixing.run(bench)


def spinning(race: "Race") -> None:
    race.run("block shuffle, 4 workers", 0.8, shuffle="block", workers=4, over_loose=4.5)
    race.run("block shuffle, 4 ranks of 1 worker", 0.65, shuffle="block", workers=1, ranks=4)
    race.run_short_of_memory("block shuffle, 4 workers", 0.8, shuffle="block", workers=4)


def remote(race: "Race") -> None:
    race.run("full shuffle, no workers", 0.85)
    race.run_short_of_memory("full shuffle, no workers", 0.85)
    linked = race.disk.path / "linked.dls"
    in_child(link, race.folder, linked)
    race.run("full shuffle, no workers, a linked store", 0.7, store=linked)


class Race:
    """Cold epochs on one disk, beside what the device and loose files give."""

    def __init__(self, bench: Bench, disk: Disk, store: Path, folder: Path) -> None:
        self.bench, self.disk, self.store, self.folder = bench, disk, store, folder
        self.size = store.stat().st_size
        self.window = self.size // 8
        self.peers = {
            DEVICE: [max(self.cold(device_rate, store, readers) for readers in (1, 8))],
            LOOSE: [self.cold(loose_rate, folder)],
        }

    def cold(self, function: Callable, *arguments: object) -> float:
        self.disk.cold()
        return in_child(function, *arguments)

    def run(self, work: str, target: float, *, over_loose: float | None = None, **options) -> None:
        rates, traffic = {}, []
        for engine in ("io_uring", "threads"):
            self.disk.cold()
            before = self.bytes_read()
            rates[engine] = self.epochs(engine, **options)
            traffic.append((self.bytes_read() - before) / self.size)
        result = self.report(f"a cold epoch, {work}", rates, target, max(traffic))
        result.ratio("io_uring", LOOSE, target=over_loose)

    def run_short_of_memory(self, work: str, target: float, **options) -> None:
        self.disk.cold()
        before = self.bytes_read()
        try:
            with _cgroup.memory_limit(limit := max(MEMORY, self.size // 3)) as group:
                rates = self.epochs("io_uring", count=2, group=group, **options)
        except Unavailable as reason:
            self.bench.notes.append(f"Rows left out: {reason}")
            return
        work = f"{self.size >> 20} MiB in {limit >> 20} MiB of memory, {work}"
        by_epoch = {f"epoch {number}": [rate] for number, rate in enumerate(rates)}
        self.report(work, by_epoch, target, (self.bytes_read() - before) / self.size / len(rates))

    def report(self, work: str, rates: dict[str, list[float]], target: float, traffic: float):
        result = self.bench.result(work, "MB/s")
        result.samples = {**rates, **self.peers}
        for side in rates:
            result.ratio(side, DEVICE, target=target)
        result.figure("bytes read an epoch / the store's size", traffic, "x", at_most=1.1)
        return result

    def epochs(self, engine: str, ranks: int = 1, **options) -> list[float]:
        """The rate of each epoch, from the first rank's start to the last one's end."""
        options = {"store": self.store, "window": self.window, "world_size": ranks, **options}
        with ProcessPoolExecutor(ranks, multiprocessing.get_context("fork")) as pool:
            by_rank = list(pool.map(partial(read_epochs, engine, **options), range(ranks)))
        by_epoch = (zip(*epoch, strict=True) for epoch in zip(*by_rank, strict=True))
        return [sum(sizes) / (max(ends) - min(starts)) / 1e6 for starts, ends, sizes in by_epoch]

    def bytes_read(self) -> int:
        device = self.disk.path.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
        return int(counters.split()[2]) * 512


def read_epochs(
    engine: str,
    rank: int,
    *,
    store: Path,
    workers: int = 0,
    count: int = 1,
    group: Path | None = None,
    **options,
) -> list[tuple[float, float, int]]:
    os.environ.update(DLSTORE_IO=engine, LOCAL_WORLD_SIZE=str(options["world_size"]))
    if dlstore.io_backend() != engine:
        raise Unavailable("io_uring is not allowed here")
    if group:
        _cgroup.join(group)
    start = time.monotonic()
    ds = dlstore.ArenaDataset(store, decode=False)
    loader = loader_of(ds, dlstore.Sampler(ds, rank=rank, seed=0, **options), workers)
    epochs = []
    for _ in range(count):
        size = sum(loader)
        epochs.append((start, start := time.monotonic(), size))
    return epochs


def loader_of(ds: object, sampler: Iterable[int], workers: int) -> DataLoader:
    forked = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
    return DataLoader(ds, BATCH, None, sampler, num_workers=workers, collate_fn=weigh, **forked)


def weigh(samples: list[tuple[bytes, int]]) -> int:
    return sum(len(image) for image, _ in samples)


class LooseFiles:
    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        return self.paths[index].read_bytes(), 0

    def sizes(self) -> list[int]:
        return [path.stat().st_size for path in self.paths]


def loose_rate(folder: Path) -> float:
    """A random third of an epoch, since each file is cold either way. Listing them is free."""
    files = LooseFiles(folder)
    start = time.monotonic()
    size = sum(loader_of(files, RandomSampler(files, num_samples=len(files) // 3), 4))
    return size / (time.monotonic() - start) / 1e6


def device_rate(store: Path, readers: int) -> float:
    """Half the store in order: by one reader with the kernel's read-ahead, or by several direct."""
    piece = 4 << 20
    descriptor = os.open(store, os.O_RDONLY | (os.O_DIRECT if readers > 1 else 0))
    sink = mmap.mmap(-1, piece)
    sink.write(bytes(piece))
    offsets = range(0, store.stat().st_size // 2, piece)
    start = time.monotonic()
    with ThreadPoolExecutor(readers) as pool:
        size = sum(pool.map(partial(os.preadv, descriptor, [sink]), offsets))
    return size / (time.monotonic() - start) / 1e6


def warm(bench: Bench, photos: Path) -> None:
    def side(ds: object, batch: int, collate: Callable, prefetch: bool) -> Callable[[], int]:
        sampler = dlstore.Sampler(ds)
        sampler._schedule = Schedule(ds, prefetch=prefetch)
        loader = DataLoader(ds, batch, sampler=sampler, collate_fn=collate)
        return lambda: sum(1 for _ in loader) * batch

    torch.set_num_threads(1)
    for name, path, batch, collate in [
        ("photographs", photos, BATCH, weigh),
        ("Fashion-MNIST", fashion_mnist_store(bench), 256, dlstore.collate),
    ]:
        ds = dlstore.ArenaDataset(path, decode=False)
        sides = {
            "read-ahead": side(ds, batch, collate, True),
            "none": side(ds, batch, collate, False),
        }
        result = bench.rates(f"a warm epoch of {name}, no workers", sides, rounds=15)
        result.ratio("read-ahead", "none", target=0.95)


def link(folder: Path, store: Path) -> None:
    dlstore.build(folder, store, link=True, quiet=True)
