"""Finds the files of a data set that comes as a folder of parts, and keeps its splits apart."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Option
from dlstore.sources.compressed import suffix_of
from dlstore.sources.walking import walk
from dlstore.support.text import counted, listed

SPLIT = Option("split", "the split to pack from a folder that holds several, such as train")

# What lies beside the data: descriptions, statistics, scripts and markers such as _SUCCESS.
_COMPANIONS = frozenset({"", ".json", ".md", ".txt", ".py", ".yaml", ".yml", ".lock", ".idx"})
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?|unsupervised)(?![a-z])"
)
# What `datasets.Dataset.map` leaves beside the data.
_MAP_CACHE = re.compile(r"cache-[0-9a-f]{16}")
_HUB_PART = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")


def has_suffix(path: Path, suffixes: Collection[str]) -> bool:
    return suffix_of(path) in suffixes and not path.is_dir()


def holds_parts(path: Path, suffixes: Collection[str], beside: Collection[str] = ()) -> bool:
    """Whether the path is such a file, or a folder of mostly such files."""
    if not path.is_dir():
        return suffix_of(path) in suffixes
    found = [suffix_of(name) for name in sample_paths(path)]
    data = [suffix for suffix in found if suffix not in _COMPANIONS and suffix not in beside]
    return 2 * sum(suffix in suffixes for suffix in data) > len(data)


def sample_paths(folder: Path) -> Iterator[str]:
    """Some of the files under a folder, at a cost that does not grow with it."""
    folders = [str(folder)]
    for path in islice(folders, 30):
        with suppress(OSError), os.scandir(path) as entries:
            for entry in islice(entries, 100):
                if entry.name.startswith((".", "__")):
                    continue
                if entry.is_dir():
                    folders.insert(folders.index(path) + 1, entry.path)
                else:
                    yield entry.path


def find_parts(
    paths: Sequence[Path],
    suffixes: Collection[str],
    options: Mapping[str, Any],
    passed_over: Counter[str],
) -> list[Path]:
    """The named files as they are, and from each folder those of one split, in order."""
    if options.get("split") and not any(path.is_dir() for path in paths):
        raise SourceError("--split chooses among the files of a folder; name the folder instead")
    parts: list[Path] = []
    for path in paths:
        if not path.is_dir():
            parts.append(path)
            continue
        found = []
        for file in walk(path, passed_over):
            if suffix_of(file) in suffixes:
                found.append(file)
            else:
                passed_over["files of other kinds"] += 1
        if not found:
            raise SourceError(f"{path}: no {' or '.join(suffixes)} files here")
        parts += of_one_split(path, found, options, passed_over)
    return parts


def of_one_split(
    folder: Path, files: Sequence[Path], options: Mapping[str, Any], passed_over: Counter[str]
) -> list[Path]:
    splits: dict[str, list[Path]] = {}
    for file in sorted(files, key=_by_number):
        splits.setdefault(_split_of(file.relative_to(folder)), []).append(file)
    chosen = splits[choose_split(folder, splits, options)]
    _refuse_subsets(folder, chosen)
    if len(chosen) < len(files):
        passed_over["files of other splits"] += len(files) - len(chosen)
    return chosen


def choose_split(folder: Path, splits: Collection[str], options: Mapping[str, Any]) -> str:
    split: str | None = options.get("split")
    if split is None and len(splits) == 1:
        return next(iter(splits))
    if split is None or split not in splits:
        problem = "mixes splits" if split is None else f"has no split named {split!r}"
        raise SourceError(
            f"{folder} {problem}; choose one with --split ({', '.join(sorted(splits))}), "
            "or name the files to pack"
        )
    return split


def _refuse_subsets(folder: Path, parts: list[Path]) -> None:
    """The Hub keeps each subset, such as a language, in a folder beside its card."""
    subsets = {part.relative_to(folder).parent for part in parts if _HUB_PART.match(part.name)}
    if len(subsets) > 1 and (folder / "README.md").is_file():
        raise SourceError(
            f"{folder} holds several subsets ({listed(sorted(map(str, subsets)))}); "
            "name the folders to pack"
        )


def in_files(files: Sequence[object]) -> str:
    """For summaries: " in 3 files", or nothing for one."""
    return f" in {counted(len(files), 'file')}" if len(files) > 1 else ""


def _split_of(name: Path) -> str:
    if _MAP_CACHE.match(name.name):
        return "cache"
    if (part := _HUB_PART.match(name.name)) and part[1] not in ("data", "part", "shard"):
        return part[1]
    # A folder such as "split=train" is a column of a partitioned table.
    word = _SPLIT_WORD.search("/".join(step for step in name.parts if "=" not in step).lower())
    return word[0] if word else "other"


def _by_number(path: Path) -> list[str | int]:
    """Puts part-2 before part-10."""
    return [int(s) if i % 2 else s for i, s in enumerate(re.split("([0-9]+)", str(path)))]
