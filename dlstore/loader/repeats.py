"""Warnings for passes that are meant to be random, and are the same as another."""

from collections import Counter
from collections.abc import Hashable

from dlstore.support.callers import warn

_MOST_REMEMBERED = 256

# Each loader's last random pass, and the shuffled ones that are under way.
_finished: dict[Hashable, None] = {}
_under_way: Counter[Hashable] = Counter()


class Repeats:
    """For one loader."""

    def __init__(self) -> None:
        self._last: Hashable = None
        self._open = 0

    def begin(self, key: Hashable, kind: type, is_unseeded_shuffle: bool) -> None:
        """`key` is what decides the pass, over a dataset of that `kind`."""
        is_repeat = (key, kind) in _finished and self._last in (None, (key, kind))
        if is_repeat:
            cause = "it has the same epoch" if self._last else "each starts at epoch 0"
            warn(
                f"this Loader repeats the order and the random draws of an earlier pass, since "
                f"{cause}. Call set_epoch(epoch) before each pass, on the Loader or its sampler."
            )
        elif is_unseeded_shuffle and _under_way[key] and not self._open:
            warn(
                "this Loader has the same shuffled order as another that is under way, so their "
                "records always meet in the same pairs. Give each a seed of its own."
            )
        _under_way[key] += 1
        self._open += 1

    def end(self, key: Hashable, kind: type, was_random: bool) -> None:
        """A mere look does not count as random."""
        self._open -= 1
        _under_way[key] -= 1
        if not _under_way[key]:
            del _under_way[key]
        if was_random:
            _finished.pop(self._last, None)
            if len(_finished) >= _MOST_REMEMBERED:
                del _finished[next(iter(_finished))]
            self._last = key, kind
            _finished[self._last] = None
