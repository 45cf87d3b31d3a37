"""Batches of whatever Python code returns, which no schema describes."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dlstore.values.tensors import to_array, to_tensor


def stack_samples(samples: Sequence[Any], as_tensors: bool) -> Any:
    """`default_collate`, which also takes read-only and bfloat16 arrays, and can give arrays."""
    first = samples[0]
    kind = type(first)
    if isinstance(first, np.ndarray | np.number | np.bool_):
        return _stack(samples, as_tensors)
    if kind is dict or (isinstance(first, Mapping) and not as_tensors):
        return {
            key: stack_samples([sample[key] for sample in samples], as_tensors) for key in first
        }
    if kind in (tuple, list) or (isinstance(first, tuple) and hasattr(first, "_fields")):
        if any(len(sample) != len(first) for sample in samples):
            raise RuntimeError("the samples of a batch hold sequences of different lengths")
        columns = [stack_samples(column, as_tensors) for column in zip(*samples, strict=True)]
        return columns if kind in (tuple, list) else kind(*columns)
    if as_tensors:
        from torch.utils.data import default_collate

        return default_collate(samples)  # type: ignore[arg-type]
    if isinstance(first, str | bytes):
        return samples
    if isinstance(first, int | float):
        return np.array(samples, np.float64 if isinstance(first, float) else None)
    if (torch := sys.modules.get("torch")) and isinstance(first, torch.Tensor):
        return _stack([to_array(sample) for sample in samples], False)
    raise TypeError(f"a batch cannot be made of {kind.__name__}; pass a collate_fn")


def _stack(arrays: Sequence[Any], as_tensors: bool) -> Any:
    try:
        stacked = np.stack(arrays)
    except ValueError:
        shapes = sorted({np.shape(array) for array in arrays})
        raise RuntimeError(
            f"arrays of shapes {shapes[0]} and {shapes[-1]} cannot be stacked; pass a collate_fn"
        ) from None
    return to_tensor(stacked) if as_tensors else stacked
