"""What a loader needs of the source of its indices."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from dlstore.loader.options import Options
from dlstore.values.indices import Indices

#: How many spare indices a batch is given, to stand in for records that fail.
SPARES = 64


class Group(NamedTuple):
    """The samples of some batches in a row. Epochs and positions seed the random draws."""

    indices: Indices | list[Any]
    epochs: Indices
    positions: Indices
    sizes: list[int]
    is_read_ahead: bool = False
    #: Only with `on_error="skip"`, and only for a single batch.
    spares: Sequence[Any] | None = None

    def slices(self) -> list[slice]:
        ends = itertools.accumulate(self.sizes)
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    def part(self, at: slice) -> Group:
        """Some of the samples, as one batch."""
        positions = self.positions[at]
        return Group(self.indices[at], self.epochs[at], positions, [len(positions)])

    def key(self, seed: int) -> tuple[int, ...]:
        """What the batch's random draws follow from."""
        return (seed, int(self.epochs[0]), int(self.positions[0])) if len(self.epochs) else (seed,)

    def listed(self) -> list[Any]:
        return self.indices if isinstance(self.indices, list) else self.indices.tolist()


class IndexPass(Protocol):
    """One pass. Batches are taken well ahead of being handed over."""

    @property
    def has_more(self) -> bool: ...
    def ready(self, batches: int) -> bool: ...
    def take(self, batches: int) -> Group: ...
    def spares(self, group: Group) -> list[Any]:
        """Indices that the pass might just as well have given."""

    def first(self, count: int) -> list[Any]:
        """The epoch's first indices, with which its end is padded."""

    def hand_over(self, size: int) -> None: ...
    def finish(self) -> None:
        """The last batch is being handed over."""

    def close(self, is_complete: bool, /) -> None: ...


class Batching(NamedTuple):
    batch_size: int
    drop_last: bool

    @classmethod
    def of(cls, batch_sampler: Any) -> Batching:
        """It is read anew for each pass, as DataLoader reads it."""
        return cls(batch_sampler.batch_size, batch_sampler.drop_last)


class IndexSource(Protocol):
    @property
    def batching(self) -> Batching | None:
        """None where a batch sampler makes the batches."""

    @property
    def seed(self) -> int: ...
    @property
    def is_shuffled(self) -> bool:
        """Whether its seed and epoch decide a random order."""

    @property
    def knows_ranks(self) -> bool:
        """Whether it splits the data among ranks by itself, or has been told not to."""

    @property
    def world_size(self) -> int:
        """The ranks among which it splits the data."""

    def count(self) -> int:
        """The samples of an epoch; without `batching`, the batches."""

    def unnamed_pass(self) -> Hashable | None:
        """What decides the next pass, unless `set_epoch` or a loaded state has ever done so."""

    def begin(self, options: Options, sharers: int = 0) -> IndexPass:
        """With `sharers`, all ranks go through this same pass, that many batches a step."""

    def skip(self, batches: int) -> None: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


def batch_count(count: int, batching: Batching | None) -> int:
    if batching is None:
        return count
    return count // batching.batch_size if batching.drop_last else -(-count // batching.batch_size)


def cut(items: Iterable[Any], batch_size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, batch_size)):
        if len(batch) == batch_size or not drop_last:
            yield batch


class BatchSampler:
    """`Loader.batch_sampler`, where the user gave none."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return cut(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), Batching.of(self))
