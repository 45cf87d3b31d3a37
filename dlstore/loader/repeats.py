"""A warning for a new loader in each epoch, which starts at epoch 0 each time."""

from collections.abc import Hashable

from dlstore.support.callers import warn

_MOST_REMEMBERED = 256

# The first epochs of loaders that have had no second.
_first_epochs: dict[Hashable, None] = {}


class Repeats:
    def __init__(self) -> None:
        self._key: Hashable = None
        self._is_first, self._is_shuffled = True, False

    def begin(self, key: Hashable | None, shuffle: object) -> None:
        """`key` is what decides the pass; None if the user has chosen its epoch."""
        _first_epochs.pop(self._key, None)
        self._key, self._is_shuffled = key if self._is_first else None, bool(shuffle)
        if self._key in _first_epochs:
            warn(
                "this Loader repeats the order and the random draws of an earlier one, since each "
                "starts at epoch 0. Make one Loader for all epochs, or call set_epoch(epoch) on "
                "each new one."
            )

    def end(self, is_look: bool, draws: bool) -> None:
        """`draws` says whether seeded code drew random numbers."""
        self._is_first = self._is_first and is_look
        if self._key is not None and not is_look and (self._is_shuffled or draws):
            if len(_first_epochs) >= _MOST_REMEMBERED:
                del _first_epochs[next(iter(_first_epochs))]
            _first_epochs[self._key] = None
