"""Which pass a checkpoint describes, when a second one is begun to look at a batch."""

from typing import Generic, Protocol, TypeVar


class Watched(Protocol):
    @property
    def used(self) -> int:
        """How much it has handed over."""

    @property
    def is_open(self) -> bool:
        """Whether its caller may still ask it for more."""

    @property
    def is_look(self) -> bool:
        """Whether it has given no more than `next(iter(loader))` takes."""

    @property
    def is_complete(self) -> bool:
        """Whether its caller has been told that it is over."""


Pass = TypeVar("Pass", bound=Watched)

#: How often a look may leave a resumed or named start for the next pass. There is a limit because
#: some programs take every batch with `next(iter(loader))`.
MOST_LOOKS = 2


class Passes(Generic[Pass]):
    """The latest pass, and the one inside which it began.

    Either may be the look: an iterator that was made before the loop may still be alive.
    """

    def __init__(self) -> None:
        self._outer: Pass | None = None
        self._inner: Pass | None = None
        self._mark = (0, False)

    def add(self, new: Pass) -> None:
        current = self.counted
        self._outer, self._inner = current if current and current.is_open else None, new
        self._mark = self._progress()

    @property
    def latest(self) -> Pass | None:
        """Leaves out a pass after which the outer one went on."""
        return self._inner if self._progress() == self._mark else self._outer

    @property
    def newest(self) -> Pass | None:
        return self._inner

    @property
    def counted(self) -> Pass | None:
        outer, inner = self._outer, self.latest
        if outer is None or inner is None or not outer.is_open:
            return inner
        if inner.is_open:
            return outer if inner.is_look and inner.used < outer.used else inner
        return outer if inner.used <= outer.used else inner

    def _progress(self) -> tuple[int, bool]:
        return (self._outer.used, self._outer.is_complete) if self._outer else (0, False)
