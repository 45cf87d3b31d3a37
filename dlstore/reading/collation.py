"""Joining samples into batches, and letting the stock DataLoader use the C gather for that."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlstore.reading.batching import Batcher, stack_by_schema
from dlstore.selection import Indices
from dlstore.store.schema import Schema
from dlstore.tensors import map_leaves, to_array, to_tensor


class Unread(NamedTuple):
    """Stands for samples that would only be collated, so that they are never made."""

    batcher: Batcher
    indices: Indices


class Untransformed(list[Any]):
    """Samples as they are stored, which `collate` joins as `ds.batch` would."""

    __slots__ = ("schema",)
    schema: Schema

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def callers_collate_fn() -> Any:
    """The function that a DataLoader will pass the caller's result to, if it is the one calling.

    DataLoader does not tell a dataset what becomes of its samples, and a collate_fn of the user's
    may need a real list. So this looks at the stack. Should torch change, the answer is None,
    which costs speed and nothing else.
    """
    frame: Any = sys._getframe(1).f_back
    while frame and frame.f_globals.get("__name__", "").startswith("torch.utils.data."):
        if frame.f_code.co_name == "fetch":
            return getattr(frame.f_locals.get("self"), "collate_fn", None)
        frame = frame.f_back if frame.f_code.co_name == "__getitems__" else None  # Subset's
    return None


def is_default_collate(collate_fn: Any) -> bool:
    """Also teaches it `[Unread]`, through the table that torch offers for new types."""
    module: Any = sys.modules.get("torch.utils.data._utils.collate")
    if collate_fn is None or collate_fn is not getattr(module, "default_collate", None):
        return False
    table = module.default_collate_fn_map
    # An entry of the user's for arrays or numbers must go on being used.
    if any(
        getattr(entry, "__module__", "") not in (module.__name__, __name__)
        for entry in table.values()
    ):
        return False
    table[Unread] = _collate_unread
    return True


def _collate_unread(batch: list[Unread], collate_fn_map: object = None) -> Any:
    return _tuples_as_lists(collate(batch[0]))


def _tuples_as_lists(value: Any) -> Any:
    if type(value) is dict:
        return {key: _tuples_as_lists(item) for key, item in value.items()}
    return [_tuples_as_lists(item) for item in value] if type(value) is tuple else value


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for the stock DataLoader.

    Untransformed records become tensors in one C gather, structured as by `ds.batch`. What a
    transform or a subclass returns is collated as `default_collate` does.
    """
    if type(samples) is Unread:
        return samples.batcher.tensors(samples.indices)
    if type(samples) is Untransformed:
        batch = stack_by_schema(list(samples), samples.schema, samples.schema.count)
        return map_leaves(batch, np.ndarray, to_tensor)
    return join(samples, as_tensors=True)


def join(samples: Sequence[Any], as_tensors: bool) -> Any:
    """`default_collate`, which also takes read-only and bfloat16 arrays, and can give arrays."""
    first = samples[0]
    kind = type(first)
    if isinstance(first, np.ndarray | np.number | np.bool_):
        return _stack(samples, as_tensors)
    if kind is dict or (isinstance(first, Mapping) and not as_tensors):
        return {key: join([sample[key] for sample in samples], as_tensors) for key in first}
    if kind in (tuple, list) or (isinstance(first, tuple) and hasattr(first, "_fields")):
        if any(len(sample) != len(first) for sample in samples):
            raise RuntimeError("the samples of a batch hold sequences of different lengths")
        columns = [join(column, as_tensors) for column in zip(*samples, strict=True)]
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
