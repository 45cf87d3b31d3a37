"""Batches of whatever a dataset's own Python code returns."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dlstore import wrappers
from dlstore.batches.filling import Filling
from dlstore.dataset import ArenaDataset, fetch, has_own_items, is_plain, read_samples, reader_of
from dlstore.errors import note_record
from dlstore.loader import skipping
from dlstore.loader.indices import Group
from dlstore.loader.making import Context, Made, Maker, Pending
from dlstore.values.nested import map_deeply
from dlstore.values.tensors import owned


class Calling(Maker):
    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], is_users: bool, is_batched: bool
    ) -> None:
        """`is_users` says whether `collate` is the user's own."""
        self._dataset, self._collate, self._is_batched = dataset, collate, is_batched
        self._is_ours = isinstance(dataset, ArenaDataset)
        self._is_users = is_users
        inner = list(wrappers.innermost(dataset))
        if any(not isinstance(each, ArenaDataset) or has_own_items(each) for each in inner):
            self.code = "foreign"
        elif is_users or not all(map(is_plain, inner)):
            self.code = "functions"
        self.has_python_work = is_batched or bool(self.code)
        # Going one by one lets an exception name its record, and a closed pass stop soon.
        self._loads_batches = is_batched and wrappers.has_foreign_batches(dataset)
        self._is_whole = self._loads_batches or (is_batched and wrappers.is_gatherable(dataset))

    def start(self, group: Group, context: Context) -> Pending:
        return Pending(functools.partial(self._make_or_remake, group, context))

    def _make_or_remake(self, group: Group, context: Context) -> Made:
        make = functools.partial(self._make, context=context)
        try:
            return make(group)
        except Exception as error:
            if group.spares is None or not self._is_whole:
                raise
            return skipping.remake(group, make, error)

    def _make(self, group: Group, context: Context) -> Made:
        started, size, indices = time.perf_counter_ns(), 0, group.listed()
        if self._is_ours and self._is_batched:
            fetch(self._dataset, group.indices)
            size = int(len(indices) * reader_of(self._dataset).view.mean_record_size)
        fetched, replacements = time.perf_counter_ns(), None
        if self._is_whole:
            samples = self._load_all(indices)
        else:
            samples, replacements = self._load_each(group, indices, context)
        try:
            made = Made([self._collate(samples)])
        except Exception as error:
            error.add_note(f"while collating the records {shortened(indices)}")
            raise
        python = time.perf_counter_ns() - fetched
        context.meter.add(io=fetched - started, python=python, bytes_read=size)
        return replacements.added_to(made) if replacements else made

    def _load_all(self, indices: list[Any]) -> Any:
        if not self._loads_batches:
            return read_samples(self._dataset, indices)
        try:
            return self._dataset.__getitems__(list(indices))
        except Exception as error:
            if len(indices) == 1:
                note_record(error, indices[0])
            else:
                error.add_note(f"while loading the records {shortened(indices)}")
            raise

    def _load_each(
        self, group: Group, indices: list[Any], context: Context
    ) -> tuple[list[Any], skipping.Replacements | None]:
        samples: list[Any] = []
        dataset, check_open, replacements, filling = self._dataset, context.check_open, None, None
        for row, index in enumerate(indices):
            check_open()
            try:
                sample = dataset[index]
            except Exception as error:
                note_record(error, index, wrappers.describe(dataset, index))
                if group.spares is None or not skipping.is_about_a_record(error):
                    raise
                replacements = replacements or skipping.Replacements(group)
                sample = replacements.replace(row, error, self._load)
            if not row and self._is_batched and not self._is_users:
                filling = Filling.like(sample, len(indices))
            samples.append(filling.add(sample, row) if filling else sample)
        # Stacking copies anyway, but a collate_fn may hand the samples on as they are.
        return map_deeply(samples, np.ndarray, owned) if self._is_users else samples, replacements

    def _load(self, index: Any) -> Any:
        try:
            return self._dataset[index]
        except Exception as error:
            note_record(error, index, wrappers.describe(self._dataset, index))
            raise


def shortened(indices: list[Any]) -> str:
    return ", ".join(map(repr, indices[:16])) + ", ..." * (len(indices) > 16)
