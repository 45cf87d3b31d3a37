"""Torch's `Subset`, `ConcatDataset` and `StackDataset` as views, however they are nested."""

from __future__ import annotations

import bisect
import contextlib
import copy
import sys
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from dlstore.dataset import ArenaDataset, has_own_items, is_plain, reader_of
from dlstore.mixture import NEEDS_OUR_ORDER, Mix
from dlstore.support.modules import imported
from dlstore.values.indices import Selection, as_indices
from dlstore.views import combining
from dlstore.views.base import View, hash_of
from dlstore.views.concatenation import Concatenation
from dlstore.views.join import Join
from dlstore.views.reader import Reader
from dlstore.views.rows import Constant, Rows
from dlstore.views.selection import Selected

# For a dataset that does not say: about a photograph.
_ASSUMED_RECORD_SIZE = 128 * 1024


def _opened(dataset: Any, with_subclasses: bool) -> tuple[str, list[Any]]:
    """Which wrapper it is, if any, and the datasets in it."""
    if isinstance(dataset, Mix) and (with_subclasses or type(dataset) is Mix):
        return "Mix", list(dataset.datasets)
    data = imported("torch.utils.data")
    for name in ("Subset", "ConcatDataset", "StackDataset"):
        kind = getattr(data, name, ())
        if type(dataset) is kind or (with_subclasses and isinstance(dataset, kind)):
            parts = [dataset.dataset] if name == "Subset" else dataset.datasets
            return name, list(parts.values() if isinstance(parts, Mapping) else parts)
    return "", []


def innermost(dataset: Any) -> Iterator[Any]:
    """The datasets that make the samples. A subclass of a wrapper may be one."""
    name, parts = _opened(dataset, False)
    yield from (inner for part in parts for inner in innermost(part)) if name else [dataset]


def holds_mix(dataset: Any) -> bool:
    name, parts = _opened(dataset, True)
    return name == "Mix" or any(map(holds_mix, parts))


def remote_views(dataset: Any) -> list[View]:
    """Those of the datasets in it that read URLs."""
    if isinstance(dataset, ArenaDataset):
        with contextlib.suppress(ValueError):  # closed, or a subclass that has no store
            return [view] if (view := reader_of(dataset).view).sessions else []
    return [view for part in _opened(dataset, True)[1] for view in remote_views(part)]


def contents(dataset: Any, to_keep: bool = False) -> list[object]:
    """It differs from one that was kept if a wrapper has other indices or other datasets."""
    name, parts = _opened(dataset, False)
    own = dataset.indices if name == "Subset" else id(dataset)
    if not isinstance(own, int | range | tuple | list):
        own = np.asarray(own).tobytes()
    return [copy.copy(own) if to_keep else own, *(contents(part, to_keep) for part in parts)]


def is_gatherable(dataset: Any) -> bool:
    """Whether it is a store whose samples are its records."""
    return isinstance(dataset, ArenaDataset) and is_plain(dataset) and not has_own_items(dataset)


def has_foreign_batches(dataset: Any) -> bool:
    """Whether the wrappers' `__getitems__` leads to one that is neither torch's nor ours."""
    name, parts = _opened(dataset, True)
    by_batch = getattr(type(dataset), "__getitems__", None)
    module = getattr(by_batch, "__module__", "") if by_batch else "dlstore."
    if name and module.startswith("torch.utils.data."):
        stock = getattr(sys.modules["torch.utils.data"], name)
        return type(dataset).__getitem__ is stock.__getitem__ and any(
            map(has_foreign_batches, parts)
        )
    return not module.startswith("dlstore.")


def describe(dataset: Any, index: Any) -> str:
    """How an error about a sample begins: with its store and record, if it is from one."""
    name, parts = _opened(dataset, False)
    with contextlib.suppress(Exception):  # the index may be what was wrong
        if name == "Subset":
            return describe(parts[0], dataset.indices[index])
        if name in ("ConcatDataset", "Mix"):
            part = bisect.bisect_right(dataset.cumulative_sizes, index % len(dataset))
            return describe(
                parts[part], index % len(dataset) - [0, *dataset.cumulative_sizes][part]
            )
        if name:
            return "".join(describe(part, index) for part in parts)
        if isinstance(dataset, ArenaDataset) and len(view := reader_of(dataset).view) == len(
            dataset
        ):
            return view.core.describe(index)
    return ""


