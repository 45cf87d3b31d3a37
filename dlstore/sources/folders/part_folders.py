"""Lets a format that opens only files, or only its own folders, open a folder of those."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Format, Source
from dlstore.sources.folders.parts import SPLIT, of_one_split, require_folder, without_copies
from dlstore.sources.folders.walking import list_folder


def with_folders(format: Format, *suffixes: str) -> Format:
    """A name with one of the suffixes is a part, even if it is too damaged to be recognised."""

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
            elif found := without_copies(list(_parts(path, is_part, passed_over)), passed_over):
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
