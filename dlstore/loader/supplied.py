"""A loader's indices from any sampler that the user brings."""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from dlstore.loader import seeding
from dlstore.loader.indices import SPARES, Batching, Group, IndexPass, cut
from dlstore.loader.replay import Progress, Replayed
from dlstore.sampling import ranks
from dlstore.support.callers import warn
from dlstore.views.base import hash_of

_SPARES_FROM = 1024  # the first indices of an epoch
_RANK_COUNTS = ("num_replicas", "world_size", "num_processes")


class Supplied(Replayed):
    """A sampler with the BatchSampler that is its `cutter`, or else a batch sampler."""

    _owner_key = "sampler"

    def __init__(self, sampler: Any, cutter: Any, seed: int, digest: bytes) -> None:
        if not isinstance(sampler, Iterable | Sized):
            raise TypeError(f"a sampler must be iterable, and {type(sampler).__name__} is not")
        self.sampler: Any = sampler
        self._cutter, self._digest = cutter, digest
        inner = getattr(sampler, "sampler", None)
        has_inner = inner is not None and not hasattr(sampler, "set_epoch")
        super().__init__(inner if has_inner else sampler, seed)
        found = [getattr(each, name, None) for each in (sampler, inner) for name in _RANK_COUNTS]
        counts = [count for count in found if isinstance(count, int)]
        self.knows_ranks, self.world_size = bool(counts), max(counts, default=1)
        #: The loader's `generator`, if DataLoader would draw from it before the next pass.
        self.draws_from: Any = None
        self._agreement = ranks.Agreement()
        self.gives_spares = self._has_warned = False

    @property
    def batching(self) -> Batching | None:
        return None if self._cutter is None else Batching.of(self._cutter)

    def count(self) -> int:
        return len(self.sampler)

    def begin(self, sharers: int = 0) -> IndexPass:
        start = self._upcoming(is_shared=sharers > 0)
        if start.state is not None and self._passes.latest:
            self._set_state(start.state)
        start = start._replace(state=self._owner_state())
        if start.handed_over and start.state is None and not sharers:
            self._warn_unless_it_repeats()
        if self.draws_from is not None:
            seeding.draw_seed(self.draws_from)
        size = self.batching.batch_size if self.batching else 1
        progress = self._begin(start, size * (sharers or 1))
        # Ranks that share an order need the same one, whatever their global generators hold.
        with seeding.seeded(self.seed, start.epoch, only_if=sharers > 0):
            keeps = max(size * sharers, _SPARES_FROM * self.gives_spares)
            begun = _SuppliedPass(self, progress, sharers > 0, keeps)
        if sharers:
            self._agreement.check(hash_of(self._digest, start.epoch, begun.first(SPARES)))
        return begun

    def skip(self, batches: int) -> None:
        self._skip(batches * (self.batching.batch_size if self.batching else 1))

    def _generator(self) -> Any:
        generator = getattr(self.owner, "generator", None)
        return generator if hasattr(generator, "get_state") else None

    def _has_state(self) -> bool:
        return hasattr(self.sampler, "state_dict") and hasattr(self.sampler, "load_state_dict")

    def _owner_state(self) -> Any:
        if self._has_state():
            return copy.deepcopy(self.sampler.state_dict())
        generator = self._generator()
        return None if generator is None else generator.get_state().numpy().tobytes().hex()

    def _set_state(self, state: Any) -> None:
        if self._has_state():
            self.sampler.load_state_dict(state)
        elif (generator := self._generator()) is not None:
            import torch

            generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))

    def _restore_owner(self, state: Any, handed_over: int) -> None:
        if state is not None:
            self._set_state(state)
        elif handed_over and (self._generator() is not None or ranks.find_job() is None):
            self._warn_unless_it_repeats()

    def _warn_unless_it_repeats(self) -> None:
        owner, name = self.owner, type(self.owner).__name__
        is_fixed = isinstance(owner, Sequence | np.ndarray) or name == "SequentialSampler"
        if not (is_fixed or hasattr(owner, "set_epoch") or self._has_warned):
            self._has_warned = True
            warn(
                f"{name} has neither set_epoch, state_dict nor a generator, so if it is random, "
                "the resumed epoch has another order; dlstore.Sampler resumes exactly"
            )


class _SuppliedPass:
    def __init__(self, source: Supplied, progress: Progress, is_shared: bool, keeps: int) -> None:
        """It `keeps` that many of the epoch's first indices."""
        self._progress, self._batching = progress, source.batching
        self.finish, self.close = progress.finish, progress.close
        job, owner = ranks.find_job() or (0, 1), source.owner
        self._rank = 0 if is_shared else getattr(owner, "rank", job[0])
        self._ranks = 1 if is_shared else getattr(owner, "num_replicas", job[1])
        drawn = iter(source.sampler) if source.batching else map(list, source.sampler)
        head = list(itertools.islice(drawn, keeps if source.batching else min(keeps, SPARES)))
        self._head = head if source.batching else [index for batch in head for index in batch]
        items = itertools.chain(head, drawn)
        skipped = itertools.islice(items, progress.start.handed_over)
        if source.batching is None:
            self._taken = sum(map(len, skipped))
            self._batches: Iterator[list[Any]] = items
        else:
            self._taken = sum(1 for _ in skipped)
            self._batches = cut(items, source.batching.batch_size, source.batching.drop_last)
        self._next: list[Any] | Exception | None = None
        self._draw()

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def ready(self, batches: int) -> bool:
        return True

    def take(self, batches: int) -> Group:
        if isinstance(error := self._next, Exception):
            self._next = None
            raise error
        indices: list[Any] = []
        sizes: list[int] = []
        while isinstance(self._next, list) and len(sizes) < batches:
            indices += self._next
            sizes.append(len(self._next))
            self._draw()
        positions = np.arange(self._taken, self._taken + len(indices)) * self._ranks + self._rank
        self._taken += len(indices)
        epochs = np.full(len(indices), self._progress.start.epoch, np.int64)
        return Group(indices, epochs, positions, sizes)

    def spares(self, group: Group) -> list[Any]:
        """Only the sampler's own: it may be keeping validation data out."""
        known = self.first(_SPARES_FROM)
        chosen = random.Random(int(group.positions[:1].sum())).sample(
            known, min(len(known), SPARES)
        )
        # A batch sampler may have put these together for their length or shape.
        return chosen if self._batching else [*group.listed(), *chosen]

    def first(self, count: int) -> list[Any]:
        return self._head[:count]

    def hand_over(self, size: int) -> None:
        self._progress.used += size if self._batching else 1

    def _draw(self) -> None:
        try:
            self._next = next(self._batches, None)
        except Exception as error:  # it is raised in its turn
            self._next = error
