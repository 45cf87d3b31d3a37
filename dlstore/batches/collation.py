"""`collate`, and letting the stock DataLoader use the C gather."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dlstore.batches.builder import BatchBuilder
from dlstore.batches.stacking import stack_samples
from dlstore.values.indices import Indices


class Unread(NamedTuple):
    """Stands for samples that would only be collated, so that they are never made."""

    builder: BatchBuilder
    indices: Indices


class Untransformed(list[Any]):
    """Samples as they are stored, which `collate` joins as `ds.batch` would."""

    __slots__ = ("builder",)
    builder: Callable[[], BatchBuilder]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def callers_use(dataset: object) -> tuple[Any, Any]:
    """If torch called `dataset.__getitems__`: a wrapper that it meant instead, and the collate_fn.

    A wrapper whose `__getattr__` forwards to a store hands out the store's `__getitems__`, with
    which torch would pass over the wrapper's own `__getitem__`. And a collate_fn of the user's may
    need a real list. DataLoader tells a dataset neither, so this looks at the stack.
    """
    first = frame = sys._getframe(1).f_back
    while frame and frame.f_globals.get("__name__", "").startswith("torch.utils.data."):
        names = frame.f_locals
        caller = names.get("self")
        meant = names.get("dataset", getattr(caller, "dataset", None))
        if frame is first and meant is not dataset and _has_items(meant):
            return meant, None
        if frame.f_code.co_name == "fetch":
            return None, getattr(caller, "collate_fn", None)
        frame = frame.f_back if frame.f_code.co_qualname == "Subset.__getitems__" else None
    return None, None


def _has_items(dataset: object) -> bool:
    abstract = sys.modules["torch.utils.data"].Dataset.__getitem__
    return getattr(type(dataset), "__getitem__", abstract) is not abstract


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
    return collate(batch[0])


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for the stock DataLoader.

    Untransformed records become tensors in one C gather, structured as by `ds.batch`. What a
    transform or a subclass returns is collated as `default_collate` does.
    """
    if type(samples) is Unread:
        return samples.builder.read(samples.indices)
    if type(samples) is Untransformed:
        return samples.builder().from_samples(samples)
    return stack_samples(samples, as_tensors=True)
