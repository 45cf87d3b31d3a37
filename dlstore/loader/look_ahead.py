"""How many batches may be made ahead, from the sizes of those so far."""

from __future__ import annotations

import sys
from typing import Any

from dlstore.support import resources
from dlstore.support.lazy import cached_property
from dlstore.values.nested import PLAIN, attributes_of, items_of
from dlstore.wrappers import remote_views

_USUAL_BOUND = 512 << 20
_HARMLESS = 64 << 20  # not worth asking how much memory there is
_ITEMS_MEASURED = 16
_DEEPEST = 6


class LookAhead:
    def __init__(self, memory: Any, size: int, cached: int = sys.maxsize) -> None:
        """`cached` is for how many batches a cache of remote pages can hold the records."""
        self._cached = cached
        self.is_given, self.bound = memory is not None, memory or _USUAL_BOUND
        #: The bytes of a batch; 0 until one has been seen.
        self.size = size
        self.set_depth(0)

    def set_depth(self, groups: int, needed: int = 1) -> None:
        """The most that are of use, and the batches without which a worker would stand idle."""
        self.groups, self._needed = groups, needed

    def note(self, size: int) -> None:
        """It follows a rise at once, and a fall slowly."""
        self.size = max(size, self.size * 15 // 16, 1)

    @property
    def batches(self) -> int:
        return min(self._within_memory(), max(self._cached, self._needed))

    def _within_memory(self) -> int:
        if self.is_given:
            return self.bound // self.size if self.size else 0
        if not self.size:
            return self._needed
        most = max(self.bound // self.size, self._needed)
        if min(most, self.groups) * self.size <= _HARMLESS:
            return most
        return max(int(min(most, self._room / self.size)), 1)

    @cached_property
    def _room(self) -> float:
        return resources.cache_room() / 4


def batches_cached(dataset: Any, batch_size: int | None) -> int:
    """The read-ahead and a block shuffle's mix need most of the room."""
    views = remote_views(dataset)
    if not views:
        return sys.maxsize
    room = min(session.room for view in views for session in view.sessions) / 8
    size = max(view.mean_record_size for view in views) * (batch_size or 1)
    return int(room / resources.local_ranks() / max(size, 1))


def size_of(value: Any, depth: int = _DEEPEST) -> int:
    """About how many bytes a batch holds. A long list is judged by some of its items."""
    if type(value) in PLAIN or not depth:
        return sys.getsizeof(value)
    if hasattr(type(value), "nbytes") and not getattr(value, "is_sparse", False):
        return int(value.nbytes)
    if hasattr(type(value), "getbands"):  # Pillow keeps four bytes for a pixel of several bands
        return int(value.width * value.height * (4 if len(value.getbands()) > 1 else 1))
    items = (
        value if type(value) is list else list((items_of(value) or attributes_of(value)).values())
    )
    some = items if isinstance(value, dict) else items[:: len(items) // _ITEMS_MEASURED + 1]
    return 64 + sum(size_of(item, depth - 1) for item in some) * len(items) // max(len(some), 1)
