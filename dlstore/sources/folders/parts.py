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
from dlstore.sources.compressed import open_bytes, suffix_of
from dlstore.sources.folders.table_logs import committed
from dlstore.sources.folders.walking import litter, walk
from dlstore.sources.images.content import is_image_file
from dlstore.support.text import counted, listed

SPLIT = Option("split", "the split to pack from a folder that holds several, such as train")

# What lies beside the data: descriptions, statistics, scripts and markers such as _SUCCESS.
COMPANIONS = frozenset({"", ".json", ".md", ".txt", ".py", ".yaml", ".yml", ".lock", ".idx"})
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?|t10k|unsupervised)(?![a-z])"
)
# What `datasets.Dataset.map` leaves beside the data.
_MAP_CACHE = re.compile(r"cache-[0-9a-f]{16}")
_DESCRIPTION = re.compile(
    r"(?i)(read_?me|licen[cs]e|copying|citation|changelog|(md5|sha\d+)sums?|checksums?)"
    r"(\.(txt|md|rst|cff|html|pdf))?|readme[-_.]\w+\.(txt|md)|dataset_(infos?|dict)\.json"
    r"|(dataset-metadata|croissant)\.json"
)
# Hadoop's and Spark's text files have no extension.
_BARE_PART = re.compile(r"part-([mr]-)?\d{5}(\.(gz|bz2|zst))?")
_HUB_PART = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")


def is_description(name: str) -> bool:
    return _DESCRIPTION.fullmatch(name) is not None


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
    folders = [str(folder)]
    for path in islice(folders, 30):
        with suppress(OSError), os.scandir(path) as entries:
            for entry in islice(entries, 100):
                if entry.name.startswith("__") or litter(entry.name):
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
        found = committed(without_copies(found, passed_over), path, passed_over)
        if (path / "_SUCCESS").exists():  # Spark leaves an empty file for an empty partition.
            written = [file for file in found if file.stat().st_size]
            passed_over["empty parts"] += len(found) - len(written)
            found = written
        if ".parquet" in suffixes:
            found = _without_private(found, path, passed_over)
        if not found:
            raise SourceError(f"{path}: no {' or '.join(suffixes)} files here")
        parts += of_one_split(path, found, options, passed_over)
    return parts


def require_folder(paths: Sequence[Path], options: Mapping[str, Any]) -> None:
    if options.get("split") and not any(path.is_dir() for path in paths):
        raise SourceError("--split chooses among the files of a folder; name the folder instead")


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


def without_copies(files: Sequence[Path], passed_over: Counter[str]) -> list[Path]:
    """Leaves out a.csv.gz beside the a.csv that was unpacked from it."""
    every = set(files)

    def is_copy(file: Path) -> bool:
        if (plain := file.with_suffix("")) == file or plain not in every or not plain.is_file():
            return False
        with open_bytes(file) as packed, plain.open("rb") as unpacked:
            return packed.read(1 << 20) == unpacked.read(1 << 20)

    kept = [file for file in files if not is_copy(file)]
    if len(kept) < len(files):
        passed_over["compressed copies of other parts"] += len(files) - len(kept)
    return kept


def of_one_split(
    folder: Path, files: Sequence[Path], options: Mapping[str, Any], passed_over: Counter[str]
) -> list[Path]:
    splits: dict[str, list[Path]] = {}
    for file in sorted(files, key=_by_number):
        splits.setdefault(split_of(file.relative_to(folder)), []).append(file)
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


def split_of(name: Path) -> str:
    if _MAP_CACHE.match(name.name):
        return "cache"
    if (part := _HUB_PART.match(name.name)) and part[1] not in ("data", "part", "shard"):
        return part[1]
    # A folder such as "split=train" is a column of a partitioned table.
    return split_word("/".join(step for step in name.parts if "=" not in step)) or "other"


def split_word(name: str) -> str:
    word = _SPLIT_WORD.search(name.lower())
    return word[0].replace("t10k", "test") if word else ""


def is_split(name: str) -> bool:
    """Whether a folder of this name is one: "train" and "val2017", but not "test_tube"."""
    rest = _SPLIT_WORD.sub("", lower := name.lower(), count=1)
    return rest != lower and bool(re.fullmatch(r"[\W\d_]*(set|data|images|seg)?[\W\d_]*", rest))


def _by_number(path: Path) -> list[str | int]:
    """Puts part-2 before part-10."""
    return [int(s) if i % 2 else s for i, s in enumerate(re.split("([0-9]+)", str(path)))]
