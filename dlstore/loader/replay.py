"""Epochs and resuming for what can only be iterated: a user's sampler, or an IterableDataset."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from dlstore.sampling.looks import MOST_LOOKS, Passes, Watched, warn_of_restarts
from dlstore.sampling.state import number
from dlstore.support.arguments import whole_number


class Start(NamedTuple):
    epoch: int
    #: What a pass leaves out: samples, or batches where they are not cut from samples.
    handed_over: int = 0
    #: What makes the owner repeat itself, if anything has to.
    state: Any = None


class Progress(Watched):
    """How far a pass has come."""

    used: int = 0
    exhausted: bool = False

    def __init__(self, start: Start, look: int) -> None:
        super().__init__(look)
        self.start = start

    def finish(self) -> None:
        self.exhausted = True


class Replayed:
    """A pass resumes by going through its epoch again, and leaving out what was handed over."""

    #: The key of the owner's state.
    _owner_key: str
    is_shuffled = False

    def __init__(self, owner: Any, seed: int) -> None:
        """`owner` may have `epoch` and `set_epoch`."""
        self.owner, self.seed = owner, seed
        self._start, self._passes = Start(0), Passes[Progress]()
        self._is_named = self._was_named = False
        self._looks, self._before = 0, self._start

    def _owner_state(self) -> Any:
        return None

    def _restore_owner(self, state: Any, handed_over: int) -> None:
        """For a loaded state. The state of a pass that is repeated goes in its `Start`."""

    def _can_repeat(self) -> bool:
        return True

    def _upcoming(self, is_shared: bool = False) -> Start:
        told, latest = getattr(self.owner, "epoch", None), self._passes.latest
        start = self._start
        if latest is not None:
            is_kept = self._is_named and self._looks < MOST_LOOKS
            is_repeated = latest.is_look and (is_shared or is_kept)
            start = latest.start if is_repeated else Start(latest.start.epoch + 1)
        return Start(told) if isinstance(told, int) and told != start.epoch else start

    def _begin(self, start: Start, look: int) -> Progress:
        if latest := self._passes.latest:
            self._looks = self._looks + 1 if latest.is_look and latest.start == start else 0
            self._is_named &= self._looks > 0
        if self._looks == MOST_LOOKS + 1:
            warn_of_restarts(start.epoch, self._looks + 1)
        self._passes.add(progress := Progress(start, look))
        return progress

    def unnamed_pass(self) -> Hashable | None:
        return None if self._was_named else (id(type(self.owner)), self._upcoming().epoch)

    def _move_to(self, start: Start) -> None:
        self._start, self._is_named, self._was_named = start, True, True
        self._passes, self._looks = Passes(), 0

    def _skip(self, count: int) -> None:
        start = self._upcoming()
        self._move_to(start._replace(handed_over=start.handed_over + count))

    def set_epoch(self, epoch: int) -> None:
        epoch, latest = whole_number("epoch", epoch), self._passes.latest
        if hasattr(self.owner, "set_epoch"):
            self.owner.set_epoch(epoch)
        start = self._start if latest is None else latest.start if latest.is_look else None
        keeps_resume = start is not None and start.epoch == epoch and start.handed_over
        self._move_to(start if start and keeps_resume else Start(epoch))

    def _saved_start(self) -> Start:
        if (current := self._passes.counted) is None:
            return self._start._replace(state=self._start.state or self._owner_state())
        if current.was_a_peek and (current.start.handed_over or self._can_repeat()):
            return self._before
        if not current.exhausted:
            return current.start._replace(handed_over=current.start.handed_over + current.used)
        told = getattr(self.owner, "epoch", None)
        epoch = told if isinstance(told, int) else current.start.epoch + 1
        return Start(epoch, 0, self._owner_state())

    def state_dict(self) -> dict[str, Any]:
        self._passes.warn_if_unclear()
        start = self._saved_start()
        return {
            "seed": self.seed,
            "epoch": start.epoch,
            "handed_over": start.handed_over,
            self._owner_key: start.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.keys() != self.state_dict().keys():
            raise ValueError(f"this is not the state of a Loader with this {self._owner_key}")
        seed = whole_number("seed", state["seed"], None)
        handed_over = number("handed_over", state["handed_over"])
        self.set_epoch(number("epoch", state["epoch"]))
        self.seed = seed
        self._restore_owner(state[self._owner_key], handed_over)
        self._move_to(Start(self._start.epoch, handed_over, state[self._owner_key]))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_start": self._upcoming(), "_passes": Passes()}
