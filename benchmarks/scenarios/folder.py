"""An image folder (yours, with --data DIR) against a plain Dataset, all cached."""

import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader

import dlstore
from benchmarks.harness import Bench, Unavailable, check_same
from dlstore import ops

BATCH_SIZE, SHORT_SIDE, CROP = 32, 256, 224
EXTENSIONS = {".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"}


class PlainFolder:
    """What torchvision's ImageFolder does."""

    def __init__(self, root: Path, load: Callable[[Path], Any]) -> None:
        self.load = load
        self.samples = [
            (path, label)
            for label, folder in enumerate(sorted(root.iterdir()))
            for path in sorted(folder.iterdir())
        ]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self.load(path), label


def resize_and_crop(image: Image.Image) -> np.ndarray:
    width, height = (SHORT_SIDE * side // min(image.size) for side in image.size)
    left, top = round((width - CROP) / 2), round((height - CROP) / 2)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.array(resized.crop((left, top, left + CROP, top + CROP)))


def decode(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return resize_and_crop(image.convert("RGB"))


def link_sample(root: Path, limit: int, out: Path) -> None:
    """Link an even sample of the images under `out`, so that a huge folder is never copied."""
    names = (path.relative_to(root) for path in sorted(root.glob("*/**/*")))
    images = [
        name
        for name in names
        if name.suffix.lower() in EXTENSIONS
        and not any(part.startswith((".", "__MACOSX")) for part in name.parts)
    ]
    if not images:
        raise Unavailable(f"{str(root)!r} has no images in a folder per class")
    for i, name in enumerate(images[:: -(-len(images) // limit)]):
        (out / name.parts[0]).mkdir(parents=True, exist_ok=True)
        (out / name.parts[0] / f"{i:06d}{name.suffix}").symlink_to(root / name)


def read_all(dataset: Any) -> int:
    for index in np.random.default_rng(0).permutation(len(dataset)).tolist():
        dataset[index]
    return len(dataset)


def epoch(loader: Iterable[Any]) -> int:
    return sum(len(labels) for _, labels in loader)


def compare_reading(bench: Bench, folder: Path, store: Path) -> None:
    ours, plain = dlstore.ArenaDataset(store, decode=False), PlainFolder(folder, Path.read_bytes)
    # Following the links would slow the plain side.
    plain.samples = [(path.resolve(), label) for path, label in plain.samples]
    for index in range(len(plain)):
        check_same(ours[index], plain[index])
    sides = {"dlstore": partial(read_all, ours), "plain": partial(read_all, plain)}
    bench.rates(f"the bytes of {len(plain):,} images", sides).ratio("dlstore", "plain")


def compare_loading(bench: Bench, folder: Path, store: Path) -> None:
    workers = len(os.sched_getaffinity(0))
    stock = partial(DataLoader, batch_size=BATCH_SIZE, num_workers=workers, persistent_workers=True)
    pipeline = {"image": [ops.Resize(SHORT_SIDE), ops.CenterCrop(CROP)]}
    plain = stock(PlainFolder(folder, decode))
    swapped = stock(dlstore.ArenaDataset(store, transform=resize_and_crop))
    expected = next(iter(plain))
    check_same(next(iter(swapped)), expected)

    ours = dlstore.Loader(dlstore.ArenaDataset(store), BATCH_SIZE, ops=pipeline)
    images, labels = next(iter(ours))
    difference = (images.float() - expected[0].float()).abs().mean().item()
    check_same(labels, expected[1])
    check_same(difference, 0, tolerance=3)

    loaders = {"dlstore.Loader": ours, "dlstore under DataLoader": swapped, "plain": plain}
    sides = {name: partial(epoch, loader) for name, loader in loaders.items()}
    work = f"decode, Resize({SHORT_SIDE}), CenterCrop({CROP}) on {workers} cores"
    result = bench.rates(work, sides, rounds=3)
    result.ratio("dlstore.Loader", "plain")
    result.ratio("dlstore under DataLoader", "plain")
    result.figure("mean absolute difference of Loader's pixels from Pillow's", difference, "of 255")


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, store = Path(scratch, "images"), Path(scratch, "images.dls")
        link_sample(bench.photos(), bench.size(1000, quick=128), folder)
        dlstore.build(folder, store, quiet=True).close()
        compare_reading(bench, folder, store)
        compare_loading(bench, folder, store)
