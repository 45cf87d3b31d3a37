"""Packs the files that a table names: `--files COLUMN`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Option
from dlstore.sources.folders.file_finder import FileFinder
from dlstore.sources.folders.files import lazy_file
from dlstore.sources.folders.splits import split_word

FILES = Option("files", "pack the files that this column names, in place of the names", many=True)
ROOT = Option("root", "the folder that file names in the source start from (default: its own)")


def root_for(table: Path, options: Mapping[str, Any]) -> str:
    root = os.path.expanduser(options.get("root") or table.parent)
    if not os.path.isdir(root):
        raise SourceError(f"--root {root}: no such folder")
    return os.path.join(os.getcwd(), root) if table.is_absolute() else root


class NamedFiles:
    """Serves all tables of one pass over a source, so that their folder is listed only once."""

    def __init__(self, options: Mapping[str, Any], notes: list[str]) -> None:
        self._options, self._notes = options, notes
        self._last: FileFinder | None = None

    def finder(self, table: Path) -> FileFinder:
        root = root_for(table, self._options)
        if not self._last or self._last.root != root:
            self._last = FileFinder(root, self._notes)
        self._last.split = split_word(table.name)
        return self._last

    def attach(
        self, entries: Iterable[Entry | BadEntry], table: Path
    ) -> Iterable[Entry | BadEntry]:
        """The table's entries, with files in place of their names."""
        if not (columns := self._options.get("files")):
            return entries
        finder = self.finder(table)

        def attach(entry: Entry | BadEntry) -> Entry | BadEntry:
            try:
                return _attach(entry, columns, finder) if isinstance(entry, Entry) else entry
            except ValueError as error:
                return BadEntry(entry.place, str(error))

        return map(attach, entries)


def _attach(entry: Entry, columns: list[str], finder: FileFinder) -> Entry:
    record, names = entry.record, []
    for column in dict.fromkeys(columns):
        if not isinstance(record, dict) or column not in record:
            others = ", ".join(map(repr, record)) if isinstance(record, dict) else "none"
            raise ValueError(f"--files {column}: no such column (there are: {others})")
        try:
            path, name = finder.find(record[column])
        except ValueError as error:
            raise ValueError(f"column {column!r}: {error}") from None
        names.append(name)
        record[column] = lazy_file(path)
    return Entry(record, entry.place, names[0])
