"""The columns that Spark and others move out of the files, into folders named "column=value"."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dlstore.sources.base import BadEntry, Entry


def is_whole_number(text: str) -> bool:
    return re.fullmatch("0|-?[1-9][0-9]*", text) is not None


def partitions(files: Sequence[Path], named: Sequence[Path]) -> dict[Path, dict[str, Any]]:
    """For each file, from its folders below the one that the user named."""
    folders = [path for path in named if path.is_dir()]
    found: dict[Path, dict[str, Any]] = {file: {} for file in files}
    for file, partition in found.items():
        inside = (file.relative_to(f) for f in folders if file.is_relative_to(f))
        for step in next(inside, Path()).parent.parts:
            key, equals, value = map(unquote, step.partition("="))
            if equals:
                partition[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    for key in {key for partition in found.values() for key in partition}:
        having = [partition for partition in found.values() if partition.get(key) is not None]
        if all(is_whole_number(partition[key]) for partition in having):
            for partition in having:
                partition[key] = int(partition[key])
    return found


def with_partition(
    entries: Iterable[Entry | BadEntry], partition: Mapping[str, Any] | None
) -> Iterable[Entry | BadEntry]:
    """Adds the columns to the records that are dicts and lack them."""

    def add(entry: Entry | BadEntry) -> Entry | BadEntry:
        if isinstance(entry, Entry) and isinstance(entry.record, dict):
            for key, value in (partition or {}).items():
                entry.record.setdefault(key, value)
        return entry

    return map(add, entries) if partition else entries
