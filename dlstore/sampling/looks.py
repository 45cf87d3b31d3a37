"""Which pass a checkpoint describes, when a second one is begun to look at a batch."""

import abc
from typing import Generic, TypeVar

from dlstore.support.callers import is_in_a_call_of_next, warn


class Watched(abc.ABC):
    """A pass that may turn out to be a look. `look` is what `next(iter(loader))` takes."""

    def __init__(self, look: int) -> None:
        self._look = look
        #: Whether its caller may still ask it for more, and has been told that it is over.
        self.is_open, self.is_complete = True, False
        #: Whether it is known to have been `next(iter(loader))`, which no checkpoint counts.
        self.was_a_peek = False

    @property
    @abc.abstractmethod
    def used(self) -> int:
        """How much it has handed over."""

    @property
    @abc.abstractmethod
    def exhausted(self) -> bool: ...

    @property
    def is_look(self) -> bool:
        is_over = self.is_complete or (self.is_open and self.exhausted)
        return self.used <= self._look and not is_over

    def close(self, is_complete: bool = False) -> None:
        was_open, self.is_open = self.is_open, False
        self.is_complete |= is_complete
        self.was_a_peek |= was_open and self.is_look and is_in_a_call_of_next()


AnyPass = TypeVar("AnyPass", bound=Watched)

#: How often a look may leave a resumed or named start for the next pass. There is a limit because
#: some programs take every batch with `next(iter(loader))`.
MOST_LOOKS = 2


class Passes(Generic[AnyPass]):
    """The latest pass, and the one inside which it began.

    Either may be the look: an iterator that was made before the loop may still be alive.
    """

    def __init__(self) -> None:
        self._outer: AnyPass | None = None
        self._inner: AnyPass | None = None
        self._mark = (0, False)
        self._is_first_inside = self._is_by_next = False

    def add(self, new: AnyPass) -> None:
        current = self.counted
        is_idle = current is self._outer and self._progress() == self._mark
        self._outer, self._inner = current if current and current.is_open else None, new
        self._mark, self._is_first_inside = self._progress(), not is_idle
        self._is_by_next = self._outer is not None and is_in_a_call_of_next()

    @property
    def latest(self) -> AnyPass | None:
        """Leaves out a pass after which the outer one went on."""
        return self._inner if self._progress() == self._mark else self._outer

    @property
    def newest(self) -> AnyPass | None:
        return self._inner

    @property
    def counted(self) -> AnyPass | None:
        outer, inner = self._outer, self.latest
        if outer is None or inner is None or inner is outer or not outer.is_open:
            return inner
        if inner.is_open:
            is_behind = inner.used < outer.used or (inner.used == outer.used and self._is_by_next)
            return outer if inner.is_look and is_behind else inner
        if inner.is_complete:
            return inner
        # A short loop inside the epoch, unless passes go by while the outer one stands still.
        is_inside = self._is_first_inside and not outer.is_look
        return outer if is_inside or inner.used <= outer.used else inner

    def warn_if_unclear(self) -> None:
        outer, inner = self._outer, self.latest
        if outer and inner and inner.is_complete and outer.is_open and not outer.is_look:
            warn(
                "this state is that of a whole pass which ran while an earlier one is still open. "
                "If the earlier one is the training loop, give the other a Loader of its own."
            )

    def _progress(self) -> tuple[int, bool]:
        return (self._outer.used, self._outer.is_complete) if self._outer else (0, False)


def warn_of_restarts(epoch: int, times: int) -> None:
    warn(
        f"epoch {epoch} has been started {times} times and never finished, so each pass gives the "
        "same samples. On several ranks, call set_epoch before a pass that stops early, or use "
        "infinite=True."
    )