def only_selects(dataset: Any) -> bool:
    """Whether its batches are those of a store, and not what `default_collate` would make."""
    name, parts = _opened(dataset, False)
    return only_selects(parts[0]) if name == "Subset" else name in ("", "Mix")


def as_reader(dataset: Any) -> Reader:
    """One with the same samples. All the innermost datasets must be gatherable."""
    name, parts = _opened(dataset, False)
    readers = [as_reader(part) for part in parts]
    if name == "Subset":
        view = readers[0].view
        return readers[0].over(Selected(view, view.core.indices(dataset.indices)))
    if name == "Mix" and (field := dataset.source_field) is not None:
        readers = [
            combining.with_columns(reader, [(field, Reader(Constant(number, len(reader.view))))])
            for number, reader in enumerate(map(combining.projected, readers))
        ]
    if name in ("ConcatDataset", "Mix"):
        return combining.concatenated(readers)
    if name == "StackDataset" and isinstance(dataset.datasets, Mapping):
        return combining.stacked(dict(zip(dataset.datasets, readers, strict=True)))
    return combining.stacked(readers) if name else reader_of(dataset)


class Member(View):
    """A dataset as a whole. Its records are those that the samples are made from, or blank."""

    def __init__(self, dataset: Any, records: View | None) -> None:
        if records is None or len(records) != len(dataset):
            records = Rows(np.empty((len(dataset), 0), np.uint8))
        super().__init__(records.core, (records,), dataset, records)
        self.dataset = dataset


class Ordered(NamedTuple):
    """A dataset as a sampler sees it. Orders and saved states depend on all but the view."""

    #: Its pieces are `Member`s.
    view: View
    digest: bytes
    record_size: float


def for_ordering(dataset: Any) -> Ordered:
    if not isinstance(dataset, Sized):
        raise TypeError(f"the dataset must have a length, and {type(dataset).__name__} has none")
    name, inner = _opened(dataset, True)
    if name == "Mix":
        raise TypeError(NEEDS_OUR_ORDER)
    parts, count = [for_ordering(part) for part in inner if isinstance(part, Sized)], len(dataset)
    views = [part.view for part in parts]
    if name == "Subset" and parts:
        given = dataset.indices  # type: ignore[attr-defined]
        chosen: Selection = (
            given if isinstance(given, range) else np.asarray(given, np.int64).ravel()
        )
        view = _fitted(dataset, _selected(views[0], chosen))
        return Ordered(view, hash_of(parts[0].digest, chosen), parts[0].record_size)
    if name == "ConcatDataset":
        size = sum(part.record_size * len(part.view) for part in parts) / max(count, 1)
        return Ordered(
            _fitted(dataset, Concatenation(views)), hash_of(*(p.digest for p in parts)), size
        )
    if isinstance(dataset, ArenaDataset):
        view, needed = reader_of(dataset).view, reader_of(dataset).needed
        return Ordered(
            Member(dataset, needed), hash_of(count, view.fingerprint), view.mean_record_size
        )
    joined = Join(views, {}, None) if views and all(len(v) == count for v in views) else None
    return Ordered(Member(dataset, joined), hash_of(count), _ASSUMED_RECORD_SIZE)


def _selected(view: View, chosen: Selection) -> View | None:
    is_plain_range = isinstance(chosen, range) and 0 <= chosen.start <= chosen.stop <= len(view)
    try:
        return Selected(view, chosen if is_plain_range else view.core.indices(as_indices(chosen)))
    except IndexError:  # it is for the dataset to say what that index means
        return None


def _fitted(dataset: Any, view: View | None) -> View:
    """A subclass may number its samples in its own way."""
    return view if view is not None and len(view) == len(dataset) else Member(dataset, None)
