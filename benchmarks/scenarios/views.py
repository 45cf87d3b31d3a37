"""Selections, concatenations and joins against the plain store, and ragged lists against a list."""

import itertools
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset

from benchmarks.data import coco_records, fashion_mnist, fashion_mnist_store
from benchmarks.harness import Bench, check_same
from benchmarks.scenarios._stock import epochs
from dlstore import ArenaDataset, Loader, Writer, ops

BATCH_SIZE = 256


def stored(bench: Bench, name: str, records: Iterable[Any], **options: Any) -> ArenaDataset:
    def make(path: Path) -> None:
        with Writer(path, **options) as writer:
            writer.extend(records)

    return ArenaDataset(bench.cached(f"{name}.dls", make))


def views(bench: Bench) -> None:
    split = "t10k" if bench.quick else "train"
    images, labels = fashion_mnist(split)
    plain = ArenaDataset(fashion_mnist_store(bench, split))
    halves = [
        stored(bench, f"fashion-{split}-half-{i}", plain[at], names=plain.fields)
        for i, at in enumerate([slice(len(plain) // 2), slice(len(plain) // 2, None)])
    ]
    only_images = stored(bench, f"fashion-{split}-images", images)
    only_labels = stored(bench, f"fashion-{split}-labels", labels.tolist())
    everything = np.arange(len(plain))
    datasets = {
        "ds[indices]": plain[everything],
        "Subset": Subset(plain, everything.tolist()),
        "ArenaDataset([a, b])": ArenaDataset(halves),
        "ConcatDataset": ConcatDataset(halves),
        "with_columns(store)": only_images.with_columns(label=only_labels),
        "with_columns(array)": only_images.with_columns(label=labels),
        "StackDataset": StackDataset(only_images, only_labels),
    }
    loaders = {
        name: Loader(dataset, BATCH_SIZE, shuffle=True, seed=0)
        for name, dataset in {"plain store": plain, **datasets}.items()
    }
    check_same(*(next(iter(loader)) for loader in loaders.values()))
    sides = {name: partial(epochs, loader, 10) for name, loader in loaders.items()}
    result = bench.rates(f"Fashion-MNIST, shuffled, batches of {BATCH_SIZE}", sides, rounds=61)
    for name in datasets:
        result.ratio(name, "plain store", target=0.85)


def by_image(count: int) -> Iterable[dict[str, Any]]:
    """As the COCO source stores them, with seven annotations for each image."""
    for image_id, group in itertools.groupby(coco_records(count), lambda each: each["image_id"]):
        yield {"image_id": image_id, "annotations": list(group)}


def from_list(records: list[dict[str, Any]], indices: np.ndarray) -> tuple[torch.Tensor, ...]:
    """The quickest way that we found: one flat list for each tensor, and no DataLoader."""
    lists = [records[index]["annotations"] for index in indices.tolist()]
    annotations = list(itertools.chain.from_iterable(lists))
    numbers = itertools.chain.from_iterable([each["bbox"] for each in annotations])
    boxes = np.fromiter(numbers, np.float32, 4 * len(annotations)).reshape(-1, 4)
    labels = np.array([each["category_id"] for each in annotations])
    offsets = np.cumsum([0, *map(len, lists)])
    return tuple(map(torch.from_numpy, (boxes, labels, offsets)))


def from_flat_list(records: list[dict[str, Any]], indices: np.ndarray) -> tuple[torch.Tensor, ...]:
    chosen = [records[index] for index in indices.tolist()]
    numbers = itertools.chain.from_iterable([each["bbox"] for each in chosen])
    boxes = np.fromiter(numbers, np.float32, 4 * len(chosen))
    labels = np.array([each["category_id"] for each in chosen])
    return torch.from_numpy(boxes), torch.from_numpy(labels)


def ragged(bench: Bench) -> None:
    count = bench.size(200_000, quick=10_000)
    boxes, labels = ("annotations", "bbox"), ("annotations", "category_id")
    to_boxes = [ops.ToDtype(torch.float32), ops.Concatenate()]
    works = [
        ("a dict for each annotation", list(coco_records(count)), from_flat_list, BATCH_SIZE),
        ("a dict for each image", list(by_image(count)), from_list, 32),
    ]
    for number, (work, records, collate, size) in enumerate(works):
        fields = (boxes, labels) if number else ("bbox", "category_id")
        recipe = {boxes: to_boxes, labels: [ops.Concatenate()]} if number else {"bbox": to_boxes}
        ds = ArenaDataset(stored(bench, f"ragged-{number}-{count}", records), fields=fields)
        loader = Loader(ds, size, shuffle=True, ops=recipe)
        expected = collate(records, np.array(next(iter(loader.batch_sampler))))
        (values, offsets), second = next(iter(loader))
        check_same((values, second[0], offsets) if number else (values, second), expected)

        def ours(loader: Loader = loader) -> int:
            return sum(1 for _ in range(5) for _ in loader) * loader.batch_size

        def theirs(records: list[Any] = records, collate: Any = collate, size: int = size) -> int:
            order = np.random.default_rng().permutation(len(records))
            for start in range(0, len(order), size):
                collate(records, order[start : start + size])
            return len(order)

        sides = {"Concatenate": ours, "a list in memory": theirs}
        result = bench.rates(f"COCO-like boxes and labels as tensors, {work}", sides, rounds=7)
        result.ratio("Concatenate", "a list in memory", target=3)


def run(bench: Bench) -> None:
    views(bench)
    ragged(bench)
