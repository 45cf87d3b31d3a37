"""A sample of the names in a folder's upper levels, for finding labels and partners."""

from __future__ import annotations

import heapq
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dlstore.sources.folders.parts import is_no_data
from dlstore.sources.folders.walking import litter
from dlstore.sources.images.content import is_image_file
from dlstore.sources.images.names import is_mask_name

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".txt", ".CSV")
TABLE_ENDINGS = (*_TABLES, *(f"{suffix}.gz" for suffix in _TABLES))
_DEEPEST, _MOST_FOLDERS, _MOST_NAMES = 3, 60, 60
#: A folder with more subfolders or tables than this has them for classes or for samples.
_FEW = 16


@dataclass
class Series:
    """Some files of one folder whose names begin and end alike."""

    folder: Path
    start: str
    end: str
    names: list[str] = field(default_factory=list)
    are_images: bool = False

    @property
    def is_marked_as_masks(self) -> bool:
        return bool(self.start) or self.end != os.path.splitext("_" + self.end)[1]


class Survey:
    """Paths are relative to the root."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.series: list[Series] = []
        self.tables: list[Path] = []
        #: The names of the root's own subfolders.
        self.top: list[str] = []
        pending = [Path()]
        for number, folder in enumerate(pending):
            if number < _MOST_FOLDERS:
                with suppress(OSError):
                    pending += self._look_into(folder)

    def _look_into(self, folder: Path) -> list[Path]:
        files, folders = list[str](), list[str]()
        with os.scandir(self.root / folder) as entries:
            for entry in entries:
                if entry.name[0] != ".":
                    (files if entry.is_file() else folders).append(entry.name)
        folders = sorted(n for n in folders if not litter(n) and (self.root / folder / n).is_dir())
        self.top = self.top if folder.parts else folders
        tables = [name for name in files if name.endswith(TABLE_ENDINGS)]
        counts = Counter(name.rpartition(".")[2] for name in tables)
        few = (
            n for n in tables if counts[n.rpartition(".")[2]] <= _FEW or n.startswith("metadata.")
        )
        self.tables += [folder / name for name in sorted(few) if not is_no_data(name)]
        ends = {*heapq.nsmallest(_MOST_NAMES, files), *heapq.nlargest(_MOST_NAMES, files)}
        found: dict[tuple[str, str], Series] = {}
        for name in sorted(ends):
            if not is_no_data(name):
                affixes = _affixes(name)
                found.setdefault(affixes, Series(folder, *affixes)).names.append(name)
        for series in heapq.nlargest(6, found.values(), key=lambda series: len(series.names)):
            series.are_images = is_image_file(os.path.join(self.root, folder, series.names[0]))
            self.series.append(series)
        deeper = folders if len(folders) <= _FEW else folders[:2]
        return [folder / name for name in deeper] if len(folder.parts) < _DEEPEST else []


def _affixes(name: str) -> tuple[str, str]:
    """The extension, and a word at either end that marks a mask."""
    stem, extension = os.path.splitext(name)
    if (word := re.search(r"[-_.][A-Za-z]+$", stem)) and is_mask_name(word[0]):
        return "", word[0] + extension
    word = re.match(r"([A-Za-z]+[-_.])?[A-Za-z]+[-_.]?(?=\d)", stem)
    if word and is_mask_name(word[0]):
        return word[0], extension
    return "", extension
