"""`--pair image=JPEGImages mask=SegmentationClass`: a record for each stem that folders share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Entry, Format, LazyFile, Option, Source
from dlstore.sources.folders.files import lazy_file
from dlstore.sources.folders.walking import common_root
from dlstore.sources.images.content import image_header, is_image_file
from dlstore.sources.images.names import is_mask_name, mask_note
from dlstore.sources.images.pair_matching import Side, match, unmatched_notes
from dlstore.store.kinds import by_path
from dlstore.support.text import counted, listed
from dlstore.values.kinds import Kind
from dlstore.values.pillow import is_deep

PAIR = Option(
    "pair",
    "pack folders whose files match by stem, such as image=JPEGImages mask=SegmentationClass",
    entry_form="NAME=FOLDER",
)

_SAMPLED_FILES = 16


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    folders = options.get("pair", {})
    _check_folders(paths, folders)
    passed_over: Counter[str] = Counter()
    sides = [Side(name, os.fspath(f), paths[0], passed_over) for name, f in folders.items()]
    stems, names = match(sides), list(folders)
    notes = list(unmatched_notes(sides, stems))
    sampled = stems[:: -(-len(stems) // _SAMPLED_FILES)]

    declared = by_path(options.get("kinds", {}), names)
    kinds: dict[Hashable, Kind] = {}
    modes = []
    for number, side in enumerate(sides):
        files, kind = list(map(side.path, sampled)), declared.get((number,))
        has_pixels = all(is_image_file(file) or file.lower().endswith(".npy") for file in files)
        if not kind and has_pixels and is_mask_name(side.name):
            kind = kinds[side.name] = Kind("mask")
            notes.append(mask_note(side.name))
        modes.append(_mode_for(side.name, files, kind, is_first=not number))
    root = common_root([side.folder for side in sides])

    def entry_at(index: int) -> Entry:
        stem = stems[index]
        record = tuple(
            _lazy(s.path(stem), mode, root) for s, mode in zip(sides, modes, strict=True)
        )
        return Entry(record, " and ".join(file.path for file in record), stem)

    return Source(
        summary=f"{counted(len(stems), 'stem')} with a file for each of {listed(names)}",
        entries=lambda: map(entry_at, range(len(stems))),
        count=len(stems),
        entry_at=entry_at,
        reads_in_any_order=True,
        names=names,
        kinds=kinds,
        passed_over=passed_over,
        notes=notes,
        link_root=root if any(is_image_file(side.path(stems[0])) for side in sides) else None,
        folders=[side.folder for side in sides],
    )


def _check_folders(paths: Sequence[Path], folders: Mapping[Any, Any]) -> None:
    if len(paths) > 1 or not paths[0].is_dir():
        raise SourceError("--pair needs one folder as the source, from which the others start")
    if len(folders) < 2:
        raise SourceError("--pair needs two or more of NAME=FOLDER, as in image=photos mask=masks")
    for name, folder in folders.items():
        if not (isinstance(name, str) and isinstance(folder, str | os.PathLike)):
            raise SourceError(f"pair takes names and folders, not {name!r}: {folder!r}")


def _mode_for(name: str, files: Sequence[str], kind: Kind | None, is_first: bool) -> str:
    """RGB for photographs, and otherwise "", which keeps each file's own."""
    if kind and (kind.role == "mask" or kind.layout):
        return ""
    found = set()
    for file in filter(is_image_file, files):
        with image_header(file) as image:
            if image:
                found.add("JPEG" if image.format == "JPEG" else image.mode)
    if any(map(is_deep, found)):
        return ""
    if found and found <= {"P", "L", "1"} and not (kind or is_first):
        raise SourceError(
            f"--pair: the files of {name!r}, such as {files[0]}, have one channel and may be "
            f"masks; say which with --kinds {name}=mask or --kinds {name}=image"
        )
    return "RGB"


def _lazy(path: str, mode: str, root: str) -> LazyFile:
    if not is_image_file(path):
        return lazy_file(path)
    return LazyFile(path, mode, link=path.removeprefix(os.path.join(root, "")))


FORMAT = Format("pairs", lambda path: False, _open, [PAIR])
