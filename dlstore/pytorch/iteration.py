"""The iterator that torch's loaders draw from, and how it meets the frameworks around them."""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

from dlstore.sampling.passes import Pass
from dlstore.sampling.ranks import running_trainer
from dlstore.sampling.schedule import Schedule
from dlstore.support.callers import frames, module_of, warn

Item = TypeVar("Item")

_ACCELERATE_SPLITTERS = ("BatchSamplerShard", "DataLoaderDispatcher")


class _Progress:
    """A pass that begins when it is first needed: loaders make iterators that they never use."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.current: Pass | None = None

    def runs(
        self, convert: Callable[[int, Iterator[int]], Iterator[Item]]
    ) -> Iterator[Iterator[Item]]:
        if self.schedule.world_size > 1 and _split_by_accelerate():
            raise RuntimeError(
                f"Accelerate is splitting this sampler among {self.schedule.world_size} ranks a "
                "second time, so most of the data would never be seen. Make the sampler with "
                "group=accelerator, or world_size=1, to leave the split to accelerator.prepare()."
            )
        if self.current is None and (epoch := _epoch_of_transformers()) is not None:
            self.schedule.set_epoch(epoch)
        if self.current is None:
            _warn_if_lightning_lost_the_state()
        self.current = self.current or self.schedule.begin(_size_of_a_look())
        yield from itertools.starmap(convert, self.current.runs())


class Iteration(itertools.chain[Item]):
    """A chain, so that an index costs no Python call. StatefulDataLoader uses its state."""

    _progress: _Progress

    @classmethod
    def over(
        cls, schedule: Schedule, convert: Callable[[int, Iterator[int]], Iterator[Item]]
    ) -> Self:
        """`convert` turns an epoch and some of its indices into the items to yield."""
        progress = _Progress(schedule)
        iteration = cls.from_iterable(progress.runs(convert))
        assert isinstance(iteration, cls)
        iteration._progress = progress
        return iteration

    def state_dict(self) -> dict[str, Any]:
        schedule, current = self._progress.schedule, self._progress.current
        if current is None:
            return schedule.state_at(schedule.upcoming())
        return schedule.state_at(current.place, current.ended)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on with the saved pass itself, even if nothing is left of it."""
        schedule = self._progress.schedule
        schedule.load_state_dict(state)
        # Lightning gives the iterator that it has loaded to the next epoch.
        if state["finished"] and running_trainer() is None:
            schedule.set_epoch(state["epoch"])
        self._progress.current = schedule.begin()


def _split_by_accelerate() -> bool:
    """Accelerate wraps a sampler without telling it, so only the callers can show it."""
    return any(
        module_of(frame) == "accelerate.data_loader"
        and frame.f_code.co_qualname.startswith(_ACCELERATE_SPLITTERS)
        for frame in frames()
    )


def _epoch_of_transformers() -> int | None:
    """Its Trainer names the epoch only to a loader that has `set_epoch`, which torch's lacks."""
    for frame in frames() if "transformers.trainer" in sys.modules else ():
        loop = frame.f_back if frame.f_code.co_name == "get_batch_samples" else None
        if loop and module_of(loop) == "transformers.trainer":
            return loop.f_locals.get("epoch")
    return None


def _warn_if_lightning_lost_the_state() -> None:
    trainer = running_trainer()
    loop = trainer.fit_loop if trainer and trainer.training else None
    if loop and vars(loop).get("_combined_loader_states_to_load") and loop.batch_idx > 0:
        warn(
            "Lightning has not loaded this DataLoader's state, as happens when "
            "estimated_stepping_batches is read before it resumes, so the epoch begins again. "
            "dlstore.Loader resumes exactly even then."
        )


def _size_of_a_look() -> int:
    """The items that the calling DataLoader draws to give one batch."""
    batch_size = ahead = 0
    for frame in frames(most=10):
        if module_of(frame).startswith(("torch.utils.data.", "torchdata.")):
            caller = frame.f_locals.get("self")
            batch_size = batch_size or getattr(caller, "batch_size", 0)
            if workers := getattr(caller, "_num_workers", 0):
                ahead = workers * getattr(caller, "_prefetch_factor", 0)
    return (batch_size or 1) * (1 + ahead)
