"""One cached record by index: nested dicts, and small arrays with a label."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import fashion_mnist, fashion_mnist_store
from benchmarks.harness import Bench, check_same
from benchmarks.results import Result
from benchmarks.scenarios._coco import SerializedList, coco_pickles, coco_store
from dlstore import ArenaDataset


class LmdbImages:
    """LMDB at its fastest: one long transaction, no locks, and values that are not copied."""

    def __init__(self, bench: Bench) -> None:
        lmdb = bench.require("lmdb")

        def make(path: Path) -> None:
            with lmdb.open(str(path), map_size=2**30) as env, env.begin(write=True) as transaction:
                for i, (image, label) in enumerate(zip(*fashion_mnist(), strict=True)):
                    transaction.put(i.to_bytes(4), image.tobytes() + bytes([label]), append=True)

        path = bench.cached("fashion-mnist-train.lmdb", make)
        self.get = lmdb.open(str(path), readonly=True, lock=False).begin(buffers=True).get

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        value = self.get(index.to_bytes(4))
        return np.frombuffer(value, np.uint8, 784).reshape(28, 28), value[784]


class MappedImages:
    def __init__(self, bench: Bench) -> None:
        images, self.labels = fashion_mnist()
        path = bench.cached("fashion-mnist-train.npy", lambda path: np.save(path, images))
        self.images = np.load(path, mmap_mode="r")

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.images[index], self.labels[index]


def read_each(dataset: Any, indices: list[int]) -> int:
    for index in indices:
        dataset[index]
    return len(indices)


def race(bench: Bench, work: str, datasets: Mapping[str, Any], reads: int) -> Result:
    indices = np.random.default_rng(0).integers(len(datasets["dlstore"]), size=reads).tolist()
    check_same(*([dataset[i] for i in indices[:200]] for dataset in datasets.values()))
    sides = {name: partial(read_each, dataset, indices) for name, dataset in datasets.items()}
    return bench.rates(work, sides, unit="records/s", rounds=7)


def run(bench: Bench) -> None:
    count = bench.size(500_000, quick=20_000)
    dicts = {
        "dlstore": ArenaDataset(coco_store(bench, count)),
        "NumPy-serialized list": SerializedList(coco_pickles(bench, count)),
    }
    result = race(bench, f"one of {count:,} COCO-like dicts", dicts, count // 5)
    result.ratio("dlstore", "NumPy-serialized list", target=1.5)

    images = {
        "dlstore": ArenaDataset(fashion_mnist_store(bench)),
        "LMDB": LmdbImages(bench),
        "np.memmap": MappedImages(bench),
    }
    reads = bench.size(200_000, quick=30_000)
    result = race(bench, "one Fashion-MNIST (array, label)", images, reads)
    result.ratio("dlstore", "LMDB", target=6)
    result.ratio("dlstore", "np.memmap")
