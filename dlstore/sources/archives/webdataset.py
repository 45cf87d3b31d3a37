"""WebDataset tars: neighbouring members with one key make a record."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import limits
from dlstore.sources.archives.members import TAR_SUFFIXES, Member, first_members, members
from dlstore.sources.archives.merging import MERGE, Merger
from dlstore.sources.arrays.npy import parse_array
from dlstore.sources.base import BadEntry, Entry, Format, Source
from dlstore.sources.commands import quoted
from dlstore.sources.compressed import Damaged
from dlstore.sources.folders.parts import find_parts, holds_parts
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.images.content import is_image
from dlstore.sources.images.names import mask_note
from dlstore.sources.number_types import TYPES, named_types
from dlstore.sources.temporary_database import TemporaryDatabase
from dlstore.sources.text.json_stream import STRICT, explain
from dlstore.support.text import counted, listed
from dlstore.values.images import ImageFile

_METADATA = re.compile(r"__[^/]*__($|/)")
# Formats that the webdataset library decodes, in part by running code.
_LEFT_AS_BYTES = frozenset(["pkl", "pickle", "pyd", "pth", "ten", "tb", "mp", "msg", "cbor", "npz"])
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(["txt", "text", "transcript"], bytes.decode),
    **dict.fromkeys(["json", "jsn"], lambda data: STRICT.decode(data.decode("utf-8-sig"))),
    "npy": parse_array,
}
#: Members that the webdataset library takes for whole numbers. People also put text in them.
_NUMBERS = ("cls", "cls2", "index", "inx", "id")
_NUMBER = re.compile(rb"\s*[-+]?[0-9]{1,100}\s*")
_TYPES: dict[str, Callable[[bytes], Any]] = {"int": int, "str": bytes.decode, "bytes": bytes}
_SAMPLED = 256


def key_and_field(name: str) -> tuple[str, str]:
    """The key ends at the first dot of the file's own name."""
    folder, slash, own = name.rpartition("/")
    stem, _, field = own.partition(".")
    return folder + slash + stem, field.lower()


def _gunzipped(data: bytes) -> bytes:
    try:
        return limits.expanded("its content", lambda: gzip.GzipFile(fileobj=io.BytesIO(data)))
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"damaged gzip data ({error})") from error


