"""Batches of stored records, gathered and put through their ops on C threads."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from dlstore import _core
from dlstore.dataset import ArenaDataset
from dlstore.errors import Error
from dlstore.loading.assembly import Assembly, Rows
from dlstore.loading.buffers import Buffers
from dlstore.loading.orders import Group
from dlstore.loading.passes import Crew, Job
from dlstore.loading.stages import Ops, make_stages
from dlstore.selection import Indices
from dlstore.tensors import to_array

# Small batches are gathered several at a time, or handing them to a thread would cost the most.
_GROUP_BYTES = 4 << 20
_MOST_IN_A_GROUP = 32
_PIECE_BYTES = 256 << 10  # the least work that is worth waking another thread for
_PATCH_RATIO = 8  # a record this many times its sample is not worth reading whole


class Gathering:
    def __init__(
        self,
        dataset: ArenaDataset,
        ops: Ops | None,
        batch_size: int,
        collate_fn: Callable[[list[Any]], Any] | None,
        as_tensors: bool,
        threads: int,
    ) -> None:
        self._dataset = dataset
        self._stages = stages = make_stages(dataset, ops)
        self._assembly = Assembly(dataset, stages, collate_fn, as_tensors)
        schema, layout = dataset._schema, self._assembly.layout
        self._gather = _core.Gather(
            dataset._arena, layout.copies, tuple(s.for_gather for s in stages)
        )

        has_images = any(stage.has_images for stage in stages)
        lists_images = any(schema.at(path).kind == "image" for path in layout.listed)
        is_python = bool(collate_fn) or lists_images or any(s.ops.calls_python for s in stages)
        self._is_python = is_python or bool(layout.listed)
        self._needs_python_threads = is_python or has_images
        self.depth = min(threads, Crew.MOST_PYTHON_THREADS) + 1 if is_python else 3

        outputs = [output for _, output in layout.copies]
        outputs += [output for stage in stages for output in stage.ops.outputs]
        self._buffers = [
            None if shape is None else Buffers(dtype, shape, self.depth + 3)
            for dtype, shape in outputs
        ]

        sample_size = sum(buffers.row_size for buffers in self._buffers if buffers)
        record_size = dataset._mean_record_size
        takes_all = has_images or bool(layout.listed) or None in self._buffers
        self.reads_patches = not takes_all and record_size > max(
            _PATCH_RATIO * sample_size, 1 << 18
        )
        cost = int(max(sample_size, record_size if takes_all else 0, 64))
        self._least_piece = 1 if has_images else max(_PIECE_BYTES // cost, 1)
        self._pieces = 1 << 20 if has_images else 2 * threads
        together = min(max(_GROUP_BYTES // (cost * batch_size), 1), _MOST_IN_A_GROUP)
        self.group_size = 1 if self._needs_python_threads else together

    def start(self, group: Group, crew: Crew) -> Job:
        indices = self._dataset._locate(group.indices)
        count = len(indices)
        pinned: dict[int, Any] = {}
        arrays = tuple(self._memory(buffers, count, crew, pinned) for buffers in self._buffers)
        piece = max(-(-count // self._pieces), self._least_piece)
        task = _core.Task(
            crew.pool,
            self._gather,
            indices,
            group.epochs,
            group.positions,
            crew.seed,
            piece,
            arrays,
        )
        finish = functools.partial(self._finish, task, group, indices, arrays, pinned, crew)
        return crew.job(finish, on_a_thread=self._needs_python_threads, stop=task.cancel)

    def _memory(
        self, buffers: Buffers | None, rows: int, crew: Crew, pinned: dict[int, Any]
    ) -> NDArray[Any] | None:
        if buffers is None:
            return None
        tensor = crew.pinned(buffers.dtype, (rows, *buffers.row_shape))
        if tensor is None:
            return buffers.take(rows)
        array = to_array(tensor)
        pinned[id(array)] = tensor
        return array

    def _finish(
        self,
        task: _core.Task,
        group: Group,
        indices: Indices,
        arrays: Sequence[NDArray[Any] | None],
        pinned: dict[int, Any],
        crew: Crew,
    ) -> list[Any]:
        try:
            unfinished = task.wait()
        except (Error, OSError, ValueError):
            if len(group.sizes) == 1:
                raise
            return crew.one_by_one(self, group)
        io, decode, busy, bytes_read = task.times()
        columns: list[Any] = [
            Rows(task.take_ragged(number)) if array is None else array
            for number, array in enumerate(arrays)
        ]
        redone = self._redo(unfinished, indices, columns, crew) if unfinished else 0
        started = time.perf_counter_ns()
        if len(group.sizes) == 1:
            batches = [self._assembly.batch(columns, indices, group.indices, pinned)]
        else:
            batches = self._assembly.batches(columns, indices, group.slices())
        python = time.perf_counter_ns() - started if self._is_python else 0
        ops = max(busy - io - decode, 0)
        crew.meter.add(io=io, decode=decode + redone, ops=ops, python=python, bytes_read=bytes_read)
        return batches

    def _redo(
        self,
        unfinished: list[tuple[int, int, int]],
        indices: Indices,
        columns: list[Any],
        crew: Crew,
    ) -> int:
        """Lets Pillow decode what libjpeg could not. Returns the nanoseconds that it took."""

        def redo(item: tuple[int, int, int]) -> int:
            sample, number, key = item
            started = time.perf_counter_ns()
            first = len(self._assembly.layout.stacked) + sum(
                len(s.ops.outputs) for s in self._stages[:number]
            )
            outputs = self._stages[number].redo(indices[sample : sample + 1], key)
            for column, output in zip(columns[first:], outputs, strict=False):
                column[sample] = output
            return time.perf_counter_ns() - started

        return sum(crew.share(redo, unfinished))
