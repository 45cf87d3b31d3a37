"""Accelerate builds a new DataLoader from the attributes of one, which would leave the ops behind.

So a Loader that `prepare` asks about says that it is prepared already, and does that work itself.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from dlstore.loader.dealing import Split
from dlstore.loader.indices import Batching, IndexSource
from dlstore.loader.options import Options
from dlstore.loader.queue import BatchQueue
from dlstore.sampling import ranks
from dlstore.support.callers import module_of, warn

_ADAPTER = "Make it with Loader(..., group=accelerator), which leaves the split to prepare()."


def is_preparing(frame: FrameType) -> bool:
    return module_of(frame) == "accelerate.accelerator"


def is_skipping(frame: FrameType) -> bool:
    return is_rebuilding(frame) and frame.f_code.co_qualname.startswith("skip_first_batches")


def is_rebuilding(frame: FrameType) -> bool:
    return module_of(frame) == "accelerate.data_loader"


class Prepared:
    """What `accelerator.prepare` has asked of a loader."""

    def __init__(self, frame: FrameType, options: Options, source: IndexSource, was_measured: bool):
        """`frame` is that of `Accelerator.prepare_data_loader`."""
        accelerator, places = frame.f_locals["self"], frame.f_locals.get("device_placement")
        places = accelerator.device_placement if places is None else places
        is_moved = places and accelerator.device.type != "cpu" and options.as_tensors
        self.device = accelerator.device if is_moved else None
        self.use_stateful_dataloader = accelerator.use_stateful_dataloader
        rank, world_size = (ranks.find_job() or (0, 1))[:2]
        is_seeded = accelerator.use_seedable_sampler and options.has_sampler
        self.split: Split | None = None
        if not source.knows_ranks and (world_size > 1 or is_seeded):
            pads, splits = accelerator.even_batches, accelerator.split_batches
            declared = None if source.batching else _declared_by(options.batch_sampler)
            self.split = Split(rank, world_size, world_size == 1, pads, splits, declared)
            self.split.step_size(source.batching)
        self._own_ranks = source.world_size if source.knows_ranks else 1
        if self._own_ranks > 1 and accelerator.split_batches:
            warn(f"split_batches does not reach a Loader that splits the data itself. {_ADAPTER}")
        if self._own_ranks > 1 and _is_uneven(options, source):
            warn(
                "with uneven='keep' this Loader's ranks get different numbers of samples, so a "
                "loop that gathers or reduces each batch, as Trainer.evaluate and "
                "gather_for_metrics do, hangs or aborts. Leave out uneven, world_size and "
                "shuffle: prepare() then pads the last batch, and gather_for_metrics drops the "
                "padding."
            )
        self._batching = source.batching or _declared_by(options.batch_sampler)
        each = self._batching.batch_size if self._batching else 0
        batches = self.split.batches if self.split else self._own_ranks
        self.total_batch_size, self._source, self._options = each * batches, source, options
        # The script may have sized its schedule by a length that was a rank's share already.
        is_suspect = was_measured and self._own_ranks > 1 and not options.has_sampler
        self._suspect = weakref.ref(accelerator) if is_suspect else None
        self._unwarned: Any = weakref.ref(accelerator)

    @property
    def total_dataset_length(self) -> int:
        return len(self._options.dataset)

    def remainder(self) -> int:
        """The rows of the last step that are not padding, or -1 if all are to be kept."""
        if self._batching is None or self._batching.drop_last or self._options.infinite:
            return -1
        if self._source.batching is None:
            return self.total_dataset_length % self.total_batch_size
        if self._own_ranks == 1:
            return self._source.count() % self.total_batch_size
        padding = self._source.count() * self._own_ranks - self.total_dataset_length
        if not 0 < padding < self._own_ranks or self._options.uneven != "pad":
            return -1
        rest = self.total_dataset_length % self.total_batch_size
        if padding > 1 and rest > self._own_ranks:  # it is at the end of several ranks' batches
            warn(f"gather_for_metrics cannot tell this Loader's padding from its rows. {_ADAPTER}")
        return rest

    @contextlib.contextmanager
    def watching(self, queue: BatchQueue) -> Iterator[None]:
        """Gradient accumulation and `gather_for_metrics` ask the loader whether it has ended."""
        from accelerate.state import GradientState

        self._check_schedulers()
        state, progress = GradientState(), _Progress(self, queue)
        state.dataloader_references += [progress]
        try:
            yield
        finally:
            others = [each for each in state.dataloader_references if each is not progress]
            state.dataloader_references = others

    def warn_unless_saved(self, loader: object) -> None:
        """For a change to a mixture's weights, which skipping batches cannot repeat."""
        accelerator, self._unwarned = self._unwarned and self._unwarned(), None
        saved = vars(accelerator)["_custom_objects"] if accelerator else [loader]
        if not self.use_stateful_dataloader and not any(each is loader for each in saved):
            warn(
                "a resume that skips batches, as the Hugging Face Trainer's does, would not know "
                "of these weights. Save and load this Loader's state_dict(); see docs/trainers.md."
            )

    def _check_schedulers(self) -> None:
        accelerator = self._suspect and self._suspect()
        schedulers = vars(accelerator)["_schedulers"] if accelerator else ()
        if any(each.step_with_optimizer and not each.split_batches for each in schedulers):
            self._suspect = None
            warn(
                "len(loader) was taken before accelerator.prepare(). It counted this rank's "
                "batches, where a DataLoader's counts those of all ranks, so a learning-rate "
                f"schedule made from it ends {self._own_ranks} times too early. {_ADAPTER}"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_suspect": None, "_unwarned": None}


def _is_uneven(options: Options, source: IndexSource) -> bool:
    from dlstore.pytorch.sampler import Sampler, schedule_of

    inner = getattr(options.batch_sampler, "sampler", options.sampler)
    schedule = schedule_of(inner) if isinstance(inner, Sampler) else None
    schedule = getattr(source, "schedule", schedule)
    if schedule is None or schedule.infinite or schedule.plan.uneven != "keep":
        return False
    least, longer = divmod(schedule.plan.count, schedule.world_size)
    if (batching := source.batching) and batching.drop_last:
        return longer > 0 and (least + 1) % batching.batch_size == 0
    return longer > 0


def _declared_by(batch_sampler: Any) -> Batching | None:
    size = getattr(batch_sampler, "batch_size", None)
    return Batching(size, getattr(batch_sampler, "drop_last", False)) if type(size) is int else None


class _Progress:
    def __init__(self, prepared: Prepared, queue: BatchQueue) -> None:
        self._prepared, self._queue = prepared, queue

    @property
    def end_of_dataloader(self) -> bool:
        return self._queue.is_at_end

    @property
    def remainder(self) -> int:
        return self._prepared.remainder()


def for_skipping(loader: Any, begin: Callable[[int], Iterator[Any]], name: str) -> Any:
    """The attributes from which `skip_first_batches` builds a DataLoader that gives our batches.

    `begin` starts a pass after that many batches.
    """
    import torch

    shown = {
        "dataset": _Dataset(loader),
        "sampler": None,
        "prefetch_factor": None,
        "batch_sampler": _Steps(loader, begin),
        "collate_fn": _as_it_is,
        "generator": torch.Generator(),  # so that it draws nothing from the global one
    }
    if name not in shown:
        raise AttributeError(name)  # for which it takes DataLoader's default
    return shown[name]


class _Steps:
    """A batch sampler without end: the DataLoader stops when the pass does."""

    def __init__(self, loader: Any, begin: Callable[[int], Iterator[Any]]) -> None:
        self._loader, self._begin, self.set_epoch = loader, begin, loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Callable[[], Any]]:
        begun: list[Iterator[Any]] = []

        def batch_at(step: int) -> Any:
            if not begun:
                begun.append(self._begin(step))
            return next(begun[0])

        return (functools.partial(batch_at, step) for step in itertools.count())


class _Dataset:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getitems__(self, step: Callable[[], Any]) -> Any:
        return step()

    def __getitem__(self, index: Any) -> Any:
        return self._loader.dataset[index]

    def __len__(self) -> int:
        return len(self._loader.dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_loader"].dataset, name)


def _as_it_is(batch: Any) -> Any:
    return batch
