"""Between NumPy arrays and torch tensors, without a copy."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

Converter = Callable[[NDArray[Any]], Any]


def has_torch() -> bool:
    """Whether it could be imported, without doing so."""
    return find_spec("torch") is not None


def to_array(tensor: Any) -> NDArray[Any]:
    import torch

    with contextlib.suppress(TypeError, RuntimeError):  # it refuses all but the plain case
        return np.asarray(tensor.numpy())
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise TypeError("only a dense tensor that holds plain numbers can be stored")
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name == "bool" or hasattr(np, name):  # NumPy 1 has no np.bool
        return np.asarray(tensor.numpy())
    import ml_dtypes

    if not hasattr(ml_dtypes, name) or tensor.element_size() > 2:
        raise TypeError(f"a tensor of {tensor.dtype} cannot be stored")
    bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8)
    return np.asarray(bits.numpy().view(getattr(ml_dtypes, name)))


def is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """As opposed to bfloat16 and its like, of which torch itself makes no tensor."""
    return dtype.isbuiltin != 2


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    """None where torch has no such dtype."""
    import torch

    found = getattr(torch, dtype.name, None)
    return found if isinstance(found, torch.dtype) and dtype.isnative else None


@functools.cache
def converter(dtype: np.dtype[Any]) -> Converter:
    """What makes a tensor of such an array. Text, dates and the like stay arrays."""
    import torch

    target = torch_dtype(dtype)
    if target is None:
        return np.asarray
    if is_numpys_own(dtype):
        return torch.from_numpy
    bits = np.int16 if dtype.itemsize == 2 else np.uint8
    return lambda array: torch.from_numpy(array.view(bits)).view(target)


def to_tensor(array: NDArray[Any]) -> Any:
    return converter(array.dtype)(array)


def owned(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.flags.writeable else array.copy()
