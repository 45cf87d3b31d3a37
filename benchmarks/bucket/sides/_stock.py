"""Peers under torch's DataLoader. Their workers check the bytes, and send on only the numbers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from benchmarks.bucket.records import Records
from benchmarks.bucket.rows import Job
from benchmarks.peers.sides._batches import NORMALIZE_PHOTOS, Batch, augmented


def collate(job: Job, records: Records, values: Sequence[bytes]) -> Batch:
    batch = {"id": records.check(values)}
    if job.decodes:
        batch["x"] = torch.stack([augmented(value) for value in values])
    return batch


def options(job: Job, records: Records, workers: int) -> dict[str, Any]:
    return {
        "batch_size": job.batch_size,
        "collate_fn": partial(collate, job, records),
        "num_workers": workers,
        "multiprocessing_context": "fork" if workers else None,
    }


def finish(job: Job, records: Records, batch: Batch) -> Batch:
    return {**batch, "x": NORMALIZE_PHOTOS(batch["x"])} if job.decodes else batch
