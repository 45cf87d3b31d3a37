"""An existing store: to compress, shuffle, shard or salvage it."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dlstore.dataset import ArenaDataset, has_own_items, is_plain, reader_of
from dlstore.errors import CorruptError, Error, is_remote
from dlstore.sources.base import BadEntry, Entry, Format, Source
from dlstore.sources.folders.walking import list_folder
from dlstore.store.kinds import field_of
from dlstore.store.storage import class_list
from dlstore.support.text import counted, describe_error
from dlstore.views.combining import projected
from dlstore.views.reader import Reader
from dlstore.views.shards import Shards
from dlstore.views.windows import Windows
from dlstore.wrappers import as_reader, innermost, is_gatherable

_READ_AHEAD = 16 << 20
_WORTH_A_SEEK = 32 << 10


def _recognises(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix == ".dls"
    files, folders = list_folder(path, Counter())
    return not folders and 2 * sum(name.endswith(".dls") for name in files) > len(files)


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    if len(paths) == 1:
        return open_store(ArenaDataset(paths[0]), str(paths[0]))
    files = [file for path in paths for file in _files_of(path)]
    return open_store(ArenaDataset(files), "the stores")


def _files_of(path: Path) -> list[str]:
    with ArenaDataset(path) as ds:
        return [shard.path for shard in reader_of(ds).view.shards]


def serves_stored_records(records: object) -> bool:
    """Whether it is a dataset, or a part of one, whose images can be copied without decoding."""
    if not isinstance(records, ArenaDataset) or not is_plain(records):
        return False
    reader = reader_of(records)
    whole = reader.view.selected()[0]
    # What fields= chooses from a plain store is packed as the unnamed tuples that it gives.
    is_named = reader.names.chosen is None or not isinstance(whole, Shards)
    return is_named and reader.decode is True and not isinstance(whole, Windows)


def open_store(ds: ArenaDataset, label: str) -> Source:
    reader = projected(reader_of(ds))
    view = reader.view
    damage: dict[str, BadEntry] = {}

    def unless_damaged(what: str, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except CorruptError as error:
            if is_remote(error):
                raise
            damage.setdefault(what, BadEntry(what, str(error)))
            return None

    def entry_at(index: int) -> Entry | BadEntry:
        try:
            record = reader.stored(index)
        except (Error, OSError) as error:
            if is_remote(error):
                raise
            return BadEntry(f"record {index}", describe_error(error))
        name = unless_damaged("the file names of some records", lambda: view.core.name(index))
        return Entry(record, f"{label}, record {index}", name)

    manifest = unless_damaged("the names of classes and fields", lambda: view.manifest) or {}
    source = Source(
        summary=f"a store of {counted(len(ds), 'record')}",
        entries=lambda: map(entry_at, read_ahead(ds, range(len(ds)))),
        count=len(ds),
        entry_at=entry_at,
        read_ahead=functools.partial(read_ahead, ds),
        reads_in_any_order=view.mean_record_size >= _WORTH_A_SEEK,
        names=[str(name) for name in manifest.get("names") or ()] or None,
        classes=class_list(vars(ds).get("classes")) or manifest.get("classes"),
        metadata=dict(unless_damaged("the metadata", lambda: ds.metadata) or {}),
        history=manifest.get("build", {}),
        losses=damage.values(),
        view=view,
    )
    with suppress(CorruptError):  # reported above
        source.stated = list(view.stated_metadata)
    what = "the kinds of fields" if manifest else "the names of classes and fields"
    unless_damaged(what, lambda: _take_kinds(source, reader))
    return source


def read_ahead(ds: ArenaDataset, indices: Iterable[int]) -> Iterator[int]:
    """Passes the indices on, once their records and the next ones have been asked for."""
    step = max(1, int(_READ_AHEAD / max(reader_of(ds).view.mean_record_size, 512)))
    rest = iter(indices)
    current: list[int] = []
    while coming := list(itertools.islice(rest, step)):
        with suppress(CorruptError):
            ds.prefetch(coming)
        yield from current
        current = coming
    yield from current


def inherit_kinds(source: Source, records: object) -> None:
    """For a source that is read through `records[i]`, which may be datasets in torch's wrappers."""
    parts = list(innermost(records))
    if not any(map(_has_kinds, parts)):
        return
    if all(map(is_gatherable, parts)):
        _take_kinds(source, projected(as_reader(records)))
    else:
        source.notes.append(
            "The dataset's kinds are not kept, since its own code may change the fields; "
            "kinds= gives the new store's."
        )


def inherit_origin(source: Source, records: object) -> None:
    """For a dataset whose samples are made of one record each, as by its own transform."""
    parts = list(innermost(records))
    if all(isinstance(part, ArenaDataset) and not has_own_items(part) for part in parts):
        with suppress(Error, ValueError):  # Its parts differ in what `ArenaDataset` could not join.
            source.view = view = as_reader(records).view
            source.metadata, source.stated = dict(view.metadata), list(view.stated_metadata)


def _has_kinds(dataset: object) -> bool:
    with suppress(Error, ValueError):  # Reading its records reports that.
        return isinstance(dataset, ArenaDataset) and bool(reader_of(dataset).kinds())
    return False


def _take_kinds(source: Source, reader: Reader) -> None:
    kinds = reader.kinds()
    source.kinds = {field_of(path, None): kind for path, kind in kinds.items()}
    # Masks of instances are a hundred times larger without it.
    source.needs_compression = any(shard.compression for shard in reader.view.shards) and any(
        str(kind).startswith("mask:N") for kind in kinds.values()
    )


FORMAT = Format("store", _recognises, _open, precedence=10)
