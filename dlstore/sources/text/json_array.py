"""A JSON array, alone or as a member of an object: a record for each item."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, Option, Source
from dlstore.sources.folders.named_files import FILES, ROOT
from dlstore.sources.folders.parts import has_suffix, in_files
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.number_types import TYPES, dtypes_of, with_types
from dlstore.sources.text import json_lines
from dlstore.sources.text.json_stream import JsonStream
from dlstore.sources.text.text_files import ENCODING, TextFile, TextParts

_RECORDS = Option("records", "the key of the array that holds the records in a JSON object")
# Any other member up to this many characters becomes metadata; larger ones are passed over.
_LARGEST_METADATA = 1 << 20


class _Document:
    def __init__(self, file: TextFile, key: str | None) -> None:
        self.file, self.key = file, key
        self.metadata: dict[str, Any] = {}
        self.too_large: list[str] = []
        with JsonStream(file) as stream:
            if not stream.peek():
                raise SourceError(f"{file.path}: the file is empty")
            if stream.peek() == "{" or key is not None:
                self._choose(self._survey(stream))

    def _survey(self, stream: JsonStream) -> list[str]:
        """Keeps the small members of the outer object, and gives the keys of its arrays."""
        arrays = []
        for number, key in enumerate(stream.keys()):
            if number == 1000:
                raise SourceError(
                    f"{self.file.path}: an object with over 1,000 keys, not an array of records; "
                    "make it one, or JSON Lines"
                )
            if stream.peek() == "[":
                arrays.append(key)
            value, size = _small_value(stream)
            if size <= _LARGEST_METADATA:
                self.metadata[key] = value
            else:
                self.too_large.append(key)
        stream.finish()
        return arrays

    def _choose(self, arrays: list[str]) -> None:
        if not arrays:
            raise SourceError(
                f"{self.file.path}: a JSON object with no array of records in it; "
                "for a record on each line, pass --format jsonl"
            )
        if self.key is None and len(arrays) == 1:
            self.key = arrays[0]
        if self.key not in arrays:
            problem = "holds several arrays" if self.key is None else f"has no array {self.key!r}"
            names = ", ".join(arrays)
            raise SourceError(f"{self.file.path} {problem}; choose one with --records ({names})")
        self.metadata.pop(self.key, None)
        self.too_large = [key for key in self.too_large if key != self.key]

    def entries(self) -> Iterator[Entry | BadEntry]:
        with JsonStream(self.file) as stream:
            if self.key is not None:
                for key in stream.keys():  # noqa: SIM118
                    if key == self.key:
                        yield from stream.items()
                        return
                    _small_value(stream)
            yield from stream.items()
            stream.finish()


def _small_value(stream: JsonStream) -> tuple[Any, int]:
    """The next value and its size. The items of an array too large for metadata are dropped."""
    if stream.peek() != "[":
        return stream.value(), len(stream.raw)
    items, size = [], 0
    for item in stream.items():
        size += len(stream.raw) + 1
        if isinstance(item, BadEntry):
            size += _LARGEST_METADATA
        elif size <= _LARGEST_METADATA:
            items.append(item.record)
    return items, size


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    parts = TextParts(paths, (".json",), options)
    documents = [_Document(file, options.get("records")) for file in parts.files]
    first, by_file = documents[0], {document.file: document for document in documents}
    under = "" if first.key is None else f" under {first.key!r}"
    source = parts.source(
        f"a JSON array{under}{in_files(documents)}", lambda file: by_file[file].entries()
    )
    source.metadata, notes = first.metadata, source.notes
    for document in documents:
        for key in document.too_large:
            notes.append(f"{document.file.path}: {key!r} is left out, as it is no small value.")
    if any(document.metadata != first.metadata for document in documents):
        notes.append(f"The files differ beside their records; the metadata is {first.file.path}'s.")
    return with_types(source, dtypes_of(options))


FORMAT = Format(
    "json",
    lambda path: has_suffix(path, (".json", *json_lines.SUFFIXES)),
    _open,
    (ENCODING, _RECORDS, FILES, ROOT, SPLIT, TYPES),
)
