"""The pace for remote stores, whose cache drops its oldest pages first."""

import os
from collections.abc import Sequence

from dlstore import _core
from dlstore.remote.session import Session
from dlstore.sampling.pace import MAX_AHEAD, MAX_CHUNK, MAX_CHUNK_BYTES, PAGE, Pace
from dlstore.sampling.plan import Order, Place, Plan
from dlstore.support.callers import warn
from dlstore.support.resources import local_ranks
from dlstore.support.text import format_size

#: Records that are smaller cost more in requests than in bytes. The core sweeps such gaps too.
TINY = 32 << 10

_FIRST_AHEAD = 32 << 20  # it grows with use, so that a look at one batch fetches little
_FARTHEST = 512 << 20  # enough to ride out a straggler
_CHUNKS_AHEAD = 16
_WORTH_A_REQUEST = 256 << 10
_MOST_BEFORE_BLOCKS = 256 << 20
_FEW_REQUESTS = 256
_USUAL_RANKS = 8


class RemotePace(Pace):
    crosses_epochs = False  # those bytes are paid for, and the job may end here

    def __init__(
        self, plan: Plan, size: float, reads: bool, sessions: Sequence[Session], stored: int
    ) -> None:
        """`stored` is the size of the stores, of which the dataset may be a selection."""
        super().__init__(plan, max(size, 1), reads)
        self._sessions, self._stored = sessions, stored
        self._holds_mix = True
        self._is_in_blocks, self._taken_singly = False, 0

    def ahead(self, taken: int) -> int:
        """The first batch has the link to itself."""
        return min(self._ahead, int(_FIRST_AHEAD / self._size) + 2 * taken) if taken else 0

    def reads_blocks(self, order: Order, positions: range) -> bool:
        """The first batches need a little of many blocks, and after a resume of all in the mix. So
        their records are fetched one by one, where that is quicker."""
        if not (order.block and self._holds_mix):
            return False
        if not self._is_in_blocks:
            self._taken_singly += len(positions)
            begin, end = _core.order_window(order, positions[-1])
            most = _MOST_BEFORE_BLOCKS // (8 if self.has_begun else 1)
            cost = self._taken_singly * max(_WORTH_A_REQUEST, self._size)
            self._is_in_blocks = cost >= min((end - begin) * self._size, most)
        return self._is_in_blocks

    def note_wait(self, nanoseconds: int) -> None:
        self._sessions[0].core.add_wait(nanoseconds)

    def warn_if_slow(self, mixed: float) -> None:
        self._fit()
        plan, samples = self._plan, self._plan.length(Place(0))
        is_swept = self._all_fits and self._stored <= min(samples, MAX_CHUNK) * TINY
        if not self._holds_mix:
            room = self._room() / self._ranks()
            warn(
                f"shuffle='block' mixes {format_size(self._mixed())} for each rank, but the cache "
                f"has room for only {format_size(int(room))}, so each record costs a request. Pass "
                f"a larger cache_size, or a window such as '{max(room / 2 / 2**20, 1):.0f}MiB'."
            )
        elif (
            plan.shuffle is True and self._size < TINY and samples > _FEW_REQUESTS and not is_swept
        ):
            warn(
                f"shuffle=True costs a request for each of these records of "
                f"{format_size(int(self._size))}, which is slow and, in most buckets, paid for. "
                "Use shuffle='block'."
            )

    def _room(self) -> int:
        return min(session.room for session in self._sessions)

    def _ranks(self) -> int:
        """That share the cache. Ranks that no launcher speaks of may all be on this machine."""
        is_launched = (told := local_ranks()) > 1 or "WORLD_SIZE" in os.environ
        return told if is_launched else min(self._plan.world_size, _USUAL_RANKS)

    def _mixed(self) -> int:
        plan = self._plan
        if plan.shuffle != "block" or not plan.count:
            return 0
        block, depth = plan.blocks(plan.world_size)
        return int(min(block * depth, plan.length(Place(0))) * self._size)

    def _fit(self) -> None:
        plan, whole, ranks, mixed = self._plan, self._room(), self._ranks(), self._mixed()
        fits = min(self._stored, plan.count * (self._size + PAGE)) <= whole
        room = float("inf") if fits else whole / ranks
        self._holds_mix = room >= 1.25 * mixed
        mixed = mixed if self._holds_mix else 0
        size = self._size + (PAGE if plan.shuffle and not mixed else 0)
        budget = min(_FARTHEST, (room - mixed) / 2)
        # Ranks drift apart, and the others' pages would push out the mix of one that lags.
        ahead = min(budget, (room - mixed) / 4) if mixed and ranks > 1 else budget
        samples = min(ahead / size, MAX_AHEAD)
        self._all_fits = plan.shuffle is True and self._stored <= min(whole, _FARTHEST)
        largest = min(
            MAX_CHUNK, MAX_CHUNK_BYTES / size, samples / (1 if self._all_fits else _CHUNKS_AHEAD)
        )
        self._largest = max(
            int(min(largest, plan.blocks(plan.world_size)[0]) if mixed else largest), 1
        )
        self._ahead = min(max(int(samples) - self._largest, 1), plan.length(Place(0)))
        self.keep = 0 if fits else int(min((mixed + budget) * ranks, 0.9 * whole))
