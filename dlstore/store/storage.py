"""The open files behind a dataset. Slices of it share them, and a pickle reopens them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.errors import CorruptError, FormatError
from dlstore.remote.session import Session, Settings
from dlstore.remote.urls import Url, is_url
from dlstore.store import handles, metadata, remote, set_index, soundness
from dlstore.store.kinds import path_of
from dlstore.store.remote import RemoteFile
from dlstore.store.schema import Path, Schema, merge_all, parse_schema, without_optional
from dlstore.store.set_index import Opening
from dlstore.store.shards import (
    NO_SET,
    PathLike,
    Shard,
    absolute,
    find_files,
    in_complete_sets,
    marker_name,
)
from dlstore.support.files import open_regular
from dlstore.support.lazy import cached_property

Place = PathLike | Url
File = str | RemoteFile

_ACCESS = {"auto": 0, "mmap": 1, "read": 2}

# Page tables cost each process 1/512 of what it touches: 256 MiB a worker at this size.
LARGEST_MAPPED = 128 << 30


class Storage:
    #: Whether it comes from `from_records` or `cached`, whose samples are copies by default.
    stands_for_a_list = False

    def __init__(self, files: Sequence[File], io: str, verify: bool, descriptor: int = -1) -> None:
        if io not in _ACCESS:
            raise ValueError(f"io must be 'auto', 'mmap' or 'read', not {io!r}")
        paths = [file for file in files if isinstance(file, str)]
        if io == "auto" and descriptor < 0 and sum(map(os.path.getsize, paths)) > LARGEST_MAPPED:
            io = "read"
        sources = tuple(_source_of(file, descriptor) for file in files)
        self.core = _core.open_shards(sources, _ACCESS[io], verify)
        self.shards = [Shard(_path_of(f), *self.core.header(i)) for i, f in enumerate(files)]
        self._files = files
        #: That of its remote files, if it has any.
        self.session = next((f.session for f in files if isinstance(f, RemoteFile)), None)
        self.io, self.verify, self.is_unnamed = io, verify, descriptor >= 0

    @classmethod
    def open(
        cls,
        path: Place | Iterable[Place],
        io: str,
        verify: bool,
        remote: Settings = Settings(),  # noqa: B008
        warns: bool = True,
    ) -> Storage:
        files, are_sets = _find(path, remote)
        storage = cls(files, io, verify)
        if are_sets:
            by_path = {_path_of(file): file for file in files}
            try:
                ordered = in_complete_sets(storage.shards, lambda s: _is_coming(s, by_path[s.path]))
            except FormatError:
                # An append may have ended, and removed its marker, since the folder was listed.
                is_one_set = storage.shards[0].set_name == storage.shards[-1].set_name
                if is_one_set or set(map(_path_of, _find(path, remote)[0])) <= by_path.keys():
                    raise
                return cls.open(path, io, verify, remote, warns)
            if ordered != storage.shards:
                del storage  # gives its descriptors back first
                storage = cls([by_path[shard.path] for shard in ordered], io, verify)
        if len(storage.ends) > 1:
            storage._check_agreement()
        if len(storage.ends) > 1 and warns:
            with contextlib.suppress(CorruptError):  # It is for `ds.metadata` to say so.
                parts = ((storage.shards[n].path, storage._stated(n)) for n in storage.ends)
                metadata.warn_if_different(parts)
        return storage

    @property
    def urls(self) -> list[Url | None]:
        return [None if isinstance(file, str) else file.url for file in self._files]

    def opening(self, shard: int) -> Opening:
        """What a set's index holds of it."""
        if isinstance(file := self._files[shard], RemoteFile):
            return file.opening._replace(sections=self.core.opening(shard))
        with open_regular(file) as opened:
            header = set_index.trimmed(opened.read(set_index.PAGE))
        if self.shards[shard].digest not in header:
            raise CorruptError(f"{file} was replaced after it was opened")
        return Opening(os.path.basename(file), header, self.core.opening(shard))

    def length_sums(self) -> list[bytes]:
        """For each shard, its `Opening.sums`."""
        found, parts = [], []
        for number, (shard, schema) in enumerate(zip(self.shards, self.shard_schemas, strict=True)):
            fields = [f for f in (schema, *schema.children.values()) if f.kind in ("array", "list")]
            offsets = [field.column for field in fields if field.column is not None]
            found.append(pairs := np.array([(at, 0) for at in offsets], np.uint64).reshape(-1, 2))
            for at, pair in zip(offsets, pairs, strict=True):
                parts.append((number, "columns", at + 8 * (shard.count - 1), pair[1:]))
        self.read_sections(parts)
        return [pairs.tobytes() for pairs in found]

    def known_sum(self, shard: int, column: int) -> int | None:
        """Of a column of lengths, if the set's index has it."""
        sums = b"" if isinstance(file := self._files[shard], str) else file.opening.sums
        return dict(struct.iter_unpack("<qq", sums[: len(sums) // 16 * 16])).get(column)

    def read_sections(self, parts: Sequence[tuple[int, str, int, NDArray[Any]]]) -> None:
        """Fills each array from a shard's section, at an offset. Remote ones come together."""
        fetched = 0
        for at, (shard, section, offset, out) in enumerate(parts):
            if self.session and at == fetched:
                rest = itertools.islice(parts, at, None)
                sizes = itertools.accumulate(part[3].nbytes + 16384 for part in rest)
                fetched += len(list(itertools.takewhile((self.session.room // 4).__gt__, sizes)))
                self.core.fetch_sections([(*p[:3], p[3].nbytes) for p in parts[at:fetched]])
                fetched = max(fetched, at + 1)
            self.core.read_section(shard, section, offset, out.view(np.uint8))

    @cached_property
    def digest(self) -> bytes:
        return hashlib.blake2b(b"".join(s.digest for s in self.shards), digest_size=16).digest()

    @cached_property
    def mean_record_size(self) -> float:
        size = sum(s.raw_size if s.linked else s.stored_size for s in self.shards)
        return size / max(len(self.core), 1)

    @property
    def schema(self) -> Schema:
        return self._schemas[0]

    @property
    def shard_schemas(self) -> list[Schema]:
        """Without optional fields, which have no column. Each shard may have thousands."""
        return self._schemas[1]

    @cached_property
    def _schemas(self) -> tuple[Schema, list[Schema]]:
        kept: list[Schema] = []

        def each() -> Iterator[Schema]:
            for schema in map(self._schema_of, range(len(self.shards))):
                kept.append(without_optional(schema))
                yield schema

        return merge_all(each()), kept

    @cached_property
    def manifest(self) -> dict[str, Any]:
        manifest = self._merged("manifest")
        if "kinds" in manifest:
            manifest["kinds"] = self._agreed_kinds()
        return manifest

    @cached_property
    def metadata(self) -> dict[Any, Any]:
        return self._merged("metadata")

    @cached_property
    def stated_metadata(self) -> dict[Any, Any]:
        return {key: value for number in self.ends for key, value in self._stated(number).items()}

    def _stated(self, shard: int) -> dict[Any, Any]:
        return metadata.stated(self.document(shard, "metadata"), self.document(shard, "manifest"))

    def document(self, shard: int, section: str) -> dict[Any, Any]:
        document = self.core.document(shard, section)
        if type(document) is not dict or (
            section == "manifest" and not soundness.is_manifest(document)
        ):
            raise CorruptError(f"{self.shards[shard].path}: malformed data: the {section}")
        return document

    def _schema_of(self, number: int) -> Schema:
        shard, rows = self.shards[number], self.core.document(number, "schema")
        try:
            soundness.check_schema_rows(rows)
            schema = parse_schema(rows)
            soundness.check_schema(schema, shard)
        except (TypeError, ValueError, LookupError, OverflowError, CorruptError) as error:
            raise CorruptError(f"{shard.path}: malformed data: the schema: {error}") from None
        return schema

    @cached_property
    def ends(self) -> list[int]:
        """The last shard of each set, which alone has the final metadata of its source."""
        ids = [shard.set_id for shard in self.shards]
        return [
            i for i, set_id in enumerate(ids) if set_id == NO_SET or ids[i + 1 : i + 2] != [set_id]
        ]

    def _merged(self, section: str) -> dict[Any, Any]:
        documents = (self.document(number, section) for number in self.ends)
        return {key: value for document in documents for key, value in document.items()}

    def labelling(self, shard: int) -> dict[str, Any]:
        manifest = self.document(shard, "manifest")
        classes = manifest.get("classes")
        if classes is None:
            classes = self.document(shard, "metadata").get("classes")
        return {"class lists": class_list(classes), "field names": manifest.get("names")}

    def _check_agreement(self) -> None:
        first, *others = self.ends
        expected = self.labelling(first) if others else {}
        for number in others:
            for what, found in self.labelling(number).items():
                if repr(found) != repr(expected[what]):
                    raise FormatError(
                        f"{self.shards[first].path} and {self.shards[number].path} have different "
                        f"{what}, so they cannot be one dataset; open them separately"
                    )
        if others:
            self._agreed_kinds()

    def _agreed_kinds(self) -> list[tuple[Any, str]]:
        """A store that gives a field no kind takes that of the others."""
        found: dict[Path, tuple[Any, str, int]] = {}
        for number in self.ends:
            manifest = self.document(number, "manifest")
            for field, kind in manifest.get("kinds", ()):
                path = path_of(field, manifest.get("names"))
                _, expected, first = found.setdefault(path, (field, kind, number))
                if kind != expected:
                    subject = f"the field {field!r} is" if path else "the records are"
                    raise FormatError(
                        f"{subject} {expected!r} in {self.shards[first].path} and {kind!r} in "
                        f"{self.shards[number].path}, so they cannot be one dataset; open them "
                        "separately, or build one again with other --kinds"
                    )
        return [(field, kind) for field, kind, _ in found.values()]

    def __deepcopy__(self, memo: object) -> Storage:
        return self

    def __reduce__(self, is_sent: bool = False) -> tuple[Any, ...]:
        # With all that opening reads, so that workers make no request for it.
        paths = [
            file if isinstance(file, str) else file._replace(opening=self.opening(shard))
            for shard, file in enumerate(self._files)
        ]
        if not self.is_unnamed:
            return _reopen, (paths, self.io, self.verify, self.digest)
        shard, contents = self.shards[0], functools.partial(self.core.contents, 0)
        made = handles.make(self, shard.descriptor, shard.file_size, contents, is_sent)
        return _reopen_unnamed, (made, paths, self.io, self.verify, self.digest)


ForkingPickler.register(Storage, lambda storage: storage.__reduce__(is_sent=True))


def class_list(found: object) -> list[Any] | None:
    """None for whatever else a user may keep under "classes", such as their number."""
    if isinstance(found, np.ndarray) and found.ndim == 1:
        return list(found.tolist())
    return list(found) if isinstance(found, list | tuple) else None


def _find(path: Place | Iterable[Place], settings: Settings) -> tuple[Sequence[File], bool]:
    """The files, and whether they were searched for, and so must make whole sets."""
    given: Any = path
    if is_url(given):
        url = Url.parse(given, settings.storage_options)
        return remote.find(Session.open(settings), url)
    if isinstance(given, str | bytes | os.PathLike):
        return find_files(given)  # type: ignore[arg-type]
    if not isinstance(given, Iterable):
        raise TypeError(f"expected a path or a list of paths, not {type(path).__name__}")
    given = list(given)
    if not all(isinstance(item, str | bytes | os.PathLike | Url) for item in given):
        raise TypeError("expected paths; for records, use ArenaDataset.from_records")
    places = [Url.parse(p, settings.storage_options) if is_url(p) else absolute(p) for p in given]
    # All that a folder holds is a natural list to give.
    if not (places := [p for p in places if not set_index.is_index(os.path.basename(str(p)))]):
        raise ValueError("a set's index is no store" if given else "the list of stores is empty")
    urls = [place for place in places if isinstance(place, Url)]
    greeted = iter(remote.greet(Session.open(settings), urls) if urls else ())
    return [next(greeted) if isinstance(place, Url) else place for place in places], False


def _is_coming(shard: Shard, file: File) -> bool:
    name = marker_name(os.path.basename(shard.set_name))
    if isinstance(file, str):
        return os.path.exists(os.path.join(os.path.dirname(file), name))
    with contextlib.suppress(OSError):
        file.session.download(file.url.parent / name, BytesIO())
        return True
    return False


def _path_of(file: File) -> str:
    return file if isinstance(file, str) else str(file.url)


def _source_of(file: File, descriptor: int) -> tuple[Any, ...]:
    if isinstance(file, str):
        return os.fsencode(file), descriptor
    return file.session.core, file.number, file.opening.header, file.opening.sections, file.salt


def _reopen(files: list[File], io: str, verify: bool, digest: bytes) -> Storage:
    storage = Storage(files, io, verify)
    if storage.digest != digest:
        paths = [shard.path for shard in storage.shards]
        which = paths[0] if len(paths) == 1 else f"one of {paths[0]} to {paths[-1]}"
        raise CorruptError(f"{which} was replaced after the dataset was opened; open it again")
    return storage


def _reopen_unnamed(made: Any, paths: list[str], io: str, verify: bool, digest: bytes) -> Storage:
    for descriptor in handles.descriptors(made if isinstance(made, list) else [made]):
        try:
            with contextlib.suppress(FormatError):
                if (storage := Storage(paths, io, verify, descriptor)).digest == digest:
                    return storage
        finally:
            os.close(descriptor)
    raise FormatError(
        "a large dataset from from_records lives in the memory of the process that made it, which "
        "has closed it, ended or is out of reach; use Writer or ArenaDataset.cached for one that "
        "lasts"
    )
