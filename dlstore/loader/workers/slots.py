"""Shared memory that carries one batch after another from a worker to the loader.

A slot is a memfd, so it needs no room in /dev/shm. Its descriptor is passed once and then closed.
"""

from __future__ import annotations

import itertools
import math
import mmap
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.loader.interrupts import Watch
from dlstore.loader.workers import pickling

Bytes = NDArray[np.uint8]

_ALIGNMENT = 64
_LEAST_SIZE = 1 << 20  # pages that are never touched cost nothing
_MOST_LENT = 4  # of one worker's; beyond it the caller is collecting batches, which are copied


class Reply(NamedTuple):
    """A slot holds arrays; then, from `start`, the offset and size of each; then a pickle."""

    slot: int
    start: int
    arrays: int
    end: int
    #: Whether a descriptor comes with it.
    is_new: bool


def new_memory(size: int) -> tuple[_core.Mapping, int]:
    """And its descriptor, for the caller to close."""
    descriptor = _core.memory_file()
    os.ftruncate(descriptor, size)
    return _core.Mapping(descriptor, size), descriptor


def map_and_close(descriptor: int) -> _core.Mapping:
    try:
        return _core.Mapping(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)


def _bytes_of(memory: Any) -> Bytes:
    """It is the base of every array that is made from it, so it lives as long as any does."""
    return np.frombuffer(memory, np.uint8)


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


class WorkerSlots:
    """The worker's side. One slot is open at a time."""

    def __init__(self) -> None:
        self._all: dict[int, _core.Mapping] = {}
        self._free: list[int] = []
        self._numbers, self._size = itertools.count(), _LEAST_SIZE

    def release(self, slots: list[tuple[int, bool]]) -> None:
        for slot, is_reused in slots:
            self._free.append(slot) if is_reused else self._all.pop(slot)

    def open(self) -> None:
        self._slot = self._free.pop() if self._free else next(self._numbers)
        self._descriptor, self._used = -1, 0
        if self._slot not in self._all:
            self._renew(0)
        self._bytes = _bytes_of(self._all[self._slot])

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        start, size = _aligned(self._used), math.prod(shape) * dtype.itemsize
        if size < pickling.LEAST_SHARED or start + size > len(self._bytes):
            return None
        self._used = start + size
        return np.ndarray(shape, dtype, self._bytes[start : self._used])

    def close(self, take: Callable[[], tuple[bytes, list[Any]]]) -> tuple[Reply, int]:
        """`take` gives a pickle and its buffers, and keeps nothing of the batch.

        Returns the reply, and a descriptor to send with it or else -1.
        """
        data, buffers = take()
        base, room = self._bytes.ctypes.data if buffers else 0, self._used
        spans, end = [], room
        for buffer in buffers:
            if not 0 <= (offset := buffer.ctypes.data - base) < room:
                offset = _aligned(end)
                end = offset + len(buffer)
            spans.append((offset, len(buffer)))
        start = _aligned(end)
        tail = np.array(spans, np.int64).tobytes() + data if spans else data
        end = start + len(tail)
        if end > len(self._bytes):
            self._renew(end)
        memory = _bytes_of(self._all[self._slot])
        for (offset, size), buffer in zip(spans, buffers, strict=True):
            if offset >= room or end > len(self._bytes):
                memory[offset : offset + size] = buffer
        memory.data[start:end] = tail
        is_moved, watch = end > len(self._bytes), weakref.ref(self._bytes)
        self._bytes, buffers, buffer = memory[:0], [], None
        # A collate_fn that keeps part of this batch must not share it with the loader.
        if watch() is not None and not is_moved:
            self._renew(end)
            _bytes_of(self._all[self._slot])[:end] = memory[:end]
        return Reply(self._slot, start, len(spans), end, self._descriptor >= 0), self._descriptor

    def _renew(self, size: int) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if size > self._size:
            self._size = -(-2 * size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._all[self._slot], self._descriptor = new_memory(self._size)


_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class LoaderSlots:
    """The loader's side, for one worker. A slot goes back when nothing refers to it any more."""

    def __init__(self) -> None:
        self._all: dict[int, _core.Mapping] = {}
        self._lent: dict[int, weakref.ref[Any]] = {}
        self._with_caller: list[weakref.ref[Any]] = []
        self._returned: deque[Watch] = deque()

    def __len__(self) -> int:
        return len(self._all)

    def receive(self, reply: Reply, descriptors: deque[int]) -> Callable[[], Any]:
        """The result unpickles the reply. Dropping it instead frees the slot too."""
        slot = reply.slot
        if reply.is_new:
            self._all[slot] = map_and_close(descriptors.popleft())
        memory = _bytes_of(self._all[slot])
        self._lent[slot] = watch = Watch(memory, self._returned.append)
        watch.note = slot, _forks
        held = [memory]
        return lambda: self._load(held.pop(), reply)

    def _load(self, memory: Bytes, reply: Reply) -> Any:
        buffers: list[Bytes] = []
        if reply.arrays:
            spans = np.frombuffer(memory, np.int64, 2 * reply.arrays, reply.start).reshape(-1, 2)
            buffers = [memory[offset : offset + size] for offset, size in spans.tolist()]
            self._with_caller = [each for each in self._with_caller if each() is not None]
            if len(self._with_caller) >= _MOST_LENT:
                buffers = [buffer.copy() for buffer in buffers]
            self._with_caller.append(weakref.ref(memory))
        return pickle.loads(
            memory[reply.start + 16 * reply.arrays : reply.end].data, buffers=buffers
        )

    def returned(self, may_keep: bool) -> list[tuple[int, bool]]:
        """The slots that have come back, and whether the worker may use each again."""
        slots = []
        while self._returned:
            slot, forks = self._returned.popleft().note
            del self._lent[slot]
            # A child that was forked meanwhile may still have the batch.
            slots.append((slot, may_keep and forks == _forks))
            if not slots[-1][1]:
                del self._all[slot]
        return slots
