"""What a dataset can tell of itself and its files, as distinct from serving samples."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import os
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from dlstore import _core
from dlstore.images import ImageFile
from dlstore.reading import columns
from dlstore.reading.fields import FieldNames
from dlstore.selection import Indices, Selection
from dlstore.store.schema import Schema
from dlstore.store.shards import Shard
from dlstore.store.storage import Storage, class_list
from dlstore.support.lazy import cached_property

Value = TypeVar("Value")


class Overridable(Generic[Value]):
    """A property that an instance may assign over, as subclasses of torchvision's datasets do."""

    def __init__(self, get: Callable[[Any], Value]) -> None:
        self._get = get
        self.__doc__ = get.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        return self if instance is None else self._get(instance)  # type: ignore[return-value]


class Inspection(_core.Records):
    """The part of ArenaDataset that describes it. The private names serve the other modules."""

    _open_storage: Storage | None = None
    _selection: Selection
    _chosen_fields: tuple[Hashable, ...] | None

    @Overridable
    def fields(self) -> tuple[Hashable, ...]:
        """The keys of dict records, or the names or positions of tuples; empty for bare values."""
        return self._field_names.stored if self._chosen_fields is None else self._chosen_fields

    @Overridable
    def metadata(self) -> dict[Any, Any]:
        return self._storage.metadata

    @Overridable
    def classes(self) -> list[Any] | None:
        """The names of the labels, from the source or from `metadata["classes"]`."""
        if "classes" not in self._known_facts:
            stored = self._manifest.get("classes")
            named = self._storage.metadata.get("classes") if stored is None else stored
            self._known_facts["classes"] = class_list(named)
        return self._known_facts["classes"]  # type: ignore[no-any-return]

    @Overridable
    def class_to_idx(self) -> dict[Any, int] | None:
        if "class_to_idx" not in self._known_facts and (classes := self.classes) is not None:
            with contextlib.suppress(TypeError):  # classes such as dicts cannot be keys
                self._known_facts["class_to_idx"] = {name: i for i, name in enumerate(classes)}
        return self._known_facts.get("class_to_idx")

    @Overridable
    def source_index(self) -> Indices:
        """Each record's position in its source, which `build --shuffle` changes."""
        if "source_index" not in self._known_facts:
            self._known_facts["source_index"] = columns.origins(self._storage, self._selection)
        return self._known_facts["source_index"]  # type: ignore[no-any-return]

    @cached_property
    def _known_facts(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _field_names(self) -> FieldNames:
        return FieldNames(self._storage, self._chosen_fields)

    @property
    def _storage(self) -> Storage:
        if self._open_storage is None:
            raise ValueError("the dataset is closed")
        return self._open_storage

    @property
    def _schema(self) -> Schema:
        return self._storage.schema

    @property
    def _manifest(self) -> dict[str, Any]:
        return self._storage.manifest

    @property
    def _shards(self) -> list[Shard]:
        return self._storage.shards

    @property
    def _mean_record_size(self) -> float:
        return self._storage.mean_record_size

    @property
    def _in_memory(self) -> bool:
        return self._arena.in_memory

    @property
    def _digest(self) -> bytes:
        selection = self._selection
        hasher = hashlib.blake2b(self._storage.digest, digest_size=16)
        hasher.update(repr(selection).encode() if isinstance(selection, range) else selection.data)
        return hasher.digest()

    def _arena_number(self, index: int) -> int:
        """The arena's number for a position in the dataset."""
        return int(self._locate([operator.index(index)])[0])

    def _name(self, index: int) -> str | None:
        return columns.source_name(self._arena, self._arena_number(index))

    def _stored(self, index: int, keep_links: bool = False) -> Any:
        """The record as a Writer would take it again. A linked file is read unless `keep_links`."""
        on_link = (
            functools.partial(_link, self._manifest["link_root"])
            if keep_links and "link_root" in self._manifest
            else None
        )
        return self._arena.values(
            self._locate([index]), None, ImageFile._marked, False, None, on_link
        )[0]


def _link(root: str, path: bytes, size: int, modified_ns: int, mode: str) -> ImageFile:
    return ImageFile._linked(os.fsdecode(path), size, modified_ns, mode, root)
