"""Datasets as people write them. They are here so that workers that are not forked find them."""

import os
import random

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info


class Function:
    """Its sample is `function(index)`."""

    def __init__(self, count, function=int):
        self.count, self.function = count, function

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function(index)


class Stream(IterableDataset):
    """Each worker gives its own run of numbers, and the runs differ in length."""

    def __init__(self, count, function=int):
        self.count, self.function = count, function

    def __iter__(self):
        info = get_worker_info()
        number, workers = (info.id, info.num_workers) if info else (0, 1)
        ends = [self.count * n * n // workers**2 for n in (number, number + 1)]
        return map(self.function, range(*ends))


def draws(index):
    return index, random.random(), np.random.rand(), torch.rand(()).item()


def whereabouts(index):
    info = get_worker_info()
    return {
        "index": index,
        "pid": os.getpid(),
        "worker": info.id,
        "workers": info.num_workers,
        "seed": info.seed,
        "mark": getattr(info.dataset, "mark", -1),
        "threads": torch.get_num_threads(),
    }


def mark_dataset(worker):
    get_worker_info().dataset.mark = 100 + worker


def large(index):
    """A batch of a few is lent from shared memory, not copied."""
    return np.full(20_000, index, np.float32)
