"""NumPy's .npz files: a record per row, a field per array, and single values as metadata."""

from __future__ import annotations

import dataclasses
import os
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

from dlstore.errors import SourceError
from dlstore.sources.arrays.array_groups import KEYS
from dlstore.sources.arrays.npy import as_fields, read_header
from dlstore.sources.arrays.stored_arrays import StoredArray, archive_errors, describe_all
from dlstore.sources.base import Format, Source
from dlstore.sources.folders.parts import with_folders
from dlstore.support.text import listed

_OpenZip = Callable[[Path], zipfile.ZipFile]


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    wanted = dict.fromkeys(options.get("keys") or ())
    source = Source("", lambda: (entry for part in parts for entry in as_fields(part)))
    # A file's arrays share its descriptor and its listing.
    open_zip = lru_cache(1)(zipfile.ZipFile)
    parts = [_choose(path, open_zip, wanted, source, paths[0].parent) for path in paths]
    open_zip.cache_clear()
    for path, part in zip(paths, parts, strict=True):
        if part.keys() != parts[0].keys():
            raise SourceError(f"{paths[0]} has {listed(parts[0])} but {path} has {listed(part)}")
    source.summary = f".npz, a field per array: {describe_all(parts[0])}"
    source.count = sum(next(iter(part.values())).shape[0] for part in parts)
    source.may_hold_files = False
    return source


def _choose(
    path: Path, open_zip: _OpenZip, wanted: Collection[str], source: Source, folder: Path
) -> dict[str, StoredArray]:
    """The arrays that become fields. The source is told of the others."""
    with archive_errors(path):
        members = {info.filename.removesuffix(".npy"): info for info in open_zip(path).infolist()}
    for name in wanted:
        if name not in members:
            raise SourceError(f"{path} has no array {name!r}; it has {listed(members)}")

    fields = {}
    for name in dict.fromkeys([*wanted, *members]):
        try:
            opener = partial(_open_member, open_zip, path, members[name])
            array = read_header(f"{path}, array {name}", opener, members[name].file_size, False)
        except SourceError:
            if not wanted or name in wanted:
                raise
            array = None
        if array and not array.shape:
            [value] = dataclasses.replace(array, shape=(1,)).rows()
            if array.dtype.kind in "biuf":  # A store holds NumPy's dates, but not Python's.
                value = value.item()
            if repr(source.metadata.setdefault(name, value)) != repr(value):
                others = source.metadata.setdefault("other_files", {})
                others.setdefault(os.path.relpath(path, folder), {})[name] = value
                source.notes.append("The files' values differ; see the metadata's 'other_files'.")
        elif array and (not wanted or name in wanted):
            fields[name] = array
        else:
            source.passed_over["arrays that --keys leaves out"] += 1
    if len({array.shape[0] for array in fields.values()}) != 1:
        found = describe_all(fields)
        raise SourceError(
            f"{path}: records need arrays of one length, but it has {found or 'none'}; "
            "choose some with --keys A,B"
        )
    return fields


def _open_member(open_zip: _OpenZip, path: Path, member: zipfile.ZipInfo) -> IO[bytes]:
    return open_zip(path).open(member)


def _recognises(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".npz"


FORMAT = with_folders(Format("npz", _recognises, _open, [KEYS]))
