"""Whether a side's batches hold what the workload asks for."""

import io
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.data import FASHION_MEAN, FASHION_STD, MEAN, STD
from benchmarks.harness import check_same
from benchmarks.peers.sources import Record
from benchmarks.peers.workloads import CROP, PATCH, Workload


def check_batch(work: Workload, records: list[Record], batch: dict[str, Any]) -> None:
    if work.source == "tokens":
        positions = {record["x"].tobytes(): record["id"] for record in records}
        ids = [positions.get(window.tobytes(), 0) for window in batch["x"]]
    else:
        ids = batch["id"].tolist()
    if len(ids) > work.batch_size or ids == sorted(ids):
        raise AssertionError(f"not a shuffled batch: {ids}")
    for row, index in enumerate(ids):
        check_sample(work, records[index], {key: column[row] for key, column in batch.items()})


def check_sample(work: Workload, record: Record, sample: Record) -> None:
    if work.name == "nested":
        check_same(record, sample)
    elif work.name == "memory":
        check_same(record["bbox"], sample["x"])
    elif work.name == "threads":
        expected = (record["x"][None] / 255 - FASHION_MEAN) / FASHION_STD
        check_same(expected, sample["x"], tolerance=1e-4)
    elif work.name == "hdd":
        check_same(len(record["x"]), sample["x"])
    elif work.name == "workers":
        check_patch(record["x"], sample["x"])
    elif work.decodes_jpegs:
        check_crop(record["x"], sample["x"])
    else:
        check_same(record["x"], sample["x"])


def check_patch(plane: np.ndarray, patch: np.ndarray) -> None:
    """The planes are noise, so a patch's first row says where it is from."""
    top, left = divmod(plane.tobytes().find(patch[0].tobytes()), plane.shape[1])
    check_same(plane[top : top + PATCH, left : left + PATCH], patch.reshape(PATCH, PATCH))


def check_crop(jpeg: bytes, crop: np.ndarray) -> None:
    """The box is not known, but some part of the photograph must have the crop's mean colour."""
    if (crop.shape, crop.dtype) != ((3, CROP, CROP), np.float32):
        raise AssertionError(f"a crop is {crop.dtype} of shape {crop.shape}")
    colour = 255 * (crop.mean((1, 2)) * STD + MEAN)
    parts = np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB").reduce(16)).reshape(-1, 3)
    if not np.all((parts.min(0) - 4.0 <= colour) & (colour <= parts.max(0) + 4.0)):
        raise AssertionError(f"a crop's mean colour, {colour}, is not in its photograph")
