"""A loader's indices from any sampler that the user brings."""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Hashable, Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from dlstore.loader import seeding
from dlstore.loader.indices import SPARES, Batching, Group, IndexPass, cut
from dlstore.loader.options import Options
from dlstore.loader.replay import Progress, Replayed
from dlstore.sampling import ranks
from dlstore.sampling.plan import as_seed
from dlstore.support.callers import warn
from dlstore.views.base import hash_of

_MOST_KEPT = 1 << 20  # of an epoch's first indices, for padding and for spares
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
        self._agreement, self._has_warned = ranks.Agreement(), False

    @property
    def batching(self) -> Batching | None:
        return None if self._cutter is None else Batching.of(self._cutter)

    def count(self) -> int:
        return len(self.sampler)

    def unnamed_pass(self) -> Hashable | None:
        return (key := super().unnamed_pass()) and (key, self._digest)

    def begin(self, options: Options, sharers: int = 0) -> IndexPass:
        self._before, start = self._saved_start(), self._upcoming(is_shared=sharers > 0)
        if start.state is not None and self._passes.latest:
            self._set_state(start.state)
        start = start._replace(state=self._owner_state())
        if start.handed_over and start.state is None and not sharers:
            self._warn_unless_it_repeats()
        # DataLoader draws its workers' seed first, perhaps from the sampler's own generator.
        is_persistent = options.persistent_workers and options.num_workers
        if options.generator is not None and not (is_persistent and start.epoch):
            seeding.draw_seed(options.generator)
        if sharers and options.seed is None:  # its own may be from before there were ranks
            self.seed = as_seed(self._digest)
        step = (self.batching.batch_size if self.batching else 1) * (sharers or 1)
        progress = self._begin(start, look=step)
        # Ranks that share an order need the same one, whatever their global generators hold.
        with seeding.seeded(self.seed, start.epoch, only_if=sharers > 0):
            begun = _SuppliedPass(self, progress, sharers > 0, options.on_error == "skip")
        if sharers and not start.handed_over:
            self._agreement.check(hash_of(self._digest, start.epoch, begun.first(SPARES)))
        return begun

    def skip(self, batches: int) -> None:
        self._skip(batches * (self.batching.batch_size if self.batching else 1))

    def _generator(self) -> Any:
        generator = getattr(self.owner, "generator", None)
        return generator if hasattr(generator, "initial_seed") else None

    def _has_state(self) -> bool:
        # That of torchdata's is how far the last pass came, which the next would skip.
        if type(self.sampler).__name__ == "StatefulDistributedSampler":
            return False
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

    def _can_repeat(self) -> bool:
        return self._has_state() or self._generator() is not None or self._repeats_itself()

    def _repeats_itself(self) -> bool:
        is_fixed = isinstance(self.owner, Sequence | np.ndarray)
        is_sequential = type(self.owner).__name__ == "SequentialSampler"
        return is_fixed or is_sequential or hasattr(self.owner, "set_epoch")

    def _warn_unless_it_repeats(self) -> None:
        if not (self._repeats_itself() or self._has_warned):
            self._has_warned = True
            warn(
                f"{type(self.owner).__name__} has neither set_epoch, state_dict nor a generator, "
                "so if it is random, the resumed epoch has another order; dlstore.Sampler resumes "
                "exactly"
            )


class _SuppliedPass:
    """It draws no sooner than it must, since a sampler may set the dataset up for each batch."""

    def __init__(self, source: Supplied, progress: Progress, is_shared: bool, skips: bool) -> None:
        self._progress, self._batching = progress, source.batching
        self.finish, self.close = progress.finish, progress.close
        job = (0, 1) if is_shared else ranks.find_job() or (0, 1)
        told = [getattr(source.owner, name, None) for name in ("rank", "num_replicas")]
        self._rank, self._ranks = (
            own if isinstance(own, int) else other for own, other in zip(told, job, strict=False)
        )
        items = iter(source.sampler) if source.batching else map(list, source.sampler)
        self._head: list[Any] = []
        self._known = 0
        if is_shared or skips:
            items = self._keeping(items)
        if skips:
            is_plain = type(source.sampler).__module__.startswith(("torch.", "builtins", "numpy"))
            count = _MOST_KEPT if is_plain else SPARES * bool(source.batching)
            ahead = list(itertools.islice(items, count))
            items, self._known = itertools.chain(ahead, items), len(self._head)
        skipped = itertools.islice(items, progress.start.handed_over)
        if source.batching is None:
            self._taken = sum(map(len, skipped))
            self._batches: Iterator[list[Any]] = items
        else:
            self._taken = sum(1 for _ in skipped)
            self._batches = cut(items, *source.batching)
        self._drawn: list[list[Any] | Exception] = []
        self._draw()

    @property
    def has_more(self) -> bool:
        return bool(self._drawn) or self._draw()

    def ready(self, batches: int) -> bool:
        return True

    def take(self, batches: int) -> Group:
        indices: list[Any] = []
        sizes: list[int] = []
        while len(sizes) < batches and self.has_more and isinstance(self._drawn[0], list):
            indices += self._drawn[0]
            sizes.append(len(self._drawn.pop()))  # type: ignore[arg-type]
        if not sizes:
            raise self._drawn.pop()  # type: ignore[misc]
        positions = np.arange(self._taken, self._taken + len(indices)) * self._ranks + self._rank
        self._taken += len(indices)
        epochs = np.full(len(indices), self._progress.start.epoch, np.int64)
        return Group(indices, epochs, positions, sizes)

    def spares(self, group: Group) -> list[Any]:
        """Only the sampler's own: it may be keeping validation data out."""
        position = int(group.positions[0]) // self._ranks
        known = range(min(max(self._known, position), len(self._head)))
        chosen = [
            self._head[at] for at in random.Random(position).sample(known, min(len(known), SPARES))
        ]
        # A batch sampler may have put these together for their length or shape.
        return chosen if self._batching else [*group.listed(), *chosen]

    def first(self, count: int) -> list[Any]:
        return self._head[:count]

    def hand_over(self, size: int) -> None:
        self._progress.used += size if self._batching else 1

    def _keeping(self, items: Iterator[Any]) -> Iterator[Any]:
        # It must not refer to the pass, which would then wait for the collector.
        head, are_batches = self._head, self._batching is None

        def keep(item: Any) -> Any:
            if len(head) < _MOST_KEPT:
                head.extend(item if are_batches else [item])
            return item

        return map(keep, items)

    def _draw(self) -> bool:
        try:
            self._drawn += itertools.islice(self._batches, 1)
        except Exception as error:  # it is raised in its turn
            self._drawn.append(error)
        return bool(self._drawn)
