"""Any files, a record each: `name`, `data` and, where all lie in subfolders, `label`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dlstore.sources.arrays.npy import parse_array
from dlstore.sources.base import BadEntry, Entry, Format, LazyFile, Source
from dlstore.sources.folders.walking import common_root, prefix_of, scan
from dlstore.sources.images.content import has_image_name, is_image, is_image_file
from dlstore.support.text import counted
from dlstore.values.images import ImageFile

# For the summary. The build reads each file anyway, and judges it then.
_MOST_OPENED = 1000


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
            may_open = count <= _MOST_OPENED or kinds.keys() == {"images"}
            kinds[_kind(path, may_open)] += 1
            top_folders.add(name.partition("/")[0] if "/" in name else "")
    classes = None if "" in top_folders else sorted(top_folders)
    labels = {name: label for label, name in enumerate(classes or ())}
    are_images = kinds.keys() == {"images"}

    def entries() -> Iterator[Entry | BadEntry]:
        for found in _files(paths, root, Counter()):
            if isinstance(found, BadEntry):
                yield found
                continue
            path, name = found
            data = LazyFile(path, image_mode="") if are_images else lazy_file(path)
            record: dict[str, Any] = {"name": name, "data": data}
            if labels:
                record["label"] = labels[name.partition("/")[0]]
            yield Entry(record, path, name)

    parts = [counted(count, "file"), *(f"{n:,} as {kind}" for kind, n in kinds.most_common())]
    if classes:
        parts.append(f"in {counted(len(classes), 'class')}")
    return Source(
        summary=", ".join(parts),
        entries=entries,
        count=count,
        classes=classes,
        passed_over=passed_over,
        reads_in_any_order=True,
        link_root=root if are_images else None,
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


def _kind(path: str, may_open: bool) -> str:
    if path.lower().endswith(".npy"):
        return "arrays"
    if not (may_open or has_image_name(path)):
        return "bytes or images"
    return "images" if is_image_file(path) else "bytes"


def lazy_file(path: str) -> LazyFile:
    if has_image_name(path):
        return LazyFile(path, image_mode="")
    return LazyFile(path, parse=partial(file_value, path))


def file_value(name: str, data: bytes) -> Any:
    """An image, an .npy file's array, or the bytes."""
    if is_image(name, data):
        return ImageFile(data)
    return parse_array(data) if name.lower().endswith(".npy") else data


FORMAT = Format("files", Path.is_dir, _open, precedence=-20)
