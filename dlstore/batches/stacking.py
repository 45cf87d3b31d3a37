"""Batches of whatever Python code returns, which no schema describes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore.support.modules import imported
from dlstore.values.nested import map_deeply
from dlstore.values.tensors import is_numpys_own, owned, to_array, to_tensor

_NUMBERS = {int: np.int64, float: np.float64, bool: np.bool_}

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any] | None]

#: Gives the memory to stack into, or None for any. A worker sets it to its shared memory.
allocate: ContextVar[Allocate] = ContextVar("allocate", default=lambda shape, dtype: None)


class Row(NamedTuple):
    """Stands for an array or a tensor that is in its batch already."""

    column: Any
    number: int


def stack_samples(samples: Sequence[Any], as_tensors: bool) -> Any:
    """`default_collate`, which also takes read-only and bfloat16 arrays, and can give arrays."""
    first = samples[0]
    kind = type(first)
    if kind is Row:
        if all(type(sample) is Row for sample in samples):
            return _as_wanted(first.column, as_tensors)
        return stack_samples(
            [s.column[s.number] if type(s) is Row else s for s in samples], as_tensors
        )
    if kind in _NUMBERS and len(set(map(type, samples))) == 1:
        return _as_wanted(np.array(samples, _NUMBERS[kind]), as_tensors)
    if isinstance(first, np.ndarray | np.generic) and not isinstance(first, str | bytes):
        return _stack(samples, as_tensors)
    if kind is dict or (isinstance(first, Mapping) and not as_tensors):
        return {
            key: stack_samples([sample[key] for sample in samples], as_tensors) for key in first
        }
    if kind in (tuple, list) or (isinstance(first, tuple) and hasattr(first, "_fields")):
        if len(set(map(len, samples))) > 1:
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
    if (torch := imported("torch")) and isinstance(first, torch.Tensor):
        return _stack([to_array(sample) for sample in samples], False)
    raise TypeError(f"a batch cannot be made of {kind.__name__}; pass a collate_fn")


def convert_sample(sample: Any, as_tensors: bool = True) -> Any:
    """`default_convert`, which also takes read-only and bfloat16 arrays, and can give arrays."""
    if as_tensors:
        from torch.utils.data import default_convert

        return default_convert(map_deeply(sample, (np.ndarray, np.generic), _convertible))  # type: ignore[no-untyped-call]
    tensor = getattr(imported("torch"), "Tensor", np.ndarray)
    return map_deeply(
        sample,
        (np.ndarray, tensor),
        lambda x: owned(x) if isinstance(x, np.ndarray) else to_array(x),
    )


def _convertible(value: Any) -> Any:
    """An array or a NumPy number, as something of which torch can safely make a tensor."""
    if not is_numpys_own(value.dtype):
        return to_tensor(np.array(value))
    return owned(value) if isinstance(value, np.ndarray) else value


def _as_wanted(column: Any, as_tensors: bool) -> Any:
    if isinstance(column, np.ndarray):
        return to_tensor(column) if as_tensors else column
    return column if as_tensors else to_array(column)


def _stack(arrays: Sequence[Any], as_tensors: bool) -> Any:
    first, kinds = arrays[0], {getattr(array, "dtype", None) for array in arrays}
    if as_tensors and len(kinds) > 1:
        import torch  # whose rules for mixed dtypes are not NumPy's

        if isinstance(first, np.generic):
            return torch.as_tensor(arrays)
        return torch.stack([to_tensor(np.array(array)) for array in arrays])
    is_plain = len(kinds) == 1 and type(first) is np.ndarray and not first.dtype.hasobject
    try:
        # np.stack takes several times as long as these for small arrays.
        if is_plain and first.ndim and set(map(len, arrays)) == {len(first)}:
            shape = (len(arrays) * len(first), *first.shape[1:])
            joined = np.concatenate(arrays, out=allocate.get()(shape, first.dtype))
            stacked = joined.reshape(len(arrays), *first.shape)
        else:
            stacked = np.array(arrays) if isinstance(first, np.generic) else np.stack(arrays)
    except (ValueError, TypeError):
        if len(shapes := sorted({np.shape(array) for array in arrays})) == 1:
            raise
        raise RuntimeError(
            f"arrays of shapes {shapes[0]} and {shapes[-1]} cannot be stacked; pass a collate_fn"
        ) from None
    return _as_wanted(stacked, as_tensors)
