"""Warnings for passes that are meant to be random, and are the same as another."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from dlstore.support.callers import warn

_MOST_REMEMBERED = 256


class OpenPass(NamedTuple):
    #: What decides the pass, and the type of its dataset.
    key: Hashable
    kind: type
    is_unseeded_shuffle: bool
    #: How many batches it has given, and whether it has turned out to be random.
    batches: Callable[[], int]
    was_random: Callable[[], bool]


# Each loader's last random pass, and the passes that are under way.
_finished: dict[Hashable, None] = {}
_under_way: list[tuple["Repeats", OpenPass]] = []


class Repeats:
    """For one loader."""

    def __init__(self) -> None:
        self._last: Hashable = None

    @contextlib.contextmanager
    def watching(self, new: OpenPass) -> Iterator[None]:
        name = new.key, new.kind
        if name in _finished and self._last in (None, name):
            cause = "it has the same epoch" if self._last else "each starts at epoch 0"
            warn(
                "this Loader repeats the order and the random draws of an earlier pass, since "
                f"{cause}. Call set_epoch(epoch) before each pass, on the Loader or its sampler."
            )
        elif new.is_unseeded_shuffle and any(
            owner is not self and other.key == new.key and other.batches() == 1
            for owner, other in list(_under_way)
        ):
            warn(
                "this Loader has the same shuffled order as another that has just begun, so their "
                "records always meet in the same pairs. Give each a seed of its own."
            )
        _under_way.append(entry := (self, new))
        try:
            yield
        finally:
            _under_way.remove(entry)
            if new.was_random():
                self._remember(name)

    def _remember(self, name: Hashable) -> None:
        _finished.pop(self._last, None)
        if len(_finished) >= _MOST_REMEMBERED:
            del _finished[next(iter(_finished))]
        self._last, _finished[name] = name, None
