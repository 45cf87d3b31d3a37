"""The MNIST example's ToTensor and Normalize: sample by sample, by batch, and as ops."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.data import FASHION_MEAN, FASHION_STD, fashion_mnist, fashion_mnist_store
from benchmarks.harness import Bench, check_same
from benchmarks.scenarios._stock import epochs, stock_loaders
from benchmarks.scenarios.loader import BATCH_SIZE, TakeLoop
from dlstore import ArenaDataset, Loader, ops


class PerSample:
    """Serves samples as torchvision's MNIST does: through PIL, then the transform."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, transform: Any) -> None:
        self.images, self.labels, self.transform = images, labels.tolist(), transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class ByBatch(TakeLoop):
    def batch(self, indices: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        images = self.images.take(indices, axis=0)[:, None].astype(np.float32)
        images *= np.float32(1 / (255 * FASHION_STD))
        images -= np.float32(FASHION_MEAN / FASHION_STD)
        return torch.from_numpy(images), torch.from_numpy(self.labels.take(indices))


def cpu_microseconds(work: Callable[[], int]) -> float:
    start = time.process_time()
    samples = work()
    return (time.process_time() - start) / samples * 1e6


def run(bench: Bench) -> None:
    split = "t10k" if bench.quick else "train"
    images, labels = fashion_mnist(split)
    steps = {"image": [ops.ToTensor(), ops.Normalize([FASHION_MEAN], [FASHION_STD])]}
    loader = Loader(ArenaDataset(fashion_mnist_store(bench, split)), BATCH_SIZE, True, ops=steps)
    by_batch = ByBatch(images, labels)
    indices = next(iter(loader.batch_sampler))
    first = next(iter(loader))
    check_same(first, by_batch.batch(np.array(indices)), tolerance=1e-5)
    ours = {"Loader": partial(epochs, loader, 10), "NumPy by batch": partial(epochs, by_batch, 10)}

    stock = {}
    if transforms := bench.optional("torchvision.transforms"):
        transform = transforms.Compose(
            [transforms.ToTensor(), transforms.Normalize([FASHION_MEAN], [FASHION_STD])]
        )
        check_same(first[0][0], PerSample(images, labels, transform)[indices[0]][0], tolerance=1e-5)
        # A part of the data is enough at this speed.
        plain = PerSample(images[:10_000], labels[:10_000], transform)
        stock = stock_loaders(plain, BATCH_SIZE, shuffle=True)

    sides = ours | {name: partial(epochs, each) for name, each in stock.items()}
    result = bench.rates("Fashion-MNIST with ToTensor and Normalize", sides)
    result.ratio("Loader", "NumPy by batch", target=1.5)
    if stock:
        result.ratio("Loader", *stock, target=300)

    in_process = {name: side for name, side in sides.items() if name in ours or "0 w" in name}
    costs = {name: partial(cpu_microseconds, side) for name, side in in_process.items()}
    bench.measure("the CPU time that it takes", costs, unit="us a sample", rounds=3)
