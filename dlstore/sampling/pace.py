"""How many samples to ask for at a time, and how far ahead. Neither changes the order."""

import mmap
import time

from dlstore.sampling.plan import Order, Place, Plan
from dlstore.support.callers import warn
from dlstore.support.resources import cache_room

PAGE = 4096
MAX_CHUNK = 1 << 14
MAX_CHUNK_BYTES = 32 << 20
MAX_AHEAD = 1 << 19

_FIRST_CHUNK = 32  # chunks double from here, so that the first batch does not wait long
_FIRST_AHEAD = 4096
_LAST_BEFORE_A_SWEEP = 256
# Reading a cgroup's counters also updates them. Linux reclaims by them, and with those of two
# seconds ago it evicts what has just been read ahead.
_CHECK_SECONDS = 0.2
_SOURCE_CHECK_SECONDS = 2.0  # a mixture may have hundreds, and its own checks serve them all


class Pace:
    """For local files, which are read into the page cache."""

    #: The bytes that the cache of remote pages may take in before a chunk is used.
    keep = 0
    #: For one source of a mixture, that of all together.
    whole: "Pace | None" = None
    #: Whether the next epoch is read before it has begun.
    crosses_epochs = True

    def __init__(self, plan: Plan, size: float, reads: bool) -> None:
        self.reads = reads
        #: Whether the first chunk has been taken.
        self.has_begun = False
        self._plan, self._size = plan, size
        self._ahead = 0
        self._chunk = _FIRST_CHUNK // 2
        self._largest = MAX_CHUNK
        self._all_fits = False
        self._checked = float("-inf")

    def ahead(self, taken: int) -> int:
        """The samples to have asked for beyond the `taken` ones. It grows with use, since ordering
        many small records would hold the first batch up."""
        return min(self._ahead, _FIRST_AHEAD + 4 * taken)

    def next_chunk(self) -> int:
        seconds = _SOURCE_CHECK_SECONDS if self.whole else _CHECK_SECONDS
        if self.reads and time.monotonic() - self._checked > seconds:
            self._fit()
            self._checked = time.monotonic()
        # Only a large chunk lies densely enough in a small store to have it read in one sweep.
        is_time_to_sweep = self._chunk >= _LAST_BEFORE_A_SWEEP and self._all_fits
        self._chunk = self._largest if is_time_to_sweep else min(self._chunk * 2, self._largest)
        return self._chunk

    def reads_blocks(self, order: Order, positions: range) -> bool:
        """For each chunk in turn: whether to read the blocks that it brings into the mix."""
        return bool(order.block)

    def note_wait(self, nanoseconds: int) -> None:
        pass

    def warn_if_slow(self, mixed: float) -> None:
        """`mixed` is the bytes in a block shuffle's mix, if it does not hold all."""
        if (room := cache_room()) < mixed:
            warn(
                f"shuffle='block' keeps {mixed / 2**20:.0f} MiB cached for each rank, but there is "
                f"memory for only {room / 2**20:.0f} MiB, so records will be read twice and "
                f"slowly. Pass a smaller window, such as '{max(room / 4 / 2**20, 1):.0f}MiB'."
            )

    def _fit(self) -> None:
        plan = self._plan
        # A record that is read alone brings whole pages with it.
        size = max(self._size, 1) + (mmap.PAGESIZE if plan.shuffle is True else 0)
        # Linux protects only half of a small cache, and readers lag behind the sampler.
        room = cache_room() / 4
        budget: float = plan.window
        largest: float = min(MAX_CHUNK, MAX_CHUNK_BYTES / size)
        if plan.shuffle == "block":
            # The blocks in the mix stay cached, and half of their records are still to come.
            # Keep one block in flight even when memory is short.
            block = plan.blocks(plan.world_size)[0]
            budget, room = budget / 2, max(room - plan.window, 2.5 * block * size)
            largest = min(largest, block)
        samples = min(min(budget, room) / size, MAX_AHEAD)
        self._all_fits = plan.shuffle is True and plan.count * self._size <= min(budget, room)
        self._largest = max(int(min(largest, samples / 4)), 1)
        self._ahead = min(max(int(samples) - self._largest, 1), plan.length(Place(0)))
