"""Batches of stored records, gathered and put through their ops on C threads."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.batches.builder import BatchBuilder
from dlstore.errors import Error
from dlstore.loader.buffers import Buffers
from dlstore.loader.indices import Group
from dlstore.loader.threads import MOST_PYTHON_THREADS, Pending, Threads
from dlstore.ops.binding import Ops, bind_ops
from dlstore.values.indices import Indices
from dlstore.values.tensors import to_array
from dlstore.views.reader import Reader

# Small batches are gathered several at a time, or handing them to a thread would cost the most.
_GROUP_BYTES = 8 << 20
_GROUP_BYTES_WITH_OPS = 4 << 20  # ops write through the cache, which more would overflow
_MOST_IN_A_GROUP = 64
_PIECE_BYTES = 256 << 10  # the least work that is worth waking another thread for
_PATCH_RATIO = 8  # a record this many times its sample is not worth reading whole


class Gathering:
    def __init__(
        self,
        reader: Reader,
        ops: Ops | None,
        batch_size: int | None,
        collate_fn: Callable[[list[Any]], Any] | None,
        as_tensors: bool,
        like_default_collate: bool = False,
    ) -> None:
        self._reader, bound = reader, bind_ops(reader, ops)
        pipelines = [each.pipeline for each in bound]
        if collate_fn and any(pipeline.concatenates for pipeline in pipelines):
            raise ValueError(
                "Concatenate makes the batch, so it leaves no samples for a collate_fn"
            )
        self.builder = builder = BatchBuilder(
            reader, as_tensors, bound, collate_fn, like_default_collate
        )
        self._has_images = any(pipeline.has_images for pipeline in pipelines)
        lists_images = any(reader.view.schema.at(path).kind == "image" for path in builder.listed)
        self.calls_python = (
            bool(collate_fn) or lists_images or any(p.calls_python for p in pipelines)
        )
        self._needs_python_threads = self.calls_python or self._has_images
        self._has_missed_the_cache = False

        most_kept = 4 + (MOST_PYTHON_THREADS if self.calls_python else 2)
        self._buffers = [
            None if shape is None else Buffers(dtype, shape, most_kept)
            for dtype, shape in builder.outputs
        ]
        # What a callable takes is not yet the batch, so it is not pinned.
        self._is_final = [True] * len(builder.stacked)
        self._is_final += [not p.calls_python for p in pipelines for _ in p.outputs]
        sample_size = sum(buffers.row_size for buffers in self._buffers if buffers)
        record_size = reader.needed.mean_record_size
        takes_all = self._has_images or bool(builder.listed) or None in self._buffers
        self.reads_patches = not takes_all and record_size > max(
            _PATCH_RATIO * sample_size, 1 << 18
        )
        self._cost = int(max(sample_size, record_size if takes_all else 0, 64))
        self._least_piece = max(_PIECE_BYTES // self._cost, 1)
        self.group_size = 1
        if batch_size and not takes_all:
            self._size_groups(self._cost * batch_size, _MOST_IN_A_GROUP)

    def _size_groups(self, batch_bytes: int, most: int) -> None:
        if not self._needs_python_threads:
            room = _GROUP_BYTES_WITH_OPS if self.builder.ops else _GROUP_BYTES
            self.group_size = max(min(room // max(batch_bytes, 1), most, _MOST_IN_A_GROUP), 1)

    def start(self, group: Group, threads: Threads) -> Pending:
        if self._reader.is_closed:
            raise ValueError("the dataset is closed")
        indices = group.indices
        if isinstance(indices, list):
            indices = self._reader.view.core.indices(indices)
        count = len(indices)
        pinned = self._pinned(count, threads) if threads.delivery and threads.delivery.pins else {}
        outputs = [
            to_array(pinned[at]) if at in pinned else buffers.take(count) if buffers else dtype
            for at, (buffers, (dtype, _)) in enumerate(
                zip(self._buffers, self.builder.outputs, strict=True)
            )
        ]
        piece = 1 if self._has_images else max(-(-count // (2 * threads.count)), self._least_piece)
        # Memory may be too short to hold what was read ahead. If so, fetch each batch again.
        is_cached = group.is_read_ahead and not self._has_missed_the_cache
        task = _core.Task(
            *(threads.pool, self.builder.gather, indices, group.epochs, group.positions),
            *(np.array(group.sizes, np.int64), threads.seed, piece, is_cached, tuple(outputs)),
        )
        finish = functools.partial(self._finish, task, group, indices, pinned, threads)
        return threads.submit(finish, self._needs_python_threads, task.cancel)

    def _pinned(self, rows: int, threads: Threads) -> dict[int, Any]:
        assert threads.delivery
        tensors = {
            at: threads.delivery.pinned(buffers.dtype, (rows, *buffers.row_shape))
            for at, buffers in enumerate(self._buffers)
            if buffers and self._is_final[at]
        }
        return {at: tensor for at, tensor in tensors.items() if tensor is not None}

    def _finish(
        self,
        task: _core.Task,
        group: Group,
        indices: Indices,
        pinned: dict[int, Any],
        threads: Threads,
    ) -> Iterable[Any]:
        try:
            undecoded = task.wait()
        except (Error, OSError, ValueError):
            if len(group.sizes) == 1:
                raise
            # Only the batch with the bad record may fail, and only when it is due.
            return (b for one in group.batches() for b in self.start(one, threads).result())
        decode_in_pillow = functools.partial(self._decode_in_pillow, task, indices)
        pillow = sum(threads.share(decode_in_pillow, undecoded)) if undecoded else 0
        columns = task.take()
        io, decode, busy, bytes_read, ragged, self._has_missed_the_cache = task.costs()
        # Where sizes vary, a few small batches say little about the next, so groups grow by steps.
        size = max(self._cost * len(indices), ragged) // len(group.sizes)
        self._size_groups(size, max(self.group_size, 4 * len(group.sizes)))
        ops = max(busy - io - decode, 0)
        threads.meter.add(io=io, decode=decode + pillow, ops=ops, bytes_read=bytes_read)
        if pinned:
            return [
                self.builder.build([pinned.get(i, c) for i, (c,) in enumerate(columns)], indices)
            ]
        batches = self.builder.from_task(columns, (indices[at] for at in group.slices()))
        is_waited_for = not (self._needs_python_threads or threads.delivery)
        return (
            _timed(batches, threads, is_waited_for)
            if self.calls_python or self.builder.listed
            else batches
        )

    def _decode_in_pillow(
        self, task: _core.Task, indices: Indices, item: tuple[int, int, int]
    ) -> int:
        """Returns the nanoseconds that it took."""
        started, (sample, number, key) = time.perf_counter_ns(), item
        ops = self.builder.ops
        first = len(self.builder.stacked) + sum(len(o.pipeline.outputs) for o in ops[:number])
        for output, array in enumerate(ops[number].run(int(indices[sample]), key), first):
            task.put(sample, output, array)
        return time.perf_counter_ns() - started


def _timed(batches: Iterable[Any], threads: Threads, is_waited_for: bool) -> Iterator[Any]:
    started = time.perf_counter_ns()
    for batch in batches:
        taken = time.perf_counter_ns() - started
        threads.meter.add(python=taken, wait=taken * is_waited_for)
        yield batch
        started = time.perf_counter_ns()
