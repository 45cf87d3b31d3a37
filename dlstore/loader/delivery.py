"""`pin_memory=` and `device=`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch

from dlstore.loader import cuda
from dlstore.support.callers import warn
from dlstore.values.nested import PLAIN, attributes_of, items_of, map_items
from dlstore.values.tensors import torch_dtype


def check_device(given: Any) -> torch.device:
    """It does not start CUDA, since the script may not have chosen its GPU yet."""
    device = torch.device(given)
    if device.type == "cuda" and (device.index or 0) >= (count := cuda.count()):
        raise RuntimeError(f"device is {str(device)!r}, but CUDA has {count} devices here")
    return device


class Delivery:
    """Takes batches to where the caller wants them. One serves one pass."""

    def __init__(self, pin_memory: bool, device: Any) -> None:
        self._device = None if device is None else check_device(device)
        self._stream, self._gpu = None, torch.device("cuda")
        copies = self._device is not None and self._device.type == "cuda"
        self.pins = copies or (pin_memory and cuda.count() > 0)
        if self._device is not None and copies:
            self._device = self._gpu = cuda.resolve(self._device)
            self._stream = cuda.side_stream(self._gpu)
        elif self.pins:
            self._gpu = cuda.resolve(self._gpu)
        elif pin_memory:
            warn("pin_memory is set, but there is no GPU, so it has no effect")
        self._left_behind: set[type] = set()

    def __bool__(self) -> bool:
        return self.pins or self._device is not None

    def pinned(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        """A tensor to gather into; None for a dtype that torch lacks.

        Only torch's allocator knows when a copy to the GPU has let go of such memory, so reusing
        it is left to that.
        """
        if (kind := torch_dtype(dtype)) is None:
            return None
        with cuda.using(self._gpu):
            return cuda.pinned(shape, kind)

    def send(self, batch: Any) -> tuple[Any, Any]:
        """On any thread: pins the rest, and starts the copy. The result is for `receive`."""
        if not self.pins:
            return self._moved(batch), None
        with cuda.using(self._gpu, self._stream):
            batch = _pinned(batch)
            if self._stream is None:
                return batch, None
            return self._moved(batch), cuda.record_event(self._stream)

    def receive(self, sent: tuple[Any, Any]) -> Any:
        """On the caller's thread: makes its stream wait for the copy, and own the memory."""
        batch, copied = sent
        if copied is not None:
            stream = cuda.wait_for(copied, self._gpu)
            for tensor in _tensors_in(batch, {}):
                cuda.record_stream(tensor, stream)
        return batch

    def _moved(self, value: Any) -> Any:
        device, is_async = self._device, self._stream is not None
        if isinstance(value, torch.Tensor):
            return cuda.copy(value, self._gpu) if is_async else value.to(device)
        if type(value) in PLAIN:
            return value
        # A class's own method knows what must stay: PackedSequence's batch sizes, for one.
        if callable(move := getattr(type(value), "to", None)):
            options = {"non_blocking": True} if is_async and _takes_non_blocking(move) else {}
            return value if (moved := value.to(device, **options)) is None else moved
        if items_of(value) is None and type(value) not in self._left_behind:
            self._warn_if_it_has_tensors(value)
        return map_items(value, self._moved)

    def _warn_if_it_has_tensors(self, value: Any) -> None:
        self._left_behind.add(type(value))
        if any(True for _ in _tensors_in(value, {})):
            warn(
                f"the tensors in a {type(value).__name__} stay where they are; for device= to "
                "move them, make it a dataclass or give it a method to(device)"
            )


def _pinned(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return cuda.pin(value)
    if type(value) in PLAIN:
        return value
    if callable(getattr(type(value), "pin_memory", None)):
        return value if (pinned := value.pin_memory()) is None else pinned
    return map_items(value, _pinned)


@functools.lru_cache(64)
def _takes_non_blocking(method: Callable[..., Any]) -> bool:
    parameters = inspect.signature(method).parameters.values()
    return any(each.name == "non_blocking" or each.kind is each.VAR_KEYWORD for each in parameters)


def _tensors_in(value: Any, seen: dict[int, Any]) -> Iterator[torch.Tensor]:
    """In containers, and in the attributes of any object."""
    if type(value) in PLAIN or isinstance(value, type | ModuleType) or id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, torch.Tensor):
        yield value
        return
    for item in (*(items_of(value) or {}).values(), *attributes_of(value).values()):
        yield from _tensors_in(item, seen)
