"""The iterator that torch's loaders draw from, and how it meets the frameworks around them."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

from dlstore.sampling.passes import Pass
from dlstore.sampling.schedule import Schedule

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
                "second time, so most of the data would never be seen. Leave the DataLoader out "
                "of accelerator.prepare(), or give the sampler world_size=1."
            )
        self.current = self.current or self.schedule.begin()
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
        if state["finished"]:
            schedule.set_epoch(state["epoch"])
        self._progress.current = schedule.begin()


def _split_by_accelerate() -> bool:
    """Accelerate wraps a sampler without telling it, so only the callers can show it."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == "accelerate.data_loader" and (
            frame.f_code.co_qualname.startswith(_ACCELERATE_SPLITTERS)
        ):
            return True
        frame = frame.f_back
    return False
