"""From the columns that the gather filled to the batch that the caller gets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dlstore.dataset import ArenaDataset
from dlstore.loading.passes import Later, note_record
from dlstore.loading.stages import Stage
from dlstore.reading.batching import BatchLayout
from dlstore.reading.collation import join
from dlstore.selection import Indices
from dlstore.tensors import converter, map_leaves, to_tensor

#: By the id of an array, the pinned tensor whose memory it is.
Pinned = Mapping[int, Any]


class Rows(list[Any]):
    """A list with an item for each sample, as opposed to one of views or of fields."""


class Assembly:
    def __init__(
        self,
        dataset: ArenaDataset,
        stages: Sequence[Stage],
        collate_fn: Callable[[list[Any]], Any] | None,
        as_tensors: bool,
    ) -> None:
        self._arena, self._stages = dataset._arena, stages
        self._collate_fn, self._as_tensors = collate_fn, as_tensors
        schema, with_ops = dataset._schema, [path for stage in stages for path in stage.paths]
        # A collate_fn gets samples, so the fields without ops are read as a sample has them.
        self.layout = BatchLayout(
            schema,
            dataset._field_names.chosen_paths,
            dataset._decoding,
            with_ops,
            collate_fn is None,
        )
        dtypes = [dtype for _, (dtype, _) in self.layout.copies]
        outputs = [output for stage in stages for output in stage.ops.outputs]
        self._only_slices = (
            not self.layout.listed
            and all(stage.ops.is_plain for stage in stages)
            and all(output.shape is not None for output in outputs)
        )
        dtypes += [output.dtype for output in outputs]
        self._converters = [converter(dtype) if as_tensors else np.asarray for dtype in dtypes]
        self._on_listed_array = to_tensor if as_tensors and collate_fn is None else None

    def batches(self, columns: list[Any], indices: Indices, slices: Sequence[slice]) -> list[Any]:
        """Several small batches that were gathered as one. They run no code of the user's."""

        def one(at: slice) -> Any:
            return self.batch([column[at] for column in columns], indices[at], (), {})

        if self.layout.listed:
            # Objects that are made far ahead leave the cache, and age into slower collections.
            return [Later(functools.partial(one, at)) for at in slices]
        if not self._only_slices or not columns:
            return list(map(one, slices))
        # With iterators in place of loops, no Python code runs for a batch.
        parts = (
            map(convert, map(column.__getitem__, slices))
            for convert, column in zip(self._converters, columns, strict=True)
        )
        return list(map(self.layout.assemble, zip(*parts, strict=True)))

    def batch(self, columns: list[Any], indices: Indices, given: Any, pinned: Pinned) -> Any:
        """`indices` are the arena's numbers for the samples, and `given` the dataset's."""
        at = len(self.layout.stacked)
        values = [
            pinned[id(column)] if id(column) in pinned else convert(column)
            for convert, column in zip(self._converters, columns[:at], strict=False)
        ]
        if self.layout.listed:
            listed = self.layout.read_listed(self._arena, indices, self._on_listed_array)
            values += listed if self._collate_fn is None else map(Rows, listed)
        for stage in self._stages:
            outputs = columns[at : (at := at + len(stage.ops.outputs))]
            results = stage.ops.finish(
                outputs, self._join, lambda error, row: note_record(error, given[row])
            )
            values += [self._converted(result, pinned) for result in results]
        if self._collate_fn is None:
            return self.layout.assemble(values)
        rows = ([_row(value, row) for value in values] for row in range(len(indices)))
        return self._collate_fn([self.layout.assemble(row) for row in rows])

    def _join(self, samples: list[Any]) -> Any:
        return join(samples, self._as_tensors) if self._collate_fn is None else Rows(samples)

    def _converted(self, value: Any, pinned: Pinned) -> Any:
        """What ops gave for a field, with tensors for its arrays if those are wanted."""
        if type(value) is np.ndarray and self._as_tensors:
            return pinned[id(value)] if id(value) in pinned else to_tensor(value)
        if type(value) is Rows:
            rows = map_leaves(list(value), np.ndarray, to_tensor) if self._as_tensors else value
            return list(rows) if self._collate_fn is None else Rows(rows)
        if type(value) in (list, tuple):
            return type(value)([self._converted(item, pinned) for item in value])
        return value


def _row(value: Any, row: int) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_row(item, row) for item in value])
    return value[row]
