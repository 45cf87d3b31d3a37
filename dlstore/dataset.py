"""ArenaDataset: the records of one or more stores, as a map-style dataset."""

from __future__ import annotations

import inspect
import operator
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dlstore import _core, writer
from dlstore.reading.access import FieldAccess
from dlstore.reading.batching import Batcher, BatchLayout
from dlstore.reading.caching import open_cached
from dlstore.reading.collation import (
    Unread,
    Untransformed,
    callers_collate_fn,
    collate,
    is_default_collate,
)
from dlstore.reading.fields import WHOLE, FieldNames
from dlstore.reading.samples import Decode, Transform, Transforms, finisher
from dlstore.reading.windows import Windows
from dlstore.selection import Selection, for_core, unmasked
from dlstore.store.shards import PathLike
from dlstore.store.storage import Storage
from dlstore.support.lazy import cached_property
from dlstore.tensors import map_leaves, owned

_ITERATION_STEP = 8 << 20  # bytes that iter() reads ahead at a time

# Made from the rest on demand, so never copied or pickled.
_DERIVED = ("_field_names", "_decoding", "_reading", "_batcher", "_known_facts")


def _transform_property(name: str) -> Any:
    def assign(self: ArenaDataset, step: Transform | None) -> None:
        self._set_transforms(self._given_transforms._replace(**{name: step}))

    return property(lambda self: getattr(self._given_transforms, name), assign)


