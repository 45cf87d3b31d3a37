"""An existing store: to compress, shuffle, shard or salvage it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.dataset import ArenaDataset
from dlstore.errors import Error
from dlstore.sources.base import BadEntry, Entry, Format, Source
from dlstore.sources.walking import list_folder
from dlstore.text import counted, describe_error


def _recognises(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix == ".dls"
    files, folders = list_folder(path, Counter())
    return not folders and 2 * sum(name.endswith(".dls") for name in files) > len(files)


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    ds = ArenaDataset(paths[0] if len(paths) == 1 else paths)
    place = str(paths[0]) if len(paths) == 1 else "the stores"

    def entry_at(index: int) -> Entry | BadEntry:
        try:
            return Entry(ds._stored(index), f"{place}, record {index}", ds._name(index))
        except (Error, OSError) as error:
            return BadEntry(f"record {index}", describe_error(error))

    return Source(
        summary=f"a store of {counted(len(ds), 'record')}",
        entries=lambda: map(entry_at, range(len(ds))),
        count=len(ds),
        entry_at=entry_at,
        names=ds._manifest.get("names"),
        classes=ds._manifest.get("classes"),
        metadata=dict(ds.metadata),
        history=ds._manifest.get("build", {}),
    )


FORMAT = Format("store", _recognises, _open, precedence=10)
