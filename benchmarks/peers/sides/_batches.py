"""How peers make batches of records, in the fastest way that plain Python allows.

Workers give uint8 images and NumPy arrays, which are cheapest to send; `finish` does the rest.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torchvision.io import decode_jpeg
from torchvision.transforms import v2

from benchmarks.data import FASHION_MEAN, FASHION_STD, MEAN, STD
from benchmarks.peers.sources import Record
from benchmarks.peers.workloads import CROP, PATCH, PLANE, Workload

Batch = dict[str, Any]
Epoch = Callable[[], Iterable[Batch]]

NUMBERS = ("area", "iscrowd", "image_id", "category_id", "id")
AUGMENT = v2.Compose([v2.RandomResizedCrop(CROP), v2.RandomHorizontalFlip()])


def collate_dicts(work: Workload, records: Sequence[Record]) -> Batch:
    if work.name == "memory":
        boxes, ids = [record["bbox"] for record in records], [record["id"] for record in records]
        return {"x": np.array(boxes), "id": np.array(ids)}
    columns = zip(records[0], zip(*map(dict.values, records), strict=True), strict=True)
    return {key: np.array(column) if key in NUMBERS else list(column) for key, column in columns}


def collate(work: Workload, values: Sequence[Any], ids: Sequence[int]) -> Batch:
    """`values` are files' bytes, or arrays."""
    if work.decodes_jpegs:
        x = torch.stack([augmented(value) for value in values])
    elif work.name == "hdd":
        x = np.array([len(bytes(value)) for value in values])
    elif work.name == "workers":
        x = np.array([random_patch(plane) for plane in values])
    else:
        x = np.array(values)
    return {"x": x, "id": np.array(ids)}


def augmented(jpeg: Any) -> torch.Tensor:
    return AUGMENT(decode_jpeg(torch.frombuffer(jpeg, dtype=torch.uint8), "RGB"))


def random_patch(plane: np.ndarray) -> np.ndarray:
    top, left = divmod(random.randrange((PLANE - PATCH + 1) ** 2), PLANE - PATCH + 1)
    return plane[top : top + PATCH, left : left + PATCH]


def as_floats(images: torch.Tensor) -> torch.Tensor:
    """Torch's large aligned blocks fragment glibc's heap, and every batch then gets fresh pages."""
    if images.numel() < 1 << 20:
        return images.float()
    return torch.from_numpy(np.empty_like(images.numpy(), np.float32)).copy_(images)


def normalizer(mean: Sequence[float], std: Sequence[float]) -> Callable[[Any], torch.Tensor]:
    deviation = torch.tensor(std).view(-1, 1, 1)
    scale, shift = 1 / 255 / deviation, -torch.tensor(mean).view(-1, 1, 1) / deviation
    return lambda images: as_floats(images).mul_(scale).add_(shift)


NORMALIZE_PHOTOS = normalizer(MEAN, STD)
NORMALIZE_FASHION = normalizer([FASHION_MEAN], [FASHION_STD])


def finish(work: Workload, batch: Batch) -> Batch:
    for key, column in batch.items():
        if type(column) is np.ndarray:
            batch[key] = torch.from_numpy(column)
    if work.name == "threads":
        batch["x"] = NORMALIZE_FASHION(batch["x"].unsqueeze(1))
    elif work.decodes_jpegs:
        batch["x"] = NORMALIZE_PHOTOS(batch["x"])
    return batch
