"""What a sampler needs to know of a dataset, seen through `Subset` and `ConcatDataset`."""

import hashlib
import sys
from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore._core import Ticket
from dlstore.dataset import ArenaDataset

Indices = NDArray[np.int64]
# Reads a value for each of some records of an innermost dataset, or gives None.
Column = Callable[[Any, Indices], NDArray[Any] | None]

# For a dataset that does not say: about a photograph.
_ASSUMED_RECORD_SIZE = 128 * 1024


def fingerprint(*parts: object) -> bytes:
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        hasher.update(part.data if isinstance(part, np.ndarray) else repr(part).encode())
    return hasher.digest()


class Records:
    """Any sized dataset. It has an order, but nothing to read ahead."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.count = len(dataset)
        self.digest = fingerprint(self.count)
        self.mean_size: float = _ASSUMED_RECORD_SIZE
        self.on_disk = False

    def prefetch(self, indices: Indices, key: int) -> list[Ticket]:
        """Starts to read the records that `indices` stand for in the order with this key."""
        return []

    def pick(self, column: Column, indices: Indices) -> NDArray[Any] | None:
        """These records' values, or None unless `column` finds one for every record."""
        return column(self.dataset, indices)


class _Store(Records):
    def __init__(self, dataset: ArenaDataset) -> None:
        super().__init__(dataset)
        self.digest = fingerprint(self.count, dataset._digest)
        self.mean_size = dataset._mean_record_size
        self.on_disk = not dataset._in_memory

    def prefetch(self, indices: Indices, key: int) -> list[Ticket]:
        if not self.on_disk:
            return []
        try:
            return [self.dataset._prefetch(indices)]
        except IndexError:  # a subclass that numbers its samples in its own way
            return []


class _Subset(Records):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        self._whole = records_of(dataset.dataset)
        chosen = dataset.indices
        self._chosen = chosen if isinstance(chosen, range) else np.asarray(chosen, np.int64).ravel()
        self.digest = fingerprint(self._whole.digest, self._chosen)
        self.mean_size, self.on_disk = self._whole.mean_size, self._whole.on_disk

    def _in_whole(self, indices: Indices) -> Indices:
        if isinstance(self._chosen, range):
            found = self._chosen.start + indices * self._chosen.step
        else:
            found = self._chosen.take(indices, mode="clip")
        return np.where(found < 0, found + self._whole.count, found)

    def prefetch(self, indices: Indices, key: int) -> list[Ticket]:
        return self._whole.prefetch(self._in_whole(indices), key)

    def pick(self, column: Column, indices: Indices) -> NDArray[Any] | None:
        return self._whole.pick(column, self._in_whole(indices))


class _Concatenation(Records):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        self._parts = parts = [records_of(part) for part in dataset.datasets]
        self._starts = np.cumsum([0] + [part.count for part in parts[:-1]])
        self.digest = fingerprint(*(part.digest for part in parts))
        self.mean_size = sum(part.mean_size * part.count for part in parts) / max(self.count, 1)
        self.on_disk = any(part.on_disk for part in parts)

    def _by_part(self, ascending: Indices) -> list[tuple[Records, Indices]]:
        pieces = np.split(ascending, np.searchsorted(ascending, self._starts[1:]))
        return [
            (part, piece - start)
            for part, piece, start in zip(self._parts, pieces, self._starts, strict=True)
            if len(piece)
        ]

    def prefetch(self, indices: Indices, key: int) -> list[Ticket]:
        pieces = self._by_part(np.sort(indices))
        return [ticket for part, piece in pieces for ticket in part.prefetch(piece, key)]

    def pick(self, column: Column, indices: Indices) -> NDArray[Any] | None:
        ascending, back = np.unique(indices, return_inverse=True)
        pieces = [part.pick(column, piece) for part, piece in self._by_part(ascending)]
        found = [piece for piece in pieces if piece is not None]
        return np.concatenate(found)[back] if found and len(found) == len(pieces) else None


def records_of(dataset: Any) -> Records:
    if isinstance(dataset, Records):
        return dataset
    if not isinstance(dataset, Sized):
        raise TypeError(f"the dataset must have a length, and {type(dataset).__name__} has none")
    if isinstance(dataset, ArenaDataset):
        return _Store(dataset)
    if data := sys.modules.get("torch.utils.data"):
        if isinstance(dataset, data.Subset):
            return _Subset(dataset)
        if isinstance(dataset, data.ConcatDataset):
            return _Concatenation(dataset)
    return Records(dataset)
