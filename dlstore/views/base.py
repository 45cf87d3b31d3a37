"""The view interface. csrc/view/view.h has the half that reads records."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.remote.session import Session
from dlstore.store.schema import Path, Schema
from dlstore.store.shards import Shard
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Indices, Selection, as_indices
from dlstore.values.kinds import Kind

Found = TypeVar("Found", bound="View")


class Piece(NamedTuple):
    """Some of the records that were asked for, in the view that holds their field."""

    view: View
    path: Path
    indices: Selection
    #: Their places among those that were asked for.
    at: slice | Indices = slice(None)


class View:
    """Numbered records. Views nest, and never change.

    A kind of view makes its `core`, and overrides what it does not share with its first source.
    """

    def __init__(self, core: _core.View, sources: tuple[View, ...], *arguments: Any) -> None:
        """`arguments` make the same view again."""
        self.core, self.sources, self._arguments = core, sources, arguments

    def __len__(self) -> int:
        return len(self.core)

    @cached_property
    def schema(self) -> Schema:
        """Of whole stores, so that a selection has the same batches. See survey.py for its own."""
        return self.sources[0].schema

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self.sources[0].manifest

    @cached_property
    def metadata(self) -> dict[Any, Any]:
        return self.sources[0].metadata

    @cached_property
    def stated_metadata(self) -> dict[Any, Any]:
        """The part that users gave, as opposed to what sources record about themselves."""
        keys = {key for source in self.sources for key in source.stated_metadata}
        return {key: self.metadata[key] for key in keys and self.metadata if key in keys}

    @cached_property
    def kinds(self) -> dict[Path, Kind]:
        """Those that its stores carry."""
        return self.sources[0].kinds if self.sources else {}

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        """By name, where its records are tuples with names."""
        names = self.manifest.get("names") or ()
        return {name: at for at, name in reversed(list(enumerate(names)))}

    @cached_property
    def shards(self) -> list[Shard]:
        return list({id(s): s for source in self.sources for s in source.shards}.values())

    @cached_property
    def sessions(self) -> list[Session]:
        """Those of its remote stores."""
        return list(dict.fromkeys(s for source in self.sources for s in source.sessions))

    @cached_property
    def mean_record_size(self) -> float:
        """The bytes that are read for a record. A block shuffle's order depends on it."""
        return self.sources[0].mean_record_size

    @cached_property
    def digest(self) -> bytes:
        """Of the view that `selected` gives. Use `fingerprint` to tell datasets apart."""
        return hash_of(*(source.fingerprint for source in self.sources))

    @cached_property
    def fingerprint(self) -> bytes:
        """Default seeds and saved sampler states depend on it, so it must never change."""
        whole, chosen = self.selected()
        hasher = hashlib.blake2b(whole.digest, digest_size=16)
        hasher.update(repr(chosen).encode() if isinstance(chosen, range) else chosen.data)
        return hasher.digest()

    def find(self, kind: type[Found]) -> Iterator[Found]:
        """The views of that kind that it is made of, itself included."""
        if isinstance(self, kind):
            yield self
        for source in self.sources:
            yield from source.find(kind)

    def selected(self) -> tuple[View, Selection]:
        """A view that is no selection, and which of its records these are."""
        return self, range(len(self))

    def pieces(self, path: Path | None, indices: Selection) -> Iterator[Piece]:
        """Follows a field of some records down to the views that hold it; there is always one.

        Without a path, it follows the records themselves, and of a join its first source.
        """
        yield Piece(self, path or (), indices)

    def runs(self, path: Path, records: range) -> Iterator[tuple[View, Path, range]]:
        """As `pieces`, for consecutive records, but only as far as they stay so. It never makes an
        array of them."""
        yield self, path, records

    def narrowed(self, paths: Sequence[Path]) -> View:
        """A view to read just these fields from, without the stores that hold only others."""
        return self

    def stored_column(self, path: Path, indices: Selection) -> NDArray[Any] | None:
        """Each record's number, or its length, if that can be had without reading the records."""
        return None

    def source_index(self, indices: Selection) -> Indices:
        return as_indices(indices)

    def __deepcopy__(self, memo: object) -> View:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


def overlaps(records: range, lengths: Iterable[int]) -> Iterator[tuple[int, range]]:
    """Of parts that follow each other, those that consecutive records lie in, and where."""
    start, stop = records.start, records.stop
    for number, length in enumerate(lengths):
        if own := range(length)[max(start, 0) : max(stop, 0)]:
            yield number, own
        start, stop = start - length, stop - length


def hash_of(*parts: object) -> bytes:
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        hasher.update(part.data if isinstance(part, np.ndarray) else repr(part).encode())
    return hasher.digest()
