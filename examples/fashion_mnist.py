"""Packs Fashion-MNIST, trains from it under the stock DataLoader, and compares loading speeds.

`make demo` runs this. FASHION_MNIST names the folder that holds the data set's four .gz files.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean
from typing import Any

import psutil
import torch
from torch import nn
from torch.utils.data import DataLoader

import dlstore

DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
BATCH_SIZE, WORKERS, EPOCHS = 256, 2, 3


def pack(split: str, folder: Path) -> dlstore.ArenaDataset:
    files = [DATA / f"{split}-images-idx3-ubyte.gz", DATA / f"{split}-labels-idx1-ubyte.gz"]
    dataset = dlstore.build(files, folder / f"{split}.dls", quiet=True)
    print(f"Packed {len(dataset):,} records into {split}.dls")
    return dataset


def loader_of(dataset: Any, workers: int, collate: Callable[[Any], Any] | None) -> DataLoader:
    return DataLoader(
        dataset,
        BATCH_SIZE,
        shuffle=True,
        collate_fn=collate,
        num_workers=workers,
        persistent_workers=workers > 0,
    )


def train(train_set: dlstore.ArenaDataset, test_set: dlstore.ArenaDataset) -> None:
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    loader = loader_of(train_set, WORKERS, dlstore.collate)
    test_images, test_labels = map(torch.from_numpy, test_set.batch(range(len(test_set))))

    for epoch in range(1, EPOCHS + 1):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images / 255), labels).backward()
            optimizer.step()
        with torch.no_grad():
            correct = model(test_images / 255).argmax(dim=1) == test_labels
        print(f"Epoch {epoch}: test accuracy {correct.float().mean():.1%}")


def samples_per_second(loader: Iterable[Any]) -> float:
    """The best of three epochs."""
    rates = []
    for _ in range(3):
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
        rates.append(count / (time.perf_counter() - start))
    return max(rates)


def measure(name: str, dataset: Any, collate: Callable[[Any], Any] | None) -> None:
    alone = samples_per_second(loader_of(dataset, 0, collate))
    loader = loader_of(dataset, WORKERS, collate)
    with_workers = samples_per_second(loader)
    workers = map(psutil.Process, (child.pid for child in torch.multiprocessing.active_children()))
    private = mean(worker.memory_full_info().uss for worker in workers) / 2**20
    print(f"{name:28}{alone:>14,.0f}/s{with_workers:>14,.0f}/s{private:>18.0f} MiB")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the model is tiny; leave the cores to the workers
    with tempfile.TemporaryDirectory() as folder:
        train_set, test_set = pack("train", Path(folder)), pack("t10k", Path(folder))
        train(train_set, test_set)

        print(f"\n{'Loading alone':28}{'no workers':>16}{f'{WORKERS} workers':>16}", end="")
        print(f"{'private per worker':>22}")
        measure("DataLoader on the store", train_set, dlstore.collate)
        plain = [(image.copy(), label) for image, label in train_set]
        measure("DataLoader on a list", plain, None)
        threaded = samples_per_second(dlstore.Loader(train_set, BATCH_SIZE, shuffle=True))
        print(f"{'dlstore.Loader on the store':28}{threaded:>14,.0f}/s")


if __name__ == "__main__":
    main()
