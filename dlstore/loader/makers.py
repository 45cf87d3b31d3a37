"""Whether a loader's batches are gathered in C, or made by the dataset's own Python code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dlstore import wrappers
from dlstore.batches.stacking import stack_samples
from dlstore.dataset import ArenaDataset
from dlstore.loader.calling import Calling
from dlstore.loader.gathering import Gathering
from dlstore.loader.queue import Maker
from dlstore.ops.binding import Ops

_USUAL_BATCH_SIZE = 64


def choose_maker(
    dataset: Any,
    can_gather: bool,
    ops: Ops | None,
    batch_size: int | None,
    collate_fn: Callable[[list[Any]], Any] | None,
    as_tensors: bool,
) -> Maker:
    if ops and not can_gather:
        raise _why_no_ops(dataset)
    calling = Calling(dataset, collate_fn, as_tensors)
    if not can_gather or (collate_fn and not ops):
        return calling
    settings = ops, batch_size, collate_fn, as_tensors
    if ops or wrappers.only_selects(dataset):
        return Gathering(wrappers.as_reader(dataset), *settings)
    # Programs rely on ConcatDataset and StackDataset giving what default_collate gives, if it can.
    try:
        reader = wrappers.as_reader(dataset)
    except (ValueError, IndexError):  # their options differ, or a Subset has a stray index
        return calling
    gathering = Gathering(reader, *settings, like_default_collate=True)
    if gathering.builder.equals_default_collate:
        return gathering
    return calling if _stacks(dataset, batch_size, as_tensors) else Gathering(reader, *settings)


def _stacks(dataset: Any, batch_size: int | None, as_tensors: bool) -> bool:
    """Whether default_collate takes the samples, judged by a few from all over the dataset."""
    try:
        for count in (1, _USUAL_BATCH_SIZE if (batch_size or 1) > 1 else 1):
            spread = {len(dataset) * i // count for i in range(count if len(dataset) else 0)}
            samples = [dataset[index] for index in spread]
            if samples:
                stack_samples(samples, as_tensors)
    except (TypeError, KeyError, RuntimeError):
        return False
    return True


def _why_no_ops(dataset: Any) -> Exception:
    for inner in wrappers.innermost(dataset):
        if not isinstance(inner, ArenaDataset):
            return TypeError(
                "ops need an ArenaDataset, or a Subset, ConcatDataset or StackDataset of those, "
                f"not {type(inner).__name__}"
            )
    return ValueError(
        "ops run on the stored fields, so the dataset can have no transform and no __getitem__ "
        "of its own; a Python callable may follow the ops in their list"
    )
