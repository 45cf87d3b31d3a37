"""`pin_memory=` and `device=`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from dlstore.values.tensors import map_leaves, torch_dtype


class Delivery:
    """Takes a batch of tensors to where the caller wants it. One serves one pass."""

    def __init__(self, pin_memory: bool, device: Any) -> None:
        import torch

        self._torch = torch
        # Torch itself reports a device that is unknown or absent, and settles which GPU "cuda" is.
        self._device = None if device is None else torch.empty(0, device=device).device
        is_cuda = self._device is not None and self._device.type == "cuda"
        self._stream: Any = torch.cuda.Stream(self._device) if is_cuda else None  # type: ignore[no-untyped-call]
        self.pins = (pin_memory or is_cuda) and torch.cuda.is_available()
        if pin_memory and not self.pins:
            warnings.warn(
                "pin_memory is set, but there is no GPU, so it has no effect", stacklevel=3
            )
        self._gpu = self._device if is_cuda else torch.cuda.current_device() if self.pins else None

    def __bool__(self) -> bool:
        return self.pins or self._device is not None

    def pinned(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        """A tensor to gather into; None for a dtype that torch lacks.

        Only torch's allocator knows when a copy to the GPU has let go of such memory, so reusing
        it is left to that.
        """
        if (kind := torch_dtype(dtype)) is None:
            return None
        return self._torch.empty(shape, dtype=kind, pin_memory=True)

    def send(self, batch: Any) -> tuple[Any, Any]:
        """On a loader thread: pins the rest, and starts the copy. The result is for `receive`."""
        cuda, device, copied = self._torch.cuda, self._device, None
        with contextlib.nullcontext() if self._gpu is None else cuda.device(self._gpu):
            if self.pins:
                batch = self._each(batch, "pin_memory", _pin)
            if self._stream is not None:
                with cuda.stream(self._stream):
                    batch = self._each(batch, "to", lambda x: x.to(device, non_blocking=True))
                    copied = self._stream.record_event()
            elif device is not None:
                batch = self._each(batch, "to", lambda x: x.to(device))
        return batch, copied

    def receive(self, sent: tuple[Any, Any]) -> Any:
        """On the caller's thread: makes its stream wait for the copy, and own the memory."""
        batch, copied = sent
        if copied is not None:
            stream = self._torch.cuda.current_stream(self._device)
            stream.wait_event(copied)
            self._each(batch, "record_stream", lambda x: x.record_stream(stream) or x)
        return batch

    def _each(self, batch: Any, method: str, change: Callable[[Any], Any]) -> Any:
        """Changes each tensor, and each other object that has this method."""

        def other(value: Any) -> Any:
            if not isinstance(value, MutableMapping):
                return change(value) if hasattr(value, method) else value
            for key in list(value):
                value[key] = self._each(value[key], method, change)
            return value

        return map_leaves(batch, self._torch.Tensor, change, other)


def _pin(value: Any) -> Any:
    return value if getattr(value, "is_cuda", False) else value.pin_memory()
