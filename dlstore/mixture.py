"""`Mix`: several datasets, and the shares in which a sampler draws from them."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence, Sized
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from dlstore.dataset import ArenaDataset, fetch, has_own_items, is_plain, reader_of
from dlstore.store.schema import Schema
from dlstore.store.storage import class_list
from dlstore.support.arguments import one_of
from dlstore.support.callers import warn
from dlstore.support.text import listed
from dlstore.values.nested import map_deeply
from dlstore.values.tensors import owned
from dlstore.views import combining

NEEDS_OUR_ORDER = (
    "only dlstore.Loader(mix) and dlstore.Sampler(mix) give a Mix its weights, so it takes no "
    "other sampler and cannot be part of another dataset; select from its sources instead"
)


class Drawn(int):
    """An index from `Sampler`. A DataLoader's worker can see no more of the sampler than that."""


class Mix:
    """Datasets of one structure, which `Loader` and `Sampler` draw from in given shares.

    Its indices number the sources' records one after another, as `ConcatDataset`'s do.

    Args:
        sources: by name, a dataset and its weight. Weights are relative, and count samples.
        exhausted: when a source is used up, "repeat" goes round it again, "stop" ends the epoch,
            and "drop" goes on without it.
        source_field: the name of a field to add, with the position of each sample's source in
            `names`.
    """

    def __init__(
        self,
        sources: Mapping[str, tuple[Any, float]],
        *,
        exhausted: str = "repeat",
        source_field: str | None = None,
    ) -> None:
        if not isinstance(sources, Mapping) or not sources:
            raise TypeError('Mix takes a dict such as {"web": (web, 0.7), "code": (code, 0.3)}')
        for name, pair in sources.items():
            if type(name) is not str or not isinstance(pair, tuple | list) or len(pair) != 2:
                raise TypeError(f"a source is a name with (dataset, weight), and {name!r} is not")
            if isinstance(pair[0], Mix):
                raise TypeError(
                    f"the source {name!r} is a Mix; list its sources, with their weights"
                )
            if isinstance(pair[0], str) or not isinstance(pair[0], Sized):
                kind = type(pair[0]).__name__
                raise TypeError(f"the source {name!r} must be a dataset with a length, not {kind}")
        self.names = tuple(sources)
        self.datasets = tuple(dataset for dataset, _ in sources.values())
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))
        self._weights = checked_weights(self, {name: pair[1] for name, pair in sources.items()})
        self._exhausted: str = one_of("exhausted", exhausted, "repeat", "stop", "drop")
        self._source_field = source_field
        _check_structure(self)

    # They cannot be assigned, since a loader would not see it.
    weights = property(lambda self: dict(zip(self.names, self._weights, strict=True)))
    exhausted = property(lambda self: self._exhausted)
    source_field = property(lambda self: self._source_field)

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> Any:
        number, own = self._locate(index)
        sample, field = self.datasets[number][own], self.source_field
        if field is None:
            return sample
        if isinstance(sample, Mapping):
            return {**sample, field: np.int64(number)}
        return (*(sample if isinstance(sample, tuple) else [sample]), np.int64(number))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """For DataLoader."""
        if not all(type(index) is Drawn for index in indices):
            raise TypeError(NEEDS_OUR_ORDER)
        for number, places in itertools.groupby(sorted(map(self._locate, indices)), lambda p: p[0]):
            if isinstance(dataset := self.datasets[number], ArenaDataset):
                fetch(dataset, [own for _, own in places])
        return map_deeply([self[index] for index in indices], np.ndarray, owned)  # type: ignore[no-any-return]

    def __iter__(self) -> NoReturn:
        raise TypeError(NEEDS_OUR_ORDER)

    def __repr__(self) -> str:
        return f"<Mix of {len(self):,} records in {listed(self.names)}>"

    def _locate(self, index: int) -> tuple[int, int]:
        if isinstance(index, slice) or np.ndim(index):
            raise TypeError(NEEDS_OUR_ORDER)
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} records")
        number = bisect.bisect_right(self.cumulative_sizes, index := index % len(self))
        return number, index - (self.cumulative_sizes[number - 1] if number else 0)


def checked_weights(mix: Mix, weights: Mapping[str, float]) -> tuple[float, ...]:
    """In the order of its sources."""
    if not isinstance(weights, Mapping) or weights.keys() != set(mix.names):
        given = listed(weights) if isinstance(weights, Mapping) else type(weights).__name__
        raise ValueError(
            f"weights are relative, so give one for each of {listed(mix.names, 20)}, not {given}"
        )
    found = []
    for name, dataset in zip(mix.names, mix.datasets, strict=True):
        weight: Any = weights[name]
        weight = weight.item() if getattr(weight, "ndim", None) == 0 else weight
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(
                f"the weight of {name!r} must be a finite number from 0, not {weight!r}"
            )
        if weight and not len(dataset):
            raise ValueError(f"the source {name!r} is empty, so its weight must be 0")
        found.append(float(weight))
    if not any(found):
        raise ValueError("at least one weight must be above 0")
    return tuple(found)


def _check_structure(mix: Mix) -> None:
    """Of the sources whose samples are their stored records."""
    stored = {
        name: dataset
        for name, dataset in zip(mix.names, mix.datasets, strict=True)
        if isinstance(dataset, ArenaDataset) and len(dataset)
    }
    readers = [reader_of(dataset) for dataset in stored.values()]
    combining.check_labels_agree(readers, [class_list(ds.classes) for ds in stored.values()])
    plain = [
        (name, reader_of(dataset).names.sample_schema())
        for name, dataset in stored.items()
        if is_plain(dataset) and not has_own_items(dataset)
    ]
    for (first, a), (second, b) in itertools.pairwise(plain):
        for field, difference in _differences(a, b, ()):
            subject = (
                f"the field {field[0] if len(field) == 1 else field!r}" if field else "the records"
            )
            message = f"the sources {first!r} and {second!r} differ in {subject}: {difference}"
            if not difference.startswith("shapes") or "position_ids" in a.children:
                raise ValueError(message)
            warn(f"{message}, so batches will list it unless ops give it one shape")
    if any(mix.source_field in dataset.fields for dataset in stored.values()):
        raise ValueError(
            f"the sources have a field {mix.source_field!r}; choose another source_field"
        )
    for key in {
        key for ds in stored.values() for key in ds.metadata if "tokeni" in str(key).lower()
    }:
        found = {name: ds.metadata[key] for name, ds in stored.items() if key in ds.metadata}
        if len(set(map(repr, found.values()))) > 1:
            warn(f"the sources' metadata differ in {key!r}: {found!r:.300}")


def _differences(
    a: Schema, b: Schema, at: tuple[Hashable, ...]
) -> Iterator[tuple[tuple[Hashable, ...], str]]:
    kinds = {a.kind, b.kind}
    if "mixed" in kinds or "none" in kinds:
        return
    if len(kinds) > 1:
        yield at, f"{a.kind} and {b.kind}"
    elif a.children.keys() != b.children.keys() and not (a.sparse_keys or b.sparse_keys):
        yield at, f"only one has {listed(a.children.keys() ^ b.children.keys())}"
    elif a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
        yield at, f"{a.dtype} and {b.dtype}; packed(dtype=) gives rows one dtype"
    elif a.shape != b.shape and a.stacks(a.count) and b.stacks(b.count):
        yield at, f"shapes {a.shape} and {b.shape}"
    for key in a.children.keys() & b.children.keys():
        yield from _differences(a.children[key], b.children[key], (*at, key))
