"""Finds the files of a data set that comes as a folder of parts."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Format, Source
from dlstore.sources.compressed import open_bytes, suffix_of
from dlstore.sources.folders.splits import SPLIT, of_one_split, require_folder
from dlstore.sources.folders.table_logs import committed
from dlstore.sources.folders.walking import leave_out, list_folder, litter, sample, walk
from dlstore.sources.images.content import is_image_file
from dlstore.support.text import counted

# What lies beside the data: descriptions, statistics, scripts and markers such as _SUCCESS.
COMPANIONS = frozenset({"", ".json", ".md", ".txt", ".py", ".yaml", ".yml", ".lock", ".idx"})
_DESCRIPTION = re.compile(
    r"(?i)(read_?me|licen[cs]e|copying|citation|changelog|(md5|sha\d+)sums?|checksums?)"
    r"(\.(txt|md|rst|cff|html|pdf))?|readme[-_.]\w+\.(txt|md)|dataset_(infos?|dict)\.json"
    r"|(dataset-metadata|croissant)\.json"
)
# Hadoop's and Spark's text files have no extension.
_BARE_PART = re.compile(r"part-([mr]-)?\d{5}(\.(gz|bz2|zst))?")


def is_description(name: str) -> bool:
    return _DESCRIPTION.fullmatch(name) is not None


def is_no_data(name: str) -> bool:
    """For guessing a layout. A store there is most likely an earlier build's output."""
    return bool(litter(name)) or is_description(name) or name.endswith(".dls")


def part_suffix(path: str | Path) -> str:
    return ".txt" if _BARE_PART.fullmatch(os.path.basename(path)) else suffix_of(path)


def has_suffix(path: Path, suffixes: Collection[str]) -> bool:
    return suffix_of(path) in suffixes and not path.is_dir()


def holds_parts(path: Path, suffixes: Collection[str], beside: Collection[str] = ()) -> bool:
    """Whether the path is such a file, or a folder of mostly such files."""
    if not path.is_dir():
        return suffix_of(path) in suffixes
    found = [suffix_of(name) or "image" * is_image_file(name) for name in sample_paths(path)]
    data = [suffix for suffix in found if suffix not in COMPANIONS and suffix not in beside]
    return 2 * sum(suffix in suffixes for suffix in data) > len(data)


def sample_paths(folder: Path) -> Iterator[str]:
    """Some of the files under a folder, at a cost that does not grow with it."""
    found = sample(folder, lambda entry: entry.name.startswith("__"))
    return (entry.path for entry in found if not entry.name.startswith("__"))


def find_parts(
    paths: Sequence[Path],
    suffixes: Collection[str],
    options: Mapping[str, Any],
    passed_over: Counter[str],
) -> list[Path]:
    """The named files as they are, and from each folder those of one split, in order."""
    require_folder(paths, options)
    parts: list[Path] = []
    for path in paths:
        if not path.is_dir():
            parts.append(path)
            continue
        found = []
        for file in walk(path, passed_over):
            if part_suffix(file) in suffixes and not is_description(file.name):
                found.append(file)
            else:
                passed_over["files of other kinds"] += 1
        found = committed(_without_copies(found, passed_over), path, passed_over)
        if (path / "_SUCCESS").exists():  # Spark leaves an empty file for an empty partition.
            found = leave_out(found, lambda f: not f.stat().st_size, "empty parts", passed_over)
        if ".parquet" in suffixes:
            found = _without_private(found, path, passed_over)
        if not found:
            raise SourceError(f"{path}: no {' or '.join(suffixes)} files here")
        parts += of_one_split(path, found, options, passed_over)
    return parts


def _without_private(files: list[Path], folder: Path, passed_over: Counter[str]) -> list[Path]:
    """pyarrow and Spark pass over what begins with an underscore, unless it is a partition."""
    kept = [
        file
        for file in files
        if not any(step[0] == "_" and "=" not in step for step in file.relative_to(folder).parts)
    ]
    if 0 < len(kept) < len(files):
        passed_over["files and folders whose names begin with _"] += len(files) - len(kept)
    return kept or files


def _without_copies(files: Sequence[Path], passed_over: Counter[str]) -> list[Path]:
    """Leaves out a.csv.gz beside the a.csv that was unpacked from it."""
    every = set(files)

    def is_copy(file: Path) -> bool:
        if (plain := file.with_suffix("")) == file or plain not in every or not plain.is_file():
            return False
        with open_bytes(file) as packed, plain.open("rb") as unpacked:
            return packed.read(1 << 20) == unpacked.read(1 << 20)

    return leave_out(files, is_copy, "compressed copies of other parts", passed_over)


def in_files(files: Sequence[object]) -> str:
    """For summaries: " in 3 files", or nothing for one."""
    return f" in {counted(len(files), 'file')}" if len(files) > 1 else ""


def with_folders(format: Format, *suffixes: str) -> Format:
    """Lets a format that opens only files, or only its own folders, open a folder of those.

    A name with one of the suffixes is a part, even if it is too damaged to be recognised.
    """

    def is_part(path: Path) -> bool:
        return path.suffix.lower() in suffixes or format.recognises(path)

    def open_parts(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
        passed_over: Counter[str] = Counter()
        folders = [path for path in paths if path.is_dir() and not format.recognises(path)]
        require_folder(folders, options)
        parts = []
        for path in paths:
            if path not in folders:
                parts.append(path)
            elif found := _without_copies(list(_parts(path, is_part, passed_over)), passed_over):
                parts += of_one_split(path, found, options, passed_over)
            else:
                raise SourceError(f"{path}: nothing here is of the format {format.name}")
        source = format.open(parts, options)
        source.passed_over.update(passed_over)
        return source

    return dataclasses.replace(format, open=open_parts, options=(*format.options, SPLIT))


def _parts(
    folder: Path, is_part: Callable[[Path], bool], passed_over: Counter[str]
) -> Iterator[Path]:
    files, folders = list_folder(folder, passed_over)
    for path in (folder / name for name in (*files, *folders)):
        if is_part(path):
            yield path
        elif path.is_dir():
            yield from _parts(path, is_part, passed_over)
        else:
            passed_over["files of other kinds"] += 1
