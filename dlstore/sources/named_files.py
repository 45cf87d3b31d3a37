"""Packs the files that a table names: `--files COLUMN`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Option
from dlstore.sources.files import lazy_file

FILES = Option("files", "pack the files that this column names, in place of the names", many=True)
ROOT = Option("root", "the folder that file names in the source start from (default: its own)")


def root_for(table: Path, options: Mapping[str, Any]) -> str:
    root = os.path.expanduser(options.get("root") or table.parent)
    if not os.path.isdir(root):
        raise SourceError(f"--root {root}: no such folder")
    return root


def locate(name: object, root: str) -> str:
    """The path of a named file. The `ValueError` says why there is none."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"{name!r:.60} is not a file name")
    for spelling in (name, name.strip().replace("\\", "/")):
        if os.path.isfile(path := os.path.join(root, spelling)):
            return path
    if "://" in name:
        raise ValueError(f"{name} is a URL; download the files first")
    raise ValueError(f"no file {os.path.join(root, name)}; --root sets where names start from")


def with_files(
    entries: Iterable[Entry | BadEntry], table: Path, options: Mapping[str, Any]
) -> Iterable[Entry | BadEntry]:
    """The table's entries, with files in place of their names."""
    if not (columns := options.get("files")):
        return entries
    return _with_files(entries, columns, root_for(table, options))


def _with_files(
    entries: Iterable[Entry | BadEntry], columns: list[str], root: str
) -> Iterator[Entry | BadEntry]:
    for entry in entries:
        if isinstance(entry, Entry):
            try:
                entry = _attach(entry, columns, root)
            except ValueError as error:
                entry = BadEntry(entry.place, str(error))
        yield entry


def _attach(entry: Entry, columns: list[str], root: str) -> Entry:
    record, names = entry.record, []
    for column in dict.fromkeys(columns):
        if not isinstance(record, dict) or column not in record:
            others = ", ".join(map(repr, record)) if isinstance(record, dict) else "none"
            raise ValueError(f"--files {column}: no such column (there are: {others})")
        names.append(record[column])
        try:
            path = locate(record[column], root)
        except ValueError as error:
            raise ValueError(f"column {column!r}: {error}") from None
        record[column] = lazy_file(path)
    return Entry(record, entry.place, names[0])
