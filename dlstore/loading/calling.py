"""Batches of whatever a dataset's own Python code returns, made on Python threads."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dlstore.dataset import ArenaDataset
from dlstore.loading.orders import Group
from dlstore.loading.passes import Crew, Job, note_record
from dlstore.reading.collation import join
from dlstore.tensors import map_leaves, owned


class Calling:
    group_size = 1
    reads_patches = False

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[list[Any]], Any] | None,
        as_tensors: bool,
        threads: int,
    ) -> None:
        self._dataset, self._collate_fn, self._as_tensors = dataset, collate_fn, as_tensors
        self._is_ours = isinstance(dataset, ArenaDataset)
        self.depth = min(threads, Crew.MOST_PYTHON_THREADS) + 1

    def start(self, group: Group, crew: Crew) -> Job:
        indices = group.indices if isinstance(group.indices, list) else group.indices.tolist()
        return crew.job(functools.partial(self._make, indices, crew), on_a_thread=True)

    def _make(self, indices: list[Any], crew: Crew) -> list[Any]:
        started, size = time.perf_counter_ns(), 0
        if self._is_ours:
            self._dataset._fetch_if_ours(indices)
            size = int(len(indices) * self._dataset._mean_record_size)
        fetched = time.perf_counter_ns()
        samples = self._samples(indices, crew)
        try:
            batch = (self._collate_fn or functools.partial(join, as_tensors=self._as_tensors))(
                samples
            )
        except Exception as error:
            error.add_note(f"while collating the records {_shortened(indices)}")
            raise
        python = time.perf_counter_ns() - fetched
        crew.meter.add(io=fetched - started, python=python, bytes_read=size)
        return [batch]

    def _samples(self, indices: list[Any], crew: Crew) -> Any:
        dataset = self._dataset
        by_batch = getattr(type(dataset), "__getitems__", None)
        # Going one by one lets an exception name its record, and a closed pass stop soon.
        is_stock = getattr(by_batch, "__module__", "").startswith(("dlstore.", "torch.utils.data."))
        if by_batch is not None and not is_stock:
            try:
                return dataset.__getitems__(indices)
            except Exception as error:
                error.add_note(f"while loading the records {_shortened(indices)}")
                raise
        if self._is_ours and dataset._is_plain:
            return dataset._read_samples(indices)
        samples = []
        for index in indices:
            crew.check_open()
            try:
                samples.append(dataset[index])
            except Exception as error:
                note_record(error, index)
                raise
        # `join` copies anyway, but a collate_fn may hand the samples on as they are.
        return map_leaves(samples, np.ndarray, owned) if self._collate_fn else samples


def _shortened(indices: list[Any]) -> str:
    return ", ".join(map(repr, indices[:16])) + ", ..." * (len(indices) > 16)