class _TarPass:
    """One pass over the tars."""

    def __init__(self, source: Source, merger: Merger | None, types: Mapping[str, str]) -> None:
        self._source, self._merger, self._types = source, merger, types
        self._seen = TemporaryDatabase(
            "CREATE TABLE keys (key, tar, PRIMARY KEY (key, tar)) WITHOUT ROWID"
        )
        self._raw_fields: set[str] = set()
        #: For each label or id, what its first member was.
        self._are_numbers: dict[str, bool] = {}
        self._notes: dict[str, str] = {}

    def entries(self, paths: Sequence[Path]) -> Iterator[Entry | BadEntry]:
        for number, path in enumerate(paths):
            yield from self._entries(path, number)
        self._add_notes()

    def _entries(self, path: Path, number: int) -> Iterator[Entry | BadEntry]:
        place, current, most = str(path), None, limits.MEMBER.most()
        fields: list[tuple[str, bytes]] = []
        size, is_refused = 0, False
        try:
            for member in filter(self._is_field, members(path, self._source.passed_over)):
                key, field = key_and_field(member.name)
                if key != current:
                    if current is not None and not is_refused:
                        yield self._entry(current, fields, place, number)
                    place, current = f"{path}, key {key}", key
                    fields, size, is_refused = [], 0, False
                if is_refused:
                    continue
                try:
                    # An empty member takes memory too.
                    size += member.size + len(field) + 512
                    if size > most and fields:
                        raise limits.MEMBER.refusal("the record", size)
                    fields.append((field, member.content()))
                except limits.TooLarge as error:
                    fields, is_refused = [], True
                    yield BadEntry(place, str(error))
        except Damaged as error:
            yield BadEntry(place, error.cause)
            return
        if current is not None and not is_refused:
            yield self._entry(current, fields, place, number)

    def _is_field(self, member: Member) -> bool:
        if member.name.endswith("/"):
            return False
        if _METADATA.match(member.name):
            reason = "members named __like_this__"
        elif "." not in member.name.rpartition("/")[2]:
            reason = "members without an extension"
        else:
            return True
        self._source.passed_over[reason] += 1
        return False

    def _entry(
        self, key: str, fields: list[tuple[str, bytes]], place: str, tar: int
    ) -> Entry | BadEntry:
        exact = key.encode(errors="surrogateescape")
        if not self._seen.run("INSERT OR IGNORE INTO keys VALUES (?, ?)", exact, tar).rowcount:
            return BadEntry(
                place,
                f"the key came earlier in this tar, apart from {key}.{fields[0][0]}; "
                "a record's members must be neighbours, as `tar --sort=name` writes them",
            )
        record: dict[str, Any] = {"__key__": key}
        for field, data in fields:
            if field in record:
                return BadEntry(place, f"{key}.{field} comes twice")
            try:
                record[field] = self._decode(field, data)
            except (ValueError, RecursionError) as error:
                return BadEntry(place, f"{key}.{field}: {explain(error)}")
            except MemoryError:
                return BadEntry(place, f"{key}.{field} is too large for this process's memory")
        entry = Entry(record, place, key)
        try:
            return self._merger.apply(entry) if self._merger else entry
        except ValueError as error:
            return BadEntry(place, str(error))

    def _decode(self, field: str, data: bytes) -> Any:
        inner, _, kind = field.rpartition(".")
        if kind == "gz" and (inner or field not in self._types):
            data = _gunzipped(data)
        if field in self._types:
            return _TYPES[self._types[field]](data)
        if kind == "gz":
            return self._decode(inner, data)
        if kind in _NUMBERS:
            return self._number_or_text(field, data)
        if kind in _DECODERS:
            return _DECODERS[kind](data)
        if is_image("." + field, data):
            return ImageFile(data)
        if kind in _LEFT_AS_BYTES:
            self._raw_fields.add(kind)
        return data

    def _number_or_text(self, field: str, data: bytes) -> int | str:
        if not data.strip():
            raise ValueError(f"it is empty; --types {field}=str keeps it")
        is_number, text = bool(_NUMBER.fullmatch(data)), data.decode()
        if not self._are_numbers.setdefault(field, is_number):
            return text
        remedy = f"--types {quoted(field)}=str keeps them all as text"
        if not is_number:
            raise ValueError(f"{text[:40]!r} is no number, as those before it are; {remedy}")
        if text[0] == "0" and len(text.strip()) > 1:
            note = f"The members {field!r} are numbers, but {text[:40]!r} became {int(data)}"
            self._notes.setdefault(field, f"{note}; {remedy}.")
        return int(data)

    def _add_notes(self) -> None:
        shared = (
            "SELECT count(*), min(key) FROM (SELECT key FROM keys GROUP BY key HAVING count(*) > 1)"
        )
        count, example = self._seen.run(shared).fetchone()
        if count:
            self._source.notes.append(
                f"More than one tar has {counted(count, 'key')}, such as "
                f"{example.decode(errors='replace')!r}; all of the records are kept."
            )
        self._source.notes += self._notes.values()
        if self._raw_fields:
            kinds = listed(sorted(self._raw_fields))
            self._source.notes.append(f"Members of type {kinds} are kept as bytes, not decoded.")


def _types(tars: Sequence[Path], options: Mapping[str, Any], notes: list[str]) -> dict[str, str]:
    """The user's, and text for a label or an id that is text anywhere among the first records."""
    types = {field.lower(): kind for field, kind in named_types(options).items()}
    for field, kind in types.items():
        if not field or kind not in _TYPES:
            raise SourceError(f"--types takes MEMBER=TYPE ({', '.join(_TYPES)}), as in cls=str")
    for name, head in first_members(tars[0], _SAMPLED):
        field = key_and_field(name)[1]
        is_text = head.strip() and not _NUMBER.fullmatch(head)
        if is_text and field.rpartition(".")[2] in _NUMBERS and field not in types:
            types[field] = "str"
            notes.append(f"The members {field!r} are kept as text, since {name} is no number.")
    return types


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    tars = find_parts(paths, TAR_SUFFIXES, options, passed_over)
    merger = Merger(options) if "merge" in options else None
    notes = [mask_note(field) for field in merger.kinds] if merger else []
    types = _types(tars, options, notes)
    source: Source = Source(
        f"WebDataset, {counted(len(tars), 'tar')}",
        lambda: _TarPass(source, merger, types).entries(tars),
        kinds=merger.kinds if merger else {},
        notes=notes,
        passed_over=passed_over,
    )
    return source


# img2dataset leaves a Parquet file of addresses beside each tar.
FORMAT = Format(
    "webdataset",
    lambda path: holds_parts(path, TAR_SUFFIXES, beside=[".parquet"]),
    _open,
    [SPLIT, MERGE, TYPES],
    precedence=3,
)
