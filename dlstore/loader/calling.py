"""Batches of whatever a dataset's own Python code returns, made on Python threads."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dlstore.batches.stacking import stack_samples
from dlstore.dataset import ArenaDataset, fetch, is_plain, read_samples, reader_of
from dlstore.errors import note_record
from dlstore.loader.indices import Group
from dlstore.loader.threads import Pending, Threads
from dlstore.values.tensors import map_leaves, owned


class Calling:
    group_size = 1
    calls_python = True
    reads_patches = False

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[list[Any]], Any] | None,
        as_tensors: bool,
    ) -> None:
        self._dataset, self._collate_fn, self._as_tensors = dataset, collate_fn, as_tensors
        self._is_ours = isinstance(dataset, ArenaDataset)

    def start(self, group: Group, threads: Threads) -> Pending:
        indices = group.indices if isinstance(group.indices, list) else group.indices.tolist()
        return threads.submit(functools.partial(self._make, indices, threads), on_a_thread=True)

    def _make(self, indices: list[Any], threads: Threads) -> list[Any]:
        started, size = time.perf_counter_ns(), 0
        if self._is_ours:
            fetch(self._dataset, indices)
            size = int(len(indices) * reader_of(self._dataset).view.mean_record_size)
        fetched = time.perf_counter_ns()
        samples = self._samples(indices, threads)
        try:
            collate = self._collate_fn
            batch = collate(samples) if collate else stack_samples(samples, self._as_tensors)
        except Exception as error:
            error.add_note(f"while collating the records {_shortened(indices)}")
            raise
        python = time.perf_counter_ns() - fetched
        threads.meter.add(io=fetched - started, python=python, bytes_read=size)
        return [batch]

    def _samples(self, indices: list[Any], threads: Threads) -> Any:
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
        if self._is_ours and is_plain(dataset):
            return read_samples(dataset, indices)
        samples = []
        for index in indices:
            threads.check_open()
            try:
                samples.append(dataset[index])
            except Exception as error:
                note_record(error, index)
                raise
        # Stacking copies anyway, but a collate_fn may hand the samples on as they are.
        return map_leaves(samples, np.ndarray, owned) if self._collate_fn else samples


def _shortened(indices: list[Any]) -> str:
    return ", ".join(map(repr, indices[:16])) + ", ..." * (len(indices) > 16)
