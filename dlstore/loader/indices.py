"""What a loader needs of the source of its indices."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from dlstore.values.indices import Indices


class Group(NamedTuple):
    """The samples of some batches in a row. Epochs and positions seed the random ops."""

    indices: Indices | list[Any]
    epochs: Indices
    positions: Indices
    sizes: list[int]
    is_read_ahead: bool = False

    def slices(self) -> list[slice]:
        ends = itertools.accumulate(self.sizes)
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    def batches(self) -> list[Group]:
        return [
            Group(self.indices[at], self.epochs[at], self.positions[at], [at.stop - at.start])
            for at in self.slices()
        ]


class IndexPass(Protocol):
    """One pass. Batches are taken well ahead of being handed over."""

    @property
    def has_more(self) -> bool: ...
    def ready(self, batches: int) -> bool: ...
    def take(self, batches: int) -> Group: ...
    def hand_over(self, size: int) -> None: ...
    def finish(self) -> None: ...
    def close(self) -> None: ...


class IndexSource(Protocol):
    @property
    def seed(self) -> int: ...
    def __len__(self) -> int: ...
    def begin(self) -> IndexPass: ...
    def set_epoch(self, epoch: int) -> None: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


def batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)


def cut(indices: Iterable[Any], batch_size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(indices)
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
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)
