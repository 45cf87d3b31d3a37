"""A loader's indices from any sampler that the user brings."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from dlstore.loader.indices import Group, IndexPass, batch_count, cut
from dlstore.support.arguments import whole_number
from dlstore.support.resources import job_ranks


class Supplied:
    """A sampler, or with `batch_size=None` batch sampler. It resumes by replay."""

    def __init__(self, sampler: Any, batch_size: int | None, drop_last: bool, seed: int) -> None:
        if not isinstance(sampler, Iterable | Sized):
            raise TypeError(f"a sampler must be iterable, and {type(sampler).__name__} is not")
        self.sampler: Any = sampler
        self.batch_size, self.drop_last, self.seed = batch_size, drop_last, seed
        inner = getattr(sampler, "sampler", None)
        self.epoch_owner: Any = (
            inner if not hasattr(sampler, "set_epoch") and inner is not None else sampler
        )
        self.epoch = 0
        self.handed_over = 0  # samples, or a batch sampler's batches
        self.is_begun = self.is_finished = False
        self._start_state: Any = None

    def __len__(self) -> int:
        if self.batch_size is None:
            return len(self.sampler)
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)

    def begin(self) -> IndexPass:
        epoch = self._next_epoch()
        if self.is_begun or epoch != self.epoch:
            self.handed_over = 0
        self.epoch, self.is_begun, self.is_finished = epoch, True, False
        self._start_state = self._sampler_state()
        return _SuppliedPass(self)

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch)
        if hasattr(self.epoch_owner, "set_epoch"):
            self.epoch_owner.set_epoch(epoch)
        if self.is_begun or epoch != self.epoch:
            self.epoch, self.handed_over, self.is_begun, self.is_finished = epoch, 0, False, False

    def state_dict(self) -> dict[str, Any]:
        is_under_way = self.is_begun and not self.is_finished
        return {
            "seed": self.seed,
            "epoch": self._next_epoch() if self.is_finished else self.epoch,
            "handed_over": 0 if self.is_finished else self.handed_over,
            "sampler": self._start_state if is_under_way else self._sampler_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.keys() != self.state_dict().keys():
            raise ValueError("this is not the state of a Loader with a sampler of this kind")
        self.set_epoch(state["epoch"])
        self.seed = whole_number("seed", state["seed"], None)
        self.handed_over = whole_number("handed_over", state["handed_over"])
        if state["sampler"] is not None:
            self.sampler.load_state_dict(state["sampler"])
        elif self.handed_over and not self._repeats_itself():
            warnings.warn(
                f"{type(self.epoch_owner).__name__} has neither set_epoch nor state_dict, so if "
                "it is random, the resumed epoch has another order; "
                "dlstore.Sampler resumes exactly",
                stacklevel=3,
            )

    def _repeats_itself(self) -> bool:
        is_fixed = isinstance(self.epoch_owner, Sequence | np.ndarray)
        is_sequential = type(self.epoch_owner).__name__ == "SequentialSampler"
        return is_fixed or is_sequential or hasattr(self.epoch_owner, "set_epoch")

    def _next_epoch(self) -> int:
        told = getattr(self.epoch_owner, "epoch", None)
        return told if isinstance(told, int) else self.epoch + self.is_begun

    def _sampler_state(self) -> Any:
        has_state = hasattr(self.sampler, "state_dict") and hasattr(self.sampler, "load_state_dict")
        return copy.deepcopy(self.sampler.state_dict()) if has_state else None


class _SuppliedPass:
    def __init__(self, source: Supplied) -> None:
        self._source, self._epoch = source, source.epoch
        rank, self._ranks = job_ranks() or (0, 1)
        self._rank = getattr(source.epoch_owner, "rank", rank)
        self._ranks = getattr(source.epoch_owner, "num_replicas", self._ranks)
        items = iter(source.sampler)
        skipped = itertools.islice(items, source.handed_over)
        if source.batch_size is None:
            self._taken = sum(len(list(batch)) for batch in skipped)
            self._batches: Iterator[list[Any]] = map(list, items)
        else:
            self._taken = sum(1 for _ in skipped)
            self._batches = cut(items, source.batch_size, source.drop_last)
        self._next = next(self._batches, None)

    @property
    def has_more(self) -> bool:
        return self._next is not None

    def ready(self, batches: int) -> bool:
        return True

    def take(self, batches: int) -> Group:
        indices: list[Any] = []
        sizes: list[int] = []
        while self._next is not None and len(sizes) < batches:
            indices += self._next
            sizes.append(len(self._next))
            self._next = next(self._batches, None)
        positions = np.arange(self._taken, self._taken + len(indices)) * self._ranks + self._rank
        self._taken += len(indices)
        return Group(indices, np.full(len(indices), self._epoch, np.int64), positions, sizes)

    def hand_over(self, size: int) -> None:
        self._source.handed_over += 1 if self._source.batch_size is None else size

    def finish(self) -> None:
        self._source.is_finished = True

    def close(self) -> None:
        self._next = None
