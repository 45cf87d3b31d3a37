"""Every call that the loader makes to CUDA. Tests put a recorder in its place."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch


def count() -> int:
    """It does not start CUDA."""
    return torch.cuda.device_count()


def resolve(device: torch.device) -> torch.device:
    """Which GPU "cuda" is. Each thread has its own current one, so ask on the caller's."""
    index: int | None = device.index
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


@functools.cache
def side_stream(device: torch.device) -> Any:
    """One for all loaders and passes, because the allocator keeps memory for each stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def using(device: torch.device, stream: Any = None) -> Iterator[None]:
    with torch.cuda.device(device), torch.cuda.stream(stream):
        yield


def pinned(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, pin_memory=True)


def pin(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.pin_memory() if tensor.is_cpu and tensor.layout == torch.strided else tensor


def copy(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    return tensor.to(device, non_blocking=True)


def record_event(stream: Any) -> Any:
    return stream.record_event()


def wait_for(event: Any, device: torch.device) -> Any:
    """Has the caller's stream wait for the event, and returns that stream."""
    stream = torch.cuda.current_stream(device)
    stream.wait_event(event)
    return stream


def record_stream(tensor: torch.Tensor, stream: Any) -> None:
    if tensor.is_cuda:
        for part in (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,):
            part.record_stream(stream)
