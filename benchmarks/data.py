"""Data that several scenarios share."""

import gzip
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Unavailable

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def fashion_mnist(split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """The uint8 images and int64 labels of "train" or "t10k", as writable arrays."""
    if not FASHION_MNIST.is_dir():
        raise Unavailable("Fashion-MNIST is missing; run: scripts/install-system-packages demo")

    def read(name: str, header_size: int) -> np.ndarray:
        content = gzip.decompress((FASHION_MNIST / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_size)

    images = read("images-idx3", 16).reshape(-1, 28, 28).copy()
    return images, read("labels-idx1", 8).astype(np.int64)


def fashion_mnist_store(bench: Bench, split: str = "train") -> Path:
    """A store of `(image, label)` records, in the order of `fashion_mnist`."""
    import dlstore

    def make(path: Path) -> None:
        images, labels = fashion_mnist(split)
        with dlstore.Writer(path, names=("image", "label")) as writer:
            writer.extend(zip(images, labels.tolist(), strict=True))

    return bench.cached(f"fashion-mnist-{split}.dls", make)


def coco_records(count: int) -> Iterator[dict[str, Any]]:
    """Dicts shaped like COCO's instance annotations, the same ones on every call."""
    rng = random.Random(0)
    uniform = rng.random
    for i in range(count):
        yield {
            "segmentation": [[int(uniform() * 64000) / 100 for _ in range(2 * rng.randint(4, 16))]],
            "area": uniform() * 50_000,
            "iscrowd": int(uniform() < 0.01),
            "image_id": 100_000 + i // 7,
            "file_name": f"{100_000 + i // 7:012d}.jpg",
            "bbox": [int(uniform() * 64000) / 100 for _ in range(4)],
            "category_id": rng.randint(1, 90),
            "id": i,
        }
