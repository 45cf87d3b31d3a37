"""Whether a loader's batches are gathered in C, or made by the dataset's own Python code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dlstore import wrappers
from dlstore.batches.collators import watched
from dlstore.batches.stacking import convert_sample, stack_samples
from dlstore.dataset import ArenaDataset, check_targets
from dlstore.loader.calling import Calling
from dlstore.loader.gathering import Gathering
from dlstore.loader.indices import Batching
from dlstore.loader.making import Maker
from dlstore.loader.options import Options
from dlstore.loader.streamed import Streaming
from dlstore.ops.mixed_batches import switches
from dlstore.values.nested import map_items

_USUAL_BATCH_SIZE = 64


def choose_maker(options: Options) -> Maker:
    dataset, ops, as_tensors = options.dataset, options.ops, options.as_tensors
    is_users, collate = options.collate_fn is not None, watched(options.collate_fn)
    if not options.is_batched:
        convert = collate or functools.partial(convert_sample, as_tensors=as_tensors)
        collate = functools.partial(_only_sample, convert)
    stack = collate or functools.partial(stack_samples, as_tensors=as_tensors)
    if options.is_stream:
        batching = Batching(options.batch_size or 1, options.drop_last)
        return Streaming(dataset, batching, stack)
    for inner in wrappers.innermost(dataset):
        if isinstance(inner, ArenaDataset):
            check_targets(inner)
    can_gather = all(map(wrappers.is_gatherable, wrappers.innermost(dataset)))
    if ops and not can_gather:
        raise _why_no_ops(dataset)
    calling = Calling(dataset, stack, is_users, options.is_batched)
    if not can_gather or (collate and not ops):
        return calling
    settings = ops, options.batch_size, collate, is_users, as_tensors, options.is_batched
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
    stacks = _stacks(dataset, options.batch_size, as_tensors)
    return calling if stacks else Gathering(reader, *settings)


def inputs_of(options: Options, to_keep: bool = False) -> list[object]:
    """It differs from one that was kept if `choose_maker` might now choose otherwise."""
    inner = wrappers.innermost(options.dataset)
    kinds = [wrappers.is_gatherable(each) for each in inner]
    ops = options.ops
    return [kinds, wrappers.contents(options.dataset, to_keep), _copied(ops), switches(ops)]


def _copied(ops: Any) -> Any:
    """So that a change to one of its lists shows."""
    return map_items(ops, _copied) if type(ops) in (dict, list, tuple) else ops


def _only_sample(convert: Callable[[Any], Any], samples: list[Any]) -> Any:
    return convert(samples[0])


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
    if any(inner.target_transform is not None for inner in wrappers.innermost(dataset)):
        return ValueError(
            "ops run on the stored fields, so the dataset can have no transform or "
            "target_transform; pass each under its field, as in ops={'image': "
            "ops.compile(transform), 'label': [target_transform]}, or renumber the labels once "
            "with build(classes=...)"
        )
    return ValueError(
        "ops run on the stored fields, so the dataset can have no transform and no __getitem__ "
        "of its own; pass it as ops={field: ops.compile(transform)}"
    )
