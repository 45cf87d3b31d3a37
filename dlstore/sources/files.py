"""Any files, a record each: `name`, `data` and, where all lie in subfolders, `label`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.sources.base import BadEntry, Entry, Format, LazyFile, Source
from dlstore.sources.imagefolder import is_image
from dlstore.sources.npy import parse_array
from dlstore.sources.walking import common_root, prefix_of, scan
from dlstore.support.text import counted


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    root = common_root(paths)
    passed_over: Counter[str] = Counter()
    kinds: Counter[str] = Counter()
    top_folders = set()
    count = 0
    for found in _files(paths, root, passed_over):
        count += 1
        if not isinstance(found, BadEntry):
            path, name = found
            kinds[_kind(path)] += 1
            top_folders.add(name.partition("/")[0] if "/" in name else "")
    classes = None if "" in top_folders else sorted(top_folders)
    labels = {name: label for label, name in enumerate(classes or ())}

    def entries() -> Iterator[Entry | BadEntry]:
        for found in _files(paths, root, Counter()):
            if isinstance(found, BadEntry):
                yield found
                continue
            path, name = found
            record: dict[str, Any] = {"name": name, "data": lazy_file(path)}
            if labels:
                record["label"] = labels[name.partition("/")[0]]
            yield Entry(record, path, name)

    parts = [counted(count, "file"), *(f"{n:,} as {kind}" for kind, n in kinds.most_common())]
    if classes:
        parts.append(f"in {counted(len(classes), 'class', 'classes')}")
    return Source(
        summary=", ".join(parts),
        entries=entries,
        count=count,
        classes=classes,
        passed_over=passed_over,
        reads_in_any_order=True,
        link_root=root if set(kinds) == {"images"} else None,
    )


def _files(
    paths: Sequence[Path], root: str, passed_over: Counter[str]
) -> Iterator[tuple[str, str] | BadEntry]:
    """Each file's path, and its name relative to the root."""
    for path in paths:
        if not path.is_dir():
            yield str(path), prefix_of(path.parent, root) + path.name
            continue
        prefix = prefix_of(path, root)
        for found in scan(path, passed_over):
            if isinstance(found, BadEntry):
                yield found
            elif found.endswith(".dls"):  # Most likely this build's own output.
                passed_over["stores"] += 1
            else:
                yield os.path.join(path, found), prefix + found


def _kind(path: str) -> str:
    return "images" if is_image(path) else "arrays" if path.lower().endswith(".npy") else "bytes"


def lazy_file(path: str) -> LazyFile:
    match _kind(path):
        case "images":
            return LazyFile(path, image_mode="")
        case "arrays":
            return LazyFile(path, parse=parse_array)
        case _:
            return LazyFile(path)


FORMAT = Format("files", Path.is_dir, _open, precedence=-20)
