"""Memory for batches, used again once the caller has dropped every reference to it."""

from __future__ import annotations

import functools
import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.loader.interrupts import Watch

_CACHE_LINE = 64


class Buffers:
    """For one output. Fresh memory would cost a page fault for every 4 KiB of every batch."""

    def __init__(self, dtype: np.dtype[Any], row_shape: tuple[int, ...], most_kept: int) -> None:
        self.dtype, self.row_shape = dtype, row_shape
        self.row_size = dtype.itemsize * math.prod(row_shape)
        self._free: deque[Watch] = deque(maxlen=most_kept)
        self._lent: dict[int, tuple[Watch, weakref.ref[Any]]] = {}
        self._size = 0

    def take(self, rows: int) -> NDArray[Any]:
        size = rows * self.row_size
        if size == 0:
            return np.empty((rows, *self.row_shape), self.dtype)
        self._size = max(self._size, size)
        try:
            memory = self._free.pop().note
        except IndexError:  # Asking first would race with a thread that remakes a batch.
            memory = None
        if memory is None or len(memory) < size:
            raw = np.empty(self._size + _CACHE_LINE, np.uint8)
            memory = raw[-raw.ctypes.data % _CACHE_LINE :]
        # Every array or tensor made from the result keeps this memoryview alive, and only they do.
        flat = np.frombuffer(memory.data, np.uint8, size)
        watch = Watch(flat.base, self._free.append)
        watch.note = memory
        forget = functools.partial(self._lent.pop, id(watch))
        self._lent[id(watch)] = watch, weakref.ref(flat.base, forget)
        return flat.view(self.dtype).reshape(rows, *self.row_shape)
