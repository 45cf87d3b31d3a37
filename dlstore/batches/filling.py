"""Stacking large arrays as their samples arrive, while they are still in the cache."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.batches.stacking import Row, allocate
from dlstore.support.modules import imported
from dlstore.values.tensors import to_array

_LARGE = 64 << 10
_BEYOND_THE_CACHE = 8 << 20


class Filling:
    """For one batch, or one field of it. `add` gives a sample for `stack_samples`."""

    def __init__(self, column: Any, fields: dict[Any, Filling]) -> None:
        self._column, self._fields = column, fields
        self._rows: Any = (
            column if column is None or type(column) is np.ndarray else to_array(column)
        )

    @classmethod
    def like(cls, first: Any, count: int) -> Filling | None:
        """None unless the first sample holds something large."""
        if type(first) in (dict, tuple, list):
            items = first.items() if type(first) is dict else enumerate(first[:16])
            fields = {key: found for key, item in items if (found := cls.like(item, count))}
            return cls(None, fields) if fields else None
        if not _is_plain(first) or first.nbytes < _LARGE or count < 2:
            return None
        shape = (count, *first.shape)
        if type(first) is np.ndarray:
            column = allocate.get()(shape, first.dtype)
            return cls(np.empty(shape, first.dtype) if column is None else column, {})
        with contextlib.suppress(TypeError):  # a dtype that NumPy cannot view
            return cls(_empty_tensor(shape, first), {})
        return None

    def add(self, value: Any, row: int) -> Any:
        if (column := self._column) is not None:
            fits = type(value) is type(column) and _is_plain(value)
            if not (fits and value.dtype == column.dtype and value.shape == column.shape[1:]):
                return value
            array = value if type(value) is np.ndarray else to_array(value)
            if self._rows.nbytes >= _BEYOND_THE_CACHE and array.flags.c_contiguous:
                _core.stream_copy(self._rows[row], array)
            else:
                self._rows[row] = array
            return Row(column, row)
        if type(value) not in (dict, tuple, list):
            return value
        items = dict(value) if type(value) is dict else dict(enumerate(value))
        for key in self._fields.keys() & items.keys():
            items[key] = self._fields[key].add(items[key], row)
        return items if type(value) is dict else type(value)(items.values())


def _is_plain(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    torch: Any = imported("torch")
    if torch is None or type(value) is not torch.Tensor or value.layout != torch.strided:
        return False
    return bool(value.is_cpu and not (value.requires_grad or value.is_quantized or value.is_nested))


def _empty_tensor(shape: tuple[int, ...], like: Any) -> Any:
    import torch

    memory = allocate.get()((shape[0] * like.nbytes,), np.dtype(np.uint8))
    if memory is None:
        return like.new_empty(shape)
    return torch.from_numpy(memory).view(like.dtype).view(shape)


def stack_tensors(batch: list[Any], collate_fn_map: object = None) -> Any:
    """For `default_collate`'s table."""
    import torch

    first, kinds = batch[0], {(type(each), each.dtype, each.requires_grad) for each in batch}
    fits = len(kinds) == 1 and _is_plain(first)
    return torch.stack(
        batch, out=_empty_tensor((len(batch), *first.shape), first) if fits else None
    )
