"""The one builder of untransformed batches. The schema and the ops alone decide their structure."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import call, itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from dlstore import _core
from dlstore.batches.stacking import stack_samples
from dlstore.store.schema import Path
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Indices
from dlstore.values.nested import map_deeply
from dlstore.values.sparse import SparseBatch
from dlstore.values.tensors import converter, to_tensor
from dlstore.views.decoding import convert_at
from dlstore.views.reader import Reader

if TYPE_CHECKING:
    from dlstore.ops.binding import BoundOps, Host

Assemble = Callable[[Sequence[Any]], Any]


class PerSample(list[Any]):
    """A list with an item for each sample, as opposed to one of branches or of fields."""


class BatchBuilder:
    """Sorts fields into those that C stacks, those that become lists, and those that have ops.

    With `like_default_collate`, tuples become lists, and their lists of text tuples.
    `roots` takes the place of the reader's `fields=`.
    """

    def __init__(
        self,
        reader: Reader,
        as_tensors: bool,
        ops: Sequence[BoundOps] = (),
        collate_fn: Callable[[list[Any]], Any] | None = None,
        like_default_collate: bool = False,
        roots: Sequence[Path] | None = None,
    ) -> None:
        self._reader, self._as_tensors, self.ops = reader, as_tensors, ops
        self._collate_fn, self._like_default_collate = collate_fn, like_default_collate
        self._schema = schema = reader.view.schema
        self._with_ops = with_ops = dict.fromkeys(path for each in ops for path in each.paths)
        #: For each field that holds some with ops, the keys that lead to those.
        self._to_ops: dict[Path, dict[Hashable, None]] = {}
        for path in with_ops:
            for depth, key in enumerate(path):
                self._to_ops.setdefault(path[:depth], {})[key] = None
        self._core = (reader.needed if roots is None else reader.view.narrowed(roots)).core
        roots = reader.names.chosen_paths if roots is None else roots
        leaves = (
            leaf for root in ([()] if roots is None else roots) for leaf in self._leaves(root)
        )
        plain = [path for path in dict.fromkeys(leaves) if path not in with_ops]
        # A collate_fn gets samples, so the fields without ops are read as a sample has them.
        stacks = {path: not collate_fn and schema.at(path).stacks(schema.count) for path in plain}
        self.stacked = [path for path in plain if stacks[path]]
        self.listed = [path for path in plain if not stacks[path]]
        self._numbers = {path: i for i, path in enumerate([*self.stacked, *self.listed, *with_ops])}
        self._assemble = self._assembler(()) if roots is None else self._tuple_of(roots)
        # Where a dict is keyed by data, the keys that have columns of their own.
        self._taken = {
            path: frozenset(keys) for path in self.listed if (keys := self._keys(path)) is not None
        }
        self._listed_fields = _core.Fields(
            *self.listed, without=tuple(map(self._taken.get, self.listed))
        )
        self._python_fields = [_core.Fields(*each.paths_in_python) for each in ops]

        copies = [(field.dtype, field.shape) for field in map(schema.at, self.stacked)]
        #: The dtype of each of the gather's outputs, and its shape in a sample unless it is ragged.
        self.outputs: list[Any] = [*copies, *(out for each in ops for out in each.pipeline.outputs)]
        self.gather = _core.Gather(
            self._core,
            _core.Fields(*self.stacked, *(path for each in ops for path in each.paths_in_c)),
            tuple(np.empty((0, *shape), dtype) for dtype, shape in self.outputs[: len(copies)]),
            tuple(each.pipeline.core for each in ops),
        )
        self._converters = [converter(out[0]) if as_tensors else np.asarray for out in self.outputs]
        self._is_all_arrays = (
            not self.listed
            and all(each.pipeline.is_plain for each in ops)
            and all(shape is not None for _, shape in self.outputs)
        )

    @cached_property
    def equals_default_collate(self) -> bool:
        """Whether the values are those that `default_collate` would make of the samples."""
        return (
            not self._reader.decoding
            and all(dtype.char in "?bBhHiIlLefdFD" for dtype, _ in self.outputs)
            and all(
                field.kind in ("str", "bytes") and field.count == self._schema.count
                for field in map(self._schema.at, self.listed)
            )
        )

    def read(self, indices: Indices) -> Any:
        """On this thread, without ops."""
        columns = self.gather.run(indices)
        if self._as_tensors:
            columns = list(map(call, self._converters, columns))
        return self._assemble(columns + self._read_listed(indices) if self.listed else columns)

    def from_samples(self, samples: Sequence[Any]) -> Any:
        """What `read` gives, from samples that have been read already."""
        columns: list[Any] = []
        for path in (*self.stacked, *self.listed):
            column = list(samples)
            for key in self._reader.names.sample_paths(path)[0]:
                column = [_field_of(value, key) for value in column]
            if taken := self._taken.get(path):
                column = [{key: row[key] for key in row if key not in taken} for row in column]
            columns.append(np.array(column) if len(columns) < len(self.stacked) else column)
        return self._assemble(map_deeply(columns, np.ndarray, to_tensor))

    def from_task(
        self,
        task: _core.Task,
        columns: list[list[Any]],
        indices: Indices,
        parts: Callable[[], list[slice]],
        host: Host,
    ) -> Iterable[Any]:
        """`columns` has, for each output, a value for each batch. Each is built when it is due."""
        if self._is_all_arrays and columns:  # with iterators, no Python code runs for a batch
            return map(self._assemble, zip(*map(map, self._converters, columns), strict=True))
        keys = task.keys()
        # Objects that are made far ahead leave the cache, and age into slower collections.
        return (
            self.build([column[i] for column in columns], indices[at], keys[:, at], host)
            for i, at in enumerate(parts())
        )

    def build(self, columns: list[Any], indices: Indices, keys: Any, host: Host) -> Any:
        """One batch, from its value for each output of the gather, and its samples' keys."""
        at = len(self.stacked)
        values = [self._converted(column) for column in columns[:at]]
        values += self._read_listed(indices) if self.listed else ()
        columns = [PerSample(column) if type(column) is list else column for column in columns]
        for number, each in enumerate(self.ops):
            results = columns[at : (at := at + len(each.pipeline.outputs))]
            if not each.pipeline.is_plain:
                results = self._finish(number, results, indices, keys[number].tolist(), host)
            values += map(self._converted, results)
        if self._collate_fn is None:
            return self._assemble(values)
        rows = ([_row(value, row) for value in values] for row in range(len(indices)))
        return self._collate_fn([self._assemble(row) for row in rows])

    def _finish(
        self, number: int, outputs: list[Any], indices: Indices, keys: list[int], host: Host
    ) -> list[Any]:
        bound = self.ops[number]
        if paths := bound.paths_in_python:
            read = self._read_columns(indices, paths, self._python_fields[number], None)
            outputs += map(PerSample, read)
        return bound.finish(outputs, indices, keys, self._stack, PerSample, host)

    def _read_listed(self, indices: Indices) -> list[Any]:
        on_array = to_tensor if self._as_tensors and not self._collate_fn else None
        columns = self._read_columns(indices, self.listed, self._listed_fields, on_array)
        return list(map(PerSample, columns)) if self._collate_fn else columns

    def _read_columns(
        self, indices: Indices, paths: Sequence[Path], fields: _core.Fields, on_array: Any
    ) -> list[Any]:
        decoding = self._reader.decoding
        columns = self._core.columns(indices, fields, decoding.on_image, True, on_array)
        places = {leaf: at for at, leaf in enumerate(paths)} if decoding.all_modes else {}
        for path, mode in decoding.all_modes.items():
            if self._schema.at(path).kind in ("image", "bytes"):
                for depth in range(len(path) + 1):
                    if (at := places.get(path[:depth])) is not None:
                        columns[at] = [convert_at(v, path[depth:], mode) for v in columns[at]]
        return columns

    def _stack(self, samples: list[Any]) -> Any:
        return PerSample(samples) if self._collate_fn else stack_samples(samples, self._as_tensors)

    def _converted(self, value: Any) -> Any:
        """With tensors for its arrays, if those are wanted."""
        if type(value) is np.ndarray:
            return to_tensor(value) if self._as_tensors else value
        if type(value) is PerSample:
            rows = map_deeply(list(value), np.ndarray, to_tensor) if self._as_tensors else value
            return PerSample(rows) if self._collate_fn else list(rows)
        return type(value)(map(self._converted, value)) if type(value) in (list, tuple) else value

    def _keys(self, path: Path) -> list[Hashable] | None:
        """Of a field that a batch has as a tuple or a dict of others."""
        if path in self._with_ops:
            return None
        field = self._schema.at(path)
        below = list(self._to_ops.get(path, ()))
        if not field.has_fields or (field.count < self._schema.count and not below):
            return below or None
        if field.sparse_keys:
            return list(dict.fromkeys([*field.common_keys, *below]))
        return list(field.children)

    def _leaves(self, path: Path) -> list[Path]:
        """A dict that is keyed by data is one too, and stands for its optional keys."""
        if (keys := self._keys(path)) is None:
            return [path]
        leaves = [leaf for key in keys for leaf in self._leaves((*path, key))]
        return [*leaves, path] if self._schema.at(path).sparse_keys else leaves

    def _assembler(self, path: Path) -> Assemble:
        if (keys := self._keys(path)) is None:
            return itemgetter(self._numbers[path])
        children = [(*path, key) for key in keys]
        if self._schema.at(path).kind == "tuple":
            return self._tuple_of(children)
        values = self._values_of(children)
        if every := self._schema.at(path).sparse_keys:
            number = self._numbers[path]
            return lambda columns: SparseBatch.of(
                every, zip(keys, values(columns), strict=True), columns[number]
            )
        return lambda columns: dict(zip(keys, values(columns), strict=True))

    def _tuple_of(self, paths: Sequence[Path]) -> Assemble:
        values = self._values_of(paths)
        if not self._like_default_collate:
            return values
        is_text = list(map(set(self.listed).__contains__, paths))
        if not any(is_text):
            return lambda columns: list(values(columns))
        return lambda columns: [
            tuple(value) if text else value
            for text, value in zip(is_text, values(columns), strict=True)
        ]

    def _values_of(self, paths: Sequence[Path]) -> Assemble:
        if len(paths) > 1 and all(self._keys(path) is None for path in paths):
            return itemgetter(*(self._numbers[path] for path in paths))
        parts = [self._assembler(path) for path in paths]
        return lambda columns: tuple([part(columns) for part in parts])


def _field_of(value: Any, key: Any) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    return value[key] if key < len(value) else None


def _row(value: Any, row: int) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_row(item, row) for item in value])
    return value[row]
