"""The stock DataLoader at each worker count, so that a race can take its best."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from torch.utils.data import DataLoader


def stock_loaders(dataset: Any, batch_size: int, **options: Any) -> dict[str, DataLoader]:
    cores = len(os.sched_getaffinity(0))
    with warnings.catch_warnings(action="ignore"):  # about more workers than cores
        return {
            f"DataLoader, {workers} workers": DataLoader(
                dataset, batch_size, num_workers=workers, persistent_workers=workers > 0, **options
            )
            for workers in sorted({0, max(cores // 2, 1), cores})
        }


def epochs(loader: Iterable[Any], count: int = 1) -> int:
    """Runs through a loader of pairs, and returns how many samples it gave."""
    return sum(batch[1].shape[0] for _ in range(count) for batch in loader)
