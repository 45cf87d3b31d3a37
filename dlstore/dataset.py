"""ArenaDataset: a view's records as a map-style dataset."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dlstore import _core, old_pickles
from dlstore.batches import collation, stock_loader
from dlstore.batches.builder import BatchBuilder
from dlstore.batches.column import LazyColumn, read_column
from dlstore.errors import note_record
from dlstore.remote.cache import Folder
from dlstore.remote.provider import Options
from dlstore.remote.session import RemoteStats, Settings, stats_of
from dlstore.store import writer
from dlstore.store.caching import open_cached
from dlstore.store.shards import PathLike
from dlstore.store.storage import Place, Storage, class_list
from dlstore.support.arguments import one_of
from dlstore.support.lazy import Overridable, cached_property
from dlstore.values.indices import Indices, unmasked
from dlstore.values.nested import map_deeply
from dlstore.values.tensors import owned
from dlstore.views import assigned, columns, combining, labels, lineage, packing, shapes, tables
from dlstore.views.base import View
from dlstore.views.decoding import Decode
from dlstore.views.fields import WHOLE, name_of
from dlstore.views.kinds import Declared, Kinds
from dlstore.views.reader import Reader, as_index
from dlstore.views.selection import Selected
from dlstore.views.shards import Shards
from dlstore.views.subclasses import numbers_itself, overrides_getitem
from dlstore.views.transforms import Transform, Transforms
from dlstore.views.windows import Windows

Dataset = TypeVar("Dataset", bound="ArenaDataset")

_ITERATION_STEP = 8 << 20  # bytes that iter() reads ahead at a time


def _transform_property(name: str) -> Any:
    def assign(self: ArenaDataset, step: Transform | None) -> None:
        self._configure(self._given_transforms._replace(**{name: step}))

    return property(lambda self: getattr(self._given_transforms, name), assign)


class ArenaDataset(_core.Indexable):
    """The records of a store, with no Python object for any of them until it is asked for.

    Args:
        path: a store, a folder or glob of shards, a dataset, or a list of stores and datasets.
            A store, folder or glob may be a URL, such as "s3://bucket/train/".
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
        kinds: what fields are to ops, such as {"boxes": "xyxy", "bands": "CHW"}, where the store
            does not say.
        storage_options: for a URL, what its provider does not find by itself, such as `anon`.
        cache: the local folder that keeps what is fetched, or False for memory alone.
        cache_size: the most that the cache takes, such as "200GiB".
    """

    _open_reader: Reader | None = None
    _given_transforms = Transforms()
    _writable_option: bool | None
    transform: Transform | None = _transform_property("transform")
    target_transform: Transform | None = _transform_property("target_transform")
    transforms: Transform | None = _transform_property("transforms")

    def __init__(
        self,
        path: Place | ArenaDataset | Iterable[Place | ArenaDataset] | Storage,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        transforms: Transform | None = None,
        fields: Iterable[Hashable] | None = None,
        decode: Decode = True,
        writable: bool | None = None,
        verify: bool = True,
        io: str = "auto",
        *,
        kinds: Kinds = None,
        storage_options: Options = None,
        cache: Folder = None,
        cache_size: int | str | None = None,
    ) -> None:
        opening = io, verify, Settings(storage_options, cache, cache_size)
        steps = Transforms(transform, target_transform, transforms)
        inherited = Declared()
        given: Any = [path] if isinstance(path, ArenaDataset) else path
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
        given = list(given) if is_list else given
        if is_list and any(isinstance(item, ArenaDataset) for item in given):
            parts = [_as_part(item, opening) for item in given]
            readers = [part._reader for part in parts]
            combining.check_labels_agree(readers, [class_list(part.classes) for part in parts])
            if len(parts) > 1:
                combining.compare_metadata(readers)
            whole = combining.concatenated(readers, None if decode is True else True)
            view, decode = whole.view, whole.decode if decode is True else decode
            inherited = whole.declared
            steps = steps.completed_by([part._given_transforms for part in parts])
            copies = any(part._writable_option for part in parts)
            vars(self).update(assigned.concatenated(parts))
        else:
            storage = given if isinstance(given, Storage) else Storage.open(given, *opening)
            view, copies = Shards(storage), storage.stands_for_a_list
        self._writable_option = (copies or None) if writable is None else writable
        self._open_reader = Reader(view, fields, decode, kinds)
        self._open_reader.declared = Declared(inherited | self._open_reader.declared)
        self._configure(steps)

    @classmethod
    def from_records(cls, records: Iterable[Any], **options: Any) -> Self:
        """Packs records into memory that workers share, to stand in for a list.

        The options are this class's, and Writer's `compression`, `names` and `metadata`.
        """
        writing, opening = _split_options(cls, options)
        with writer.StoreWriter.temporary(None, **writing) as draft:
            draft.extend(records)
            return cls(_as_list(draft.finish(*opening)), **options)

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

    @Overridable
    def fields(self) -> tuple[Hashable, ...]:
        """The keys of dict records, or the names or positions of tuples; empty for bare values."""
        names = self._reader.names
        return names.stored if names.chosen is None else names.chosen

    @Overridable
    def kinds(self) -> dict[Hashable, str]:
        """By field, from `kinds=` and from the store. That of bare records is under None."""
        view, kinds = self._reader.view, self._reader.kinds()
        return {name_of(view, path) if path else None: str(kind) for path, kind in kinds.items()}

    @Overridable
    def metadata(self) -> dict[Any, Any]:
        return self._reader.view.metadata

    @Overridable
    def classes(self) -> list[Any] | None:
        """The names of the labels, from the source or from `metadata["classes"]`."""
        return self._once("classes", self._reader.classes)  # type: ignore[no-any-return]

    @Overridable
    def class_to_idx(self) -> dict[Any, int] | None:
        with contextlib.suppress(TypeError):  # None, or classes such as dicts that cannot be keys
            return self._once("class_to_idx", lambda: {c: i for i, c in enumerate(self.classes)})  # type: ignore[arg-type,no-any-return]
        return None

    @Overridable
    def targets(self) -> Any:
        """Each record's label: the field of that name, or else a tuple's second item."""
        if (field := self._once("label", self._reader.names.label)) is WHOLE:
            raise AttributeError("no field is named 'label', so there are no targets; use column()")
        return self._once("targets", lambda: self.column(field))

    @Overridable
    def samples(self) -> Sequence[tuple[str | None, Any]]:
        """Each record's name in its source, such as a relative path, and its target or None."""
        reader = self._reader
        if has_stored_targets(self) and (field := reader.names.label()) is not WHOLE:
            targets = self._once("lazy targets", lambda: LazyColumn(reader, field))
        else:
            targets = getattr(self, "targets", None)
        return columns.NamedTargets(reader.view, targets)

    @Overridable
    def source_index(self) -> Indices:
        """Each record's position in its source, which `build --shuffle` changes."""
        return self._once("source_index", lambda: columns.source_index(self._reader.view))  # type: ignore[no-any-return]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in assigned.FOR_EACH_RECORD and self._open_reader:
            may_be_filled = type(self) is not ArenaDataset and type(value) is list and not value
            if not may_be_filled:
                assigned.check_length(self, name, value)
        if name == "targets" and self._open_reader and _serves_stored_labels(self):
            labels.warn_if_unserved(self._reader, value)
        if name == "classes":
            self._memo.pop("class_to_idx", None)
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        view = self._reader.needed
        step = max(int(_ITERATION_STEP // max(view.mean_record_size, 512)), 1)
        length, ahead = len(self), 0
        for start in range(0, length, step):
            if not (view.core.in_memory or view.sessions or overrides_getitem(self)):
                self.prefetch(range(ahead, ahead := min(start + 2 * step, length)))
            for index in range(start, min(start + step, length)):
                yield self[index]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The samples of a batch, for DataLoader. Their cold reads are issued together."""
        wrapper, collate_fn = stock_loader.callers_use(self)
        check_targets(self)
        if wrapper is not None:
            return [wrapper[index] for index in indices]
        if not is_plain(self):
            return read_samples(self, indices)
        if collate_fn is collation.collate:
            return collation.Unread(self._builder(True), self._reader.view.core.indices(indices))
        if stock_loader.is_default_collate(collate_fn) and len(indices):
            builder = self._builder(True, like_default_collate=True)
            if builder.equals_default_collate:
                return [collation.Unread(builder, self._reader.view.core.indices(indices))]
        return read_samples(self, indices)

    def batch(self, indices: Sequence[int] | NDArray[Any]) -> Any:
        """One batch of NumPy arrays, structured like a record. Transforms do not apply.

        A field with one dtype and shape in the whole dataset is stacked; any other is a list.
        """
        return self._builder(False).read(self._reader.view.core.indices(indices))

    def column(
        self, field: Hashable = WHOLE, *, dtype: DTypeLike | None = None, missing: Any = None
    ) -> Any:
        """One field of all records: an array where a batch would stack it, or else a list.

        With `dtype` it is always an array. `missing` stands in for None and for an absent field.
        """
        return read_column(self._reader, field, dtype, missing)

    def lengths(self, field: Hashable = WHOLE) -> Indices:
        """`len` of one field of all records. For arrays and lists, the records are not read."""
        return columns.lengths(self._reader.view, self._reader.names.path(field))

    def shapes(
        self, field: Hashable = WHOLE, *, upright: bool = False, on_error: str = "raise"
    ) -> Indices:
        """N x axes: each record's array shape, or its image's height and width. Nothing is decoded.

        `upright` gives an image's size after its EXIF orientation. With `on_error="skip"`, a record
        that is damaged or lacks the field gets a row of -1.
        """
        skips = one_of("on_error", on_error, "raise", "skip") == "skip"
        upright = one_of("upright", upright, False, True)
        return shapes.shapes(self._reader.view, self._reader.names.path(field), upright, skips)

    def buffer(self, index: int, field: Hashable = WHOLE) -> memoryview:
        """The bytes of an array, text, bytes or image field: read-only, and not copied."""
        return self._reader.buffer(index, field)

    def read(self, index: int, field: Any = WHOLE, part: Any = WHOLE) -> Any:
        """A copy of `ds[index][field][part]` that reads only that part of the array."""
        return self._reader.patch(index, field, part)

    def prefetch(self, indices: Sequence[int] | NDArray[Any]) -> None:
        """Starts to read these records from disk, and returns at once."""
        core = self._reader.needed.core
        core.prefetch(core.indices(indices))

    def stats(self) -> RemoteStats:
        """What reading its URLs has cost since they were opened, here and in workers."""
        return stats_of(self._reader.view.sessions)

    def windows(
        self, field: Any = WHOLE, length: int | None = None, stride: int | None = None
    ) -> ArenaDataset:
        """A dataset of `length` rows at a time of an array field, joined across all records.

        Windows begin every `stride` rows, by default `length`. There is no short last one.
        """
        view, names = self._reader.view, self._reader.names
        if not view.schema.has_fields and field is not WHOLE and field is not None:
            field, length, stride = WHOLE, field, stride if length is None else length
        if length is None:
            raise TypeError("windows needs a field and a length")
        windows = Windows(view, names.path(field), length, length if stride is None else stride)
        return self._of_rows(windows)

    def packed(
        self,
        fields: Any = WHOLE,
        length: int | None = None,
        *,
        strategy: str = "concat",
        overflow: str = "split",
        padding: float | Mapping[Hashable, float] | None = None,
        dtype: Any = None,
        with_documents: bool = False,
    ) -> ArenaDataset:
        """A dataset of rows of `length` tokens, each a dict with `position_ids` and `seq_idx`.

        Args:
            fields: one, or a tuple of several that have one length in each record.
            strategy: "concat" cuts anywhere, and "best_fit" never cuts a document that fits a row.
            overflow: for a longer document, "split", "truncate", "drop" or "error".
            padding, dtype: for all fields, or a dict by field. Padding is 0, or -100 for "labels".
            with_documents: adds `document`, the index of each token's record.
        """
        if length is None and not self._reader.view.schema.has_fields:
            fields, length = WHOLE, None if fields is WHOLE else fields
        if length is None:
            raise TypeError("packed needs the fields and a length")
        if not is_plain(self):
            raise ValueError(
                "packed takes the stored fields, so this dataset's transform would be lost"
            )
        options = strategy, overflow, padding, dtype, with_documents
        return self._of_rows(packing.packed(self._reader.names, fields, length, *options))

    def with_columns(self, /, *datasets: ArenaDataset, **columns: Any) -> Self:
        """A dataset with more fields: all of each dataset's, and one for each keyword.

        A keyword takes an array, a list or a dataset, with an item for each record. A field that
        exists is replaced. No stored record is copied.
        """
        given = [*((None, dataset) for dataset in datasets), *columns.items()]
        added = [(name, _as_column(name, value, self._reader.view)) for name, value in given]
        if not added:
            raise TypeError("with_columns needs a dataset, or a keyword such as score=array")
        joined = self._with(combining.with_columns(self._reader, added))
        field = self._reader.names.label()
        for name, value in reversed(given):
            if field == name or (name is None and type(field) is str and field in value.fields):
                labels.follow_new_labels(joined, value, self._reader, joined._reader)
                break
        return joined

    def remove_columns(self, column_names: Hashable | Sequence[Hashable]) -> Self:
        """A dataset without one field, or a list of them. Dicts stay dicts; nothing is copied."""
        names = column_names if isinstance(column_names, list | tuple | set) else [column_names]
        return self._with(combining.without_columns(self._reader, list(names)))

    def split(self, size: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Two datasets, of which the second has `size` random records: a share, or a number.

        The same seed gives the same split everywhere. Records keep their order.
        """
        is_second = tables.random_mask(len(self), size, seed)
        return self._index_by_other(~is_second), self._index_by_other(is_second)

    def close(self) -> None:
        """Lets go of the files. Arrays, and datasets taken from this one, stay valid."""
        if reader := vars(self).pop("_open_reader", None):
            reader.close()
        vars(self).pop("_memo", None)
        self._detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_memo"}
        return state | {"_open_reader": copy.copy(self._reader)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(old_pickles.upgraded(state))
        self._attach_reader()

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self),), self.__getstate__()

    def __add__(self, other: Any) -> Any:
        from torch.utils.data import ConcatDataset

        return ConcatDataset([self, other])  # type: ignore[list-item]

    def __repr__(self) -> str:
        if self._open_reader is None:
            return f"<{type(self).__name__}, closed>"
        first, *more = self._reader.view.shards
        where = repr(os.path.basename(first.path)) + (f" and {len(more):,} more" if more else "")
        return f"<{type(self).__name__} of {len(self):,} records in {where}>"

    @property
    def _reader(self) -> Reader:
        if self._open_reader is None:
            raise ValueError("the dataset is closed")
        return self._open_reader

    @cached_property
    def _memo(self) -> dict[Hashable, Any]:
        """What is made on demand, and so never copied or pickled."""
        return {}

    def _once(self, name: Hashable, make: Callable[[], Any]) -> Any:
        return self._memo[name] if name in self._memo else self._memo.setdefault(name, make())

    def _builder(self, as_tensors: bool, like_default_collate: bool = False) -> BatchBuilder:
        if (builder := self._memo.get(key := (as_tensors, like_default_collate))) is None:
            builder = BatchBuilder(self._reader, as_tensors, (), None, like_default_collate)
            self._memo[key] = builder
        return builder

    def _configure(self, transforms: Transforms) -> None:
        """A subclass may assign a transform before it calls `__init__`."""
        if self._open_reader and transforms:
            transforms.check(self._reader)
        self._given_transforms = transforms
        if self._open_reader:
            self._attach_reader()

    def _attach_reader(self) -> None:
        reader, finish = self._reader, self._given_transforms.after(self._reader)
        self._attach(
            reader.needed.core, reader.fields, reader.decoding.on_image, _copies(self), finish
        )

    def _of_rows(self, view: View) -> ArenaDataset:
        state = {"_open_reader": Reader(view), "_writable_option": self._writable_option}
        return _made(ArenaDataset, state)

    def _with(self, reader: Reader, **changes: Any) -> Self:
        """A copy, made as a pickle is, so that a subclass can take part."""
        return _made(type(self), self.__getstate__() | changes | {"_open_reader": reader})

    def _index_by_other(self, key: Any) -> Any:
        """What `ds[key]` gives for a key that is not a plain integer."""
        view = self._reader.view
        if isinstance(key, np.bool_) or (hasattr(key, "__index__") and not getattr(key, "ndim", 0)):
            return super().__getitem__(as_index(key))
        if isinstance(key, str | bytes | float | None):
            hint = f"; for a field, use ds.column({key!r})" if isinstance(key, str) else ""
            raise TypeError(f"indices must be integers or slices, not {type(key).__name__}{hint}")
        if not isinstance(key, slice):
            key = view.core.indices(
                list(key) if isinstance(key, Iterator) else unmasked(key, len(view))
            )
        assigned.check_lengths(self)
        shares = assigned.shares(self, len(view), key)
        return self._with(self._reader.over(Selected(view, key)), **shares)


def reader_of(dataset: ArenaDataset) -> Reader:
    """The way in for the rest of dlstore."""
    return dataset._reader


def is_plain(dataset: ArenaDataset) -> bool:
    """Whether samples are the stored records, so that the C gather can stand in for them."""
    return not dataset._given_transforms and not overrides_getitem(dataset)


def has_own_items(dataset: ArenaDataset) -> bool:
    """Whether a subclass's code makes the samples."""
    return overrides_getitem(dataset) or type(dataset).__getitems__ is not ArenaDataset.__getitems__


def has_stored_targets(dataset: ArenaDataset) -> bool:
    """Whether nobody has given it others, nor has the array, in which they could be changed."""
    is_held = "targets" in vars(dataset) or "targets" in dataset._memo
    return not is_held and type(dataset).targets is ArenaDataset.targets


def check_targets(dataset: ArenaDataset) -> None:
    """Before loading: the array that `targets` gave may have been changed in place."""
    memo = dataset._memo
    if "targets" in memo and "targets checked" not in memo and "targets" not in vars(dataset):
        memo["targets checked"] = True
        if _serves_stored_labels(dataset):
            labels.warn_if_unserved(dataset._reader, memo["targets"])


def fetch(dataset: ArenaDataset, indices: Any) -> None:
    core = dataset._reader.needed.core
    with contextlib.suppress(IndexError, TypeError, ValueError):  # a subclass's own indices
        core.fetch(core.indices(indices))


def read_samples(dataset: ArenaDataset, indices: Any) -> list[Any]:
    """A list of samples, whose arrays are all writable."""
    reader, transforms, copies = dataset._reader, dataset._given_transforms, _copies(dataset)
    if overrides_getitem(dataset):
        fetch(dataset, indices)
        samples = [dataset[index] for index in indices]
    else:
        core, copies = reader.needed.core, copies or not transforms
        core.fetch(indices := core.indices(indices))
        samples = core.values(indices, reader.fields, reader.decoding.on_image, copies)
        if (finish := transforms.after(reader)) is None:
            untransformed = collation.Untransformed(samples)
            untransformed.builder = functools.partial(dataset._builder, True)
            return untransformed
        for row, sample in enumerate(samples):
            try:
                samples[row] = finish(sample)
            except Exception as error:
                note_record(error, int(indices[row]), core.describe(indices[row]))
                raise
    return samples if copies else map_deeply(samples, np.ndarray, owned)


def _serves_stored_labels(dataset: ArenaDataset) -> bool:
    changes_them = dataset.target_transform is not None or dataset.transforms is not None
    return not (changes_them or has_own_items(dataset) or numbers_itself(dataset))


def _copies(dataset: ArenaDataset) -> bool:
    option = dataset._writable_option
    return not is_plain(dataset) if option is None else bool(option)


def _blank(kind: type[Dataset]) -> Dataset:
    return kind.__new__(kind)


def _made(kind: type[Dataset], state: dict[str, Any]) -> Dataset:
    dataset = _blank(kind)
    dataset.__setstate__(state)
    return dataset


def _as_part(item: Any, opening: tuple[str, bool, Settings]) -> ArenaDataset:
    if not isinstance(item, ArenaDataset):
        return ArenaDataset(Storage.open([item], *opening))
    if overrides_getitem(item):
        raise TypeError(f"{type(item).__name__}'s own __getitem__ would be lost; use ConcatDataset")
    assigned.check_lengths(item)
    return item


def _as_column(name: str | None, given: Any, base: View) -> Reader:
    subject = "the dataset to add" if name is None else f"the column {name!r}"
    if not isinstance(given, ArenaDataset) and name is None:
        raise TypeError(f"with_columns(name=...) takes a column, such as a {type(given).__name__}")
    if isinstance(given, ArenaDataset) and not is_plain(given):
        raise ValueError(f"{subject} has a transform or its own __getitem__, which would be lost")
    reader = (
        given._reader if isinstance(given, ArenaDataset) else tables.column_reader(given, subject)
    )
    if len(reader.view) != len(base):
        message = f"{subject} has {len(reader.view):,} items, for {len(base):,} records"
        if isinstance(given, ArenaDataset) and "made_from" in reader.view.manifest:
            message += "; source[made.source_index] has the record that each was made from"
        raise ValueError(message)
    if isinstance(given, ArenaDataset):
        lineage.check_join(base, reader.view, subject)
    return reader


def _split_options(kind: type, options: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, bool]]:
    """Takes the Writer's options out, and gives them and how to open the result."""
    writing = {name: options.pop(name) for name in writer.OPTIONS if name in options}
    # A misspelt option should be found before the records are packed, not after.
    inspect.signature(kind).bind("path", **options)
    return writing, (options.get("io", "auto"), options.get("verify", True))


def _as_list(storage: Storage) -> Storage:
    storage.stands_for_a_list = True
    return storage
