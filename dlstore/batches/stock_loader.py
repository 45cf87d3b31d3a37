"""What a store does when torch's own DataLoader reads it.

DataLoader tells a dataset nothing about itself, so this looks at the stack.
"""

from __future__ import annotations

import functools
import gc
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from dlstore.batches.collation import Unread, collate
from dlstore.batches.collators import watched
from dlstore.batches.stacking import convert_sample, stack_samples
from dlstore.support.callers import frames, module_of
from dlstore.support.modules import imported
from dlstore.values.nested import map_deeply
from dlstore.values.tensors import is_numpys_own, owned

_COLLATE = "torch.utils.data._utils.collate"
_FORK_WORKERS = ("torch.utils.data.", "torchdata.", "multiprocessing.forkserver")


def callers_use(dataset: object) -> tuple[Any, Any]:
    """If torch called `dataset.__getitems__`: a wrapper that it meant instead, and the collate_fn.

    A wrapper whose `__getattr__` forwards to a store hands out the store's `__getitems__`, with
    which torch would pass over the wrapper's own `__getitem__`. And a collate_fn of the user's may
    need a real list.
    """
    _extend_default_collate()
    first = frame = sys._getframe(1).f_back
    while frame and module_of(frame).startswith("torch.utils.data."):
        names = frame.f_locals
        caller = names.get("self")
        meant = names.get("dataset", getattr(caller, "dataset", None))
        if frame is first and meant is not dataset and _has_items(meant):
            return meant, None
        if frame.f_code.co_name == "fetch":
            return None, _watch(caller)
        frame = frame.f_back if frame.f_code.co_qualname == "Subset.__getitems__" else None
    return None, None


def _watch(fetcher: Any) -> Any:
    """Gives its collate_fn."""
    collate_fn = getattr(fetcher, "collate_fn", None)
    if (wrapped := watched(collate_fn)) is not collate_fn:
        fetcher.collate_fn = wrapped
    return wrapped


def _has_items(dataset: object) -> bool:
    abstract = sys.modules["torch.utils.data"].Dataset.__getitem__
    return getattr(type(dataset), "__getitem__", abstract) is not abstract


def is_default_collate(collate_fn: Any) -> bool:
    """And whether it is as torch made it: an entry of the user's must go on being used."""
    module: Any = imported(_COLLATE)
    if collate_fn is None or collate_fn is not getattr(module, "default_collate", None):
        return False
    return _are_stock(*module.default_collate_fn_map.values())


@functools.lru_cache(1)
def _are_stock(*entries: object) -> bool:
    return all(getattr(e, "__module__", "").startswith((_COLLATE, "dlstore.")) for e in entries)


def _extend_default_collate() -> None:
    """Through the table that torch offers for new types."""
    module: Any = imported(_COLLATE)
    if module is None or Unread in (table := module.default_collate_fn_map):
        return
    stock = module.collate_numpy_array_fn

    def collate_arrays(batch: list[Any], collate_fn_map: object = None) -> Any:
        if is_numpys_own(batch[0].dtype):
            return stock(list(map(owned, batch)), collate_fn_map=collate_fn_map)
        return stack_samples(batch, as_tensors=True)

    if table[np.ndarray] is stock:
        table[np.ndarray] = collate_arrays
    table.setdefault(np.generic, collate_arrays)
    table[Unread] = lambda batch, collate_fn_map: collate(batch[0])


def guard_fetcher(frame: FrameType, copies: bool) -> None:
    """C calls it for `ds[i]`, with the frame of torch's fetcher.

    Torch would make a tensor of a read-only view, and writing to that kills the process. The
    copy is made last, because a wrapper may want only a small part of a large record.
    """
    _extend_default_collate()
    fetcher, module = frame.f_locals["self"], sys.modules[_COLLATE]
    collate_fn = _watch(fetcher)
    if collate_fn is module.default_convert:
        fetcher.collate_fn = convert_sample
    elif not copies and collate_fn not in (module.default_collate, collate, convert_sample):
        is_guarded = getattr(collate_fn, "func", None) is _guarded
        fetcher.collate_fn = collate_fn if is_guarded else functools.partial(_guarded, collate_fn)


def _guarded(collate_fn: Callable[[Any], Any], data: Any) -> Any:
    return collate_fn(map_deeply(data, np.ndarray, owned))


def _freeze_in_a_worker() -> None:
    """A worker's first full collection would write to, and so copy, all that it inherited."""
    if any(module_of(frame).startswith(_FORK_WORKERS) for frame in frames(most=10)):
        gc.freeze()


os.register_at_fork(after_in_child=_freeze_in_a_worker)
