"""Writing a store."""

from __future__ import annotations

import errno
import os
import threading
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

from dlstore import _core
from dlstore.remote.urls import Url
from dlstore.store import outputs
from dlstore.store.inferred_kinds import InferredKinds
from dlstore.store.kinds import KindCheck, by_path, for_manifest
from dlstore.store.shards import NO_SET, PathLike, ShardPlace, absolute
from dlstore.store.storage import Storage
from dlstore.support.callers import warn
from dlstore.support.text import listed
from dlstore.values.encoding import as_plain, refusal
from dlstore.values.kinds import parse_kinds

# dls_destination, in csrc/write/draft.h.
_CREATE, _REPLACE, _UNNAMED, _IN_MEMORY = range(4)

_EXISTS = "File exists; pass overwrite=True to replace it"

OPTIONS = ("compression", "names", "metadata")


class Writer:
    """Writes records to a store, which appears at `path` complete or not at all.

    Leaving the `with` block commits the store; an exception discards it.

    Args:
        compression: None or "lz4".
        names: for the positions of records that are tuples.
        metadata: a dict of anything that a record can hold; it becomes `ds.metadata`.
        overwrite: whether to replace an existing file, which stays as it is until the commit.
        kinds: what fields are to ops, as for `ArenaDataset`; the store carries them. A record
            that does not fit them is refused. A tv_tensor's type gives its field a kind too.
        storage_options: for a `path` that is a URL, as for `ArenaDataset`. The store is packed in
            a local file without a name, and uploaded by the commit.
    """

    _draft: _core.Writer | None = None
    _url: Url | None = None
    #: A complete store whose upload has yet to succeed.
    _unsent: _core.Writer | None = None

    def __init__(
        self,
        path: PathLike,
        compression: str | None = None,
        names: Sequence[str] | None = None,
        metadata: Mapping[Any, Any] | None = None,
        overwrite: bool = False,
        *,
        kinds: Mapping[Any, str] | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        place = outputs.parse_output(path, storage_options)
        if isinstance(place, str):
            destination = _REPLACE if overwrite else _CREATE
            self._begin(absolute(place), destination, compression, names, metadata, kinds)
            return
        if outputs.object_exists(place) and not overwrite:
            raise FileExistsError(errno.EEXIST, _EXISTS, str(place))
        outputs.probe(place)
        self._begin(outputs.scratch_folder(), _UNNAMED, compression, names, metadata, kinds)
        self.path, self._url, self._overwrite = str(place), place, overwrite

    def _begin(
        self,
        path: str,
        destination: int,
        compression: str | None = None,
        names: Sequence[str] | None = None,
        metadata: Mapping[Any, Any] | None = None,
        kinds: Mapping[Any, str] | str | None = None,
    ) -> None:
        if compression not in (None, "lz4"):
            raise ValueError(f"compression must be None or 'lz4', not {compression!r}")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
        self.path = path
        #: It may be changed until the writer is closed.
        self.metadata: dict[Any, Any] = dict(metadata or {})
        check_storable(self.metadata, "the metadata")
        self._names = None if names is None else _checked_names(names)
        self._manifest: dict[str, Any] = {"names": self._names} if self._names else {}
        self._kinds = None
        if found := by_path(parse_kinds(kinds), self._names):
            self._kinds = KindCheck(found, self._names, required=list(found))
            self._manifest["kinds"] = for_manifest(found, self._names)
        self._inferred = InferredKinds(found, self._names, warn)
        self._place = ShardPlace(NO_SET, 0, 1)
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self._totals = (0, 0)
        try:
            self._draft = _core.Writer(os.fsencode(path), destination, compression == "lz4")
        except FileExistsError:
            raise FileExistsError(errno.EEXIST, _EXISTS, path) from None

    def add(self, record: Any) -> None:
        """Appends a record. After a TypeError or ValueError, the writer is as it was before."""
        self._add(record, None, None)

    def extend(self, records: Iterable[Any]) -> None:
        """Appends each record of an iterable, or of a map-style Dataset."""
        # Iterating these gives keys, characters or column names, and would lose the data.
        if isinstance(records, Mapping | str | bytes) or hasattr(records, "iterrows"):
            raise TypeError(
                f"expected an iterable of records, not one {type(records).__name__}; for a dict "
                "pass its .values() or .items(), and for a DataFrame its .to_dict('records')"
            )
        if not hasattr(records, "__iter__") and hasattr(records, "__len__"):
            dataset: Any = records
            records = (dataset[index] for index in range(len(dataset)))
        for record in records:
            self._add(record, None, None)

    def _add(self, record: Any, source_index: int | None, name: str | None) -> None:
        trail: list[Hashable] = []
        with self._lock:
            core = self._open_core()
            number = core.count() if source_index is None else source_index
            try:
                if self._names:
                    record = record if type(record) is tuple else as_plain(record)
                    if type(record) is not tuple or len(record) != len(self._names):
                        raise ValueError(f"names= asks for a tuple of {len(self._names)} values")
                if self._kinds:
                    self._kinds.check_record(record)
                    self._kinds.check_fields()
                encoded_name = name.encode("utf-8", "surrogateescape") if name else b""
                core.add(record, number, encoded_name, trail)
            except (TypeError, ValueError) as error:
                raise refusal(error, f"record {number}", trail) from None
            if source_index is None:  # A build notes them itself, before it shuffles.
                self._inferred.note(record)

    def close(self) -> None:
        """Commits the store. Closing again does nothing, except repeat an upload that failed."""
        if self._draft is not None:
            self._commit()
        with self._lock:
            if self._url and self._unsent and self._owner == os.getpid():
                outputs.upload(self._unsent.descriptor(), self._url, self._overwrite)
                self._unsent = None

    def abort(self) -> None:
        """Discards all that was written."""
        with self._lock:
            self._let_go()

    def _commit(self) -> _core.Writer:
        trail: list[Hashable] = []
        with self._lock:
            core = self._open_core()
            if self._kinds:
                self._kinds.check_fields(is_last=True)
            if inferred := for_manifest(self._inferred.kinds(), self._names):
                given = self._manifest.get("kinds", ())
                self._manifest["kinds"] = list((dict(inferred) | dict(given)).items())
            link_root = os.fsencode(self._manifest.get("link_root", ""))
            try:
                core.commit(self._manifest, self.metadata, link_root, self._place, trail)
            except (TypeError, ValueError) as error:
                raise refusal(error, "the metadata", trail) from None
            except OSError:
                self._let_go()
                raise
            self._let_go()
            self._unsent = core if self._url else None
        return core

    def _let_go(self) -> None:
        self._totals = len(self), self.nbytes
        self._draft = self._unsent = None

    def _open_core(self) -> _core.Writer:
        if self._draft is None:
            raise ValueError(f"the writer of {self.path} is closed")
        if self._owner != os.getpid():
            raise RuntimeError("a Writer belongs to the process that made it; write a store each")
        return self._draft

    @property
    def nbytes(self) -> int:
        """The size of the store so far."""
        return self._totals[1] if self._draft is None else self._draft.size()

    def __len__(self) -> int:
        return self._totals[0] if self._draft is None else self._draft.count()

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self.close()
        finally:
            self.abort()

    def __del__(self) -> None:
        if self._draft is not None and len(self) and self._owner == os.getpid():
            message = f"a Writer was never closed, so nothing was stored at {self.path}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class StoreWriter(Writer):
    """With the members that dlstore's own builds need, and users do not."""

    add_entry = Writer._add

    @classmethod
    def temporary(cls, folder: PathLike | None, **options: Any) -> Self:
        """A store without a name, in `folder` or else in memory. `finish` opens it."""
        writer = cls.__new__(cls)
        place = ("<memory>", _IN_MEMORY) if folder is None else (absolute(folder), _UNNAMED)
        writer._begin(*place, **options)
        return writer

    @property
    def manifest(self) -> dict[str, Any]:
        return self._manifest

    def set_place(self, place: ShardPlace) -> None:
        self._place = place

    def finish(self, io: str = "auto", verify: bool = True) -> Storage:
        core = self._commit()
        return Storage([self.path], io, verify, core.descriptor())


def check_storable(value: object, subject: str) -> None:
    trail: list[Hashable] = []
    try:
        _core.check_storable(value, trail)
    except (TypeError, ValueError) as error:
        raise refusal(error, subject, trail) from None


def _checked_names(names: Sequence[str]) -> list[str]:
    checked = [] if isinstance(names, str) else list(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in checked):
        raise TypeError(f"names must be a sequence of strings, not {names!r:.200}")
    if len(set(checked)) != len(checked):
        repeated = (name for name, count in Counter(checked).items() if count > 1)
        raise ValueError(f"names must all differ, but these repeat: {listed(repeated)}")
    return [str(name) for name in checked]
