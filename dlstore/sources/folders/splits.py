"""Tells a data set's splits by their names, and keeps them apart: `--split`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Option
from dlstore.support.text import listed

SPLIT = Option("split", "the split to pack from a folder that holds several, such as train")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?|t10k|unsupervised)(?![a-z])"
)
# What `datasets.Dataset.map` leaves beside the data.
_MAP_CACHE = re.compile(r"cache-[0-9a-f]{16}")
_HUB_PART = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")


def require_folder(paths: Sequence[Path], options: Mapping[str, Any]) -> None:
    if options.get("split") and not any(path.is_dir() for path in paths):
        raise SourceError("--split chooses among the files of a folder; name the folder instead")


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