class ArenaDataset(FieldAccess):
    """The records of a store, with no Python object for any of them until it is asked for.

    Args:
        path: a store, or a folder, glob or list of shards.
        transform: gets a tuple's first item, or any other record whole.
        target_transform: gets a tuple's second item.
        transforms: gets both, and returns both.
        fields: makes each sample a tuple of just these fields.
        decode: True gives images as PIL and False as bytes; a dict such as {"image": "L"} gives
            those fields as PIL in that mode, from arrays too.
        writable: True makes arrays copies, False read-only views. By default they are copies
            for a transform or a subclass's `__getitem__`, and views otherwise.
        verify: whether each page is checked against its checksum when it is first used.
        io: "mmap", "read", which never maps the file, or "auto".
    """

    _given_transforms = Transforms()
    transform: Transform | None = _transform_property("transform")
    target_transform: Transform | None = _transform_property("target_transform")
    transforms: Transform | None = _transform_property("transforms")

    def __init__(
        self,
        path: PathLike | Iterable[PathLike] | Storage,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        fields: Iterable[Hashable] | None = None,
        decode: Decode = True,
        writable: bool | None = None,
        verify: bool = True,
        io: str = "auto",
    ) -> None:
        storage = path if isinstance(path, Storage) else Storage.open(path, io, verify)
        self._open_storage = storage
        if writable is None and storage.stands_for_a_list:
            writable = True
        self._selection = range(len(storage.arena))
        self._field_names = FieldNames(storage, fields)
        self._chosen_fields = self._field_names.chosen
        self._decode_option, self._writable_option = decode, writable
        self._attach(storage.arena, for_core(self._selection))
        self._set_transforms(Transforms(transform, target_transform, transforms))

    @classmethod
    def from_records(cls, records: Iterable[Any], **options: Any) -> Self:
        """Packs records into memory that workers share, to stand in for a list.

        The options are this class's, and Writer's `compression`, `names` and `metadata`.
        """
        writing, opening = _split_options(cls, options)
        with writer.Writer._temporary(None, **writing) as draft:
            draft.extend(records)
            return cls(_as_list(draft._storage(*opening)), **options)

    @classmethod
    def cached(
        cls,
        path: PathLike,
        make_records: Callable[[], Iterable[Any]],
        *,
        depends_on: PathLike | Iterable[PathLike] | None,
        key: Any = None,
        **options: Any,
    ) -> Self:
        """Opens `path`, building it from `make_records()` first unless it is up to date.

        One process builds while the others wait. The store is out of date when `key`, an option
        of the Writer's, or the size or time of a file under `depends_on` has changed.
        """
        writing, opening = _split_options(cls, options)
        storage = open_cached(path, make_records, depends_on, key, writing, *opening)
        return cls(_as_list(storage), **options)

    @cached_property
    def _batcher(self) -> Batcher:
        layout = BatchLayout(self._schema, self._field_names.chosen_paths, self._decoding)
        return Batcher(self._arena, layout)

    @property
    def _is_overridden(self) -> bool:
        return type(self).__getitem__ is not _core.Records.__getitem__

    @property
    def _is_plain(self) -> bool:
        """Whether samples are the stored records, so that the C gather can stand in for them."""
        return not self._given_transforms and not self._is_overridden

    def _set_transforms(self, transforms: Transforms) -> None:
        if self._open_storage is not None and transforms:
            transforms.check(self._field_names, self._decoding.modes)
        self._given_transforms = transforms
        if self._open_storage is not None:
            self._apply_options()

    def _apply_options(self) -> None:
        paths = self._field_names.chosen_paths
        self._reading = (
            None if paths is None else _core.Fields(*paths),
            self._decoding.on_image,
            not self._is_plain if self._writable_option is None else bool(self._writable_option),
            finisher(self._decoding, self._given_transforms),
        )
        self._configure(*self._reading)

    def _index_by_other(self, key: Any) -> Any:
        """What `ds[key]` gives for a key that is not a plain integer."""
        selection: Selection
        if isinstance(key, slice):
            selection = self._selection[key]
            selection = selection if isinstance(selection, range) else selection.copy()
        elif hasattr(key, "__index__") and not getattr(key, "ndim", 0):
            return super().__getitem__(operator.index(key))
        elif isinstance(key, str | bytes | float | None):
            hint = f"; for a field, use ds.column({key!r})" if isinstance(key, str) else ""
            raise TypeError(f"indices must be integers or slices, not {type(key).__name__}{hint}")
        else:
            key = list(key) if isinstance(key, Iterator) else unmasked(key, super().__len__())
            selection = self._locate(key)
        part = type(self).__new__(type(self))
        state = self.__getstate__() | self._assigned_for(key)
        part.__setstate__(state | {"_selection": selection})
        return part

    def __iter__(self) -> Iterator[Any]:
        step = max(int(_ITERATION_STEP // max(self._mean_record_size, 512)), 1)
        length, ahead = len(self), 0
        for start in range(0, length, step):
            if not self._in_memory and not self._is_overridden:
                self.prefetch(range(ahead, ahead := min(start + 2 * step, length)))
            for index in range(start, min(start + step, length)):
                yield self[index]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The samples of a batch, for DataLoader. Their cold reads are issued together."""
        collate_fn = callers_collate_fn() if self._is_plain else None
        if collate_fn is collate:
            return Unread(self._batcher, self._locate(indices))
        if is_default_collate(collate_fn) and self._batcher.is_all_tensors and len(indices):
            return [Unread(self._batcher, self._locate(indices))]
        return self._read_samples(indices)

    def _read_samples(self, indices: Any) -> list[Any]:
        fields, on_image, copies, finish = self._reading
        if self._is_overridden:
            self._fetch_if_ours(indices)
            samples = [self[index] for index in indices]
        else:
            located = self._locate(indices)
            self._arena.fetch(located)
            copies = copies or not self._given_transforms
            samples = self._arena.values(located, fields, on_image, copies)
            if finish is None:
                untransformed = Untransformed(samples)
                untransformed.schema = self._field_names.sample_schema()
                return untransformed
            samples = [finish(sample) for sample in samples]
        return samples if copies else map_leaves(samples, np.ndarray, owned)

    def _fetch_if_ours(self, indices: Any) -> None:
        try:
            self._arena.fetch(self._locate(indices))
        except (IndexError, TypeError, ValueError):  # a subclass may index in its own way
            return

    def batch(self, indices: Sequence[int] | NDArray[Any]) -> Any:
        """One batch of NumPy arrays, structured like a record. Transforms do not apply.

        A field with one dtype and shape in the whole dataset is stacked; any other is a list.
        """
        return self._batcher.arrays(self._locate(indices))

    def prefetch(self, indices: Sequence[int] | NDArray[Any]) -> None:
        """Starts to read these records from disk, and returns at once."""
        self._prefetch(indices)

    def _prefetch(self, indices: Any) -> _core.Ticket:
        return self._arena.prefetch(self._locate(indices))

    def windows(
        self, field: Any = WHOLE, length: int | None = None, stride: int | None = None
    ) -> ArenaDataset:
        """A dataset of `length` rows at a time of an array field, joined across all records.

        Windows begin every `stride` rows, by default `length`. There is no short last one.
        """
        if not self._schema.has_fields and field is not WHOLE and field is not None:
            field, length, stride = WHOLE, field, stride if length is None else length
        if length is None:
            raise TypeError("windows needs a field and a length")
        stride = length if stride is None else stride
        storage = Windows(
            self._storage, self._selection, self._field_names.path(field), length, stride
        )
        return ArenaDataset(storage, writable=self._writable_option)

    def close(self) -> None:
        """Lets go of the files. Views, and datasets taken from this one, stay valid."""
        if self._open_storage is not None:
            self._open_storage.release()
        self._open_storage = None
        for name in _DERIVED:
            self.__dict__.pop(name, None)
        self._detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name not in _DERIVED}
        return state | {"_open_storage": self._storage}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._attach(self._storage.arena, for_core(self._selection))
        self._apply_options()

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), self.__getstate__()

    def __add__(self, other: Any) -> Any:
        from torch.utils.data import ConcatDataset

        return ConcatDataset([self, other])  # type: ignore[list-item]

    def __repr__(self) -> str:
        if self._open_storage is None:
            return f"<{type(self).__name__}, closed>"
        first, more = self._shards[0].path, len(self._shards) - 1
        where = repr(os.path.basename(first)) + (f" and {more:,} more" if more else "")
        return f"<{type(self).__name__} of {len(self):,} records in {where}>"


def _blank(kind: type[ArenaDataset]) -> ArenaDataset:
    return kind.__new__(kind)


def _split_options(kind: type, options: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, bool]]:
    """Takes the Writer's options out, and gives them and how to open the result."""
    writing = {name: options.pop(name) for name in writer.OPTIONS if name in options}
    # A misspelt option should be found before the records are packed, not after.
    inspect.signature(kind).bind("path", **options)
    return writing, (options.get("io", "auto"), options.get("verify", True))


def _as_list(storage: Storage) -> Storage:
    storage.stands_for_a_list = True
    return storage
