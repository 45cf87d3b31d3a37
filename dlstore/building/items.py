"""Reads the wanted entries of a source, prepared and in order."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Any

from dlstore.building.parallel import load_in_processes, map_on_threads
from dlstore.building.preparing import Item, Preparer, replace_leaves
from dlstore.building.settings import Settings
from dlstore.building.shuffling import Shuffler
from dlstore.sources.base import Entry, Source
from dlstore.support import resources
from dlstore.values.images import is_pil
from dlstore.values.pillow import copy_of

Wanted = Callable[[int], bool]


def read_items(
    source: Source, settings: Settings, wanted: Wanted | None, shuffler: Shuffler | None
) -> Generator[Item, None, None]:
    """With a shuffler they come in its order, and it holds only their positions or file names."""
    prepare = Preparer(source, settings)
    if settings.workers and source.runs_user_code and (entry_at := source.entry_at):
        yield from load_in_processes(
            lambda position: prepare(Item(position, entry_at(position))),
            _positions(source, wanted, shuffler),
            settings.workers,
        )
        return

    items = _unprepared(source, wanted, shuffler)
    if not source.may_hold_files:
        yield from items
    elif threads := _thread_count(settings):
        items = map(copied, items) if source.runs_user_code else items
        yield from map_on_threads(prepare, items, threads)
    else:
        yield from map(prepare, items)


def count_entries(source: Source) -> int:
    """Reads a source that does not know its length, and forgets what that tallied."""
    if source.count is None:
        passed_over, notes = source.passed_over.copy(), source.notes.copy()
        source.count = sum(1 for _ in source.entries())
        source.passed_over &= passed_over
        source.notes[:] = notes
    return source.count


def _positions(source: Source, wanted: Wanted | None, shuffler: Shuffler | None) -> Iterator[int]:
    every = range(source.count or 0)
    positions = filter(wanted, every) if wanted else iter(every)
    if shuffler is None:
        return positions
    for position in positions:
        shuffler.add(None, position, None)
    return (position for _, position, _ in shuffler.drain())


def _unprepared(source: Source, wanted: Wanted | None, shuffler: Shuffler | None) -> Iterator[Item]:
    if (wanted or shuffler is not None) and (entry_at := source.entry_at):
        positions = source.read_ahead(_positions(source, wanted, shuffler))
        return (Item(at, entry_at(at)) for at in positions)
    entries = enumerate(source.entries())
    items = (Item(at, entry) for at, entry in entries if not wanted or wanted(at))
    if shuffler is None:
        return items
    for item in items:
        shuffler.add(pickle.dumps(item.entry), item.position, None)
    return (Item(at, pickle.loads(entry)) for entry, at, _ in shuffler.drain())


def _thread_count(settings: Settings) -> int:
    """Pillow releases the GIL while it decodes, resizes and encodes."""
    if settings.workers is not None:
        return settings.workers
    return resources.threads() if settings.reencodes or settings.image_check == "full" else 0


def copied(item: Item) -> Item:
    """The user's code may change a record once it is asked for the next."""
    if isinstance(item.entry, Entry):
        with suppress(Exception):  # The writer refuses what cannot be copied, with a better reason.
            copies: dict[int, Any] = {}
            replace_leaves(
                item.entry.record,
                "",
                lambda _, x: is_pil(x) and copies.setdefault(id(x), copy_of(x)),
            )
            record = copy.deepcopy(item.entry.record, copies)
            return Item(item.position, item.entry._replace(record=record))
    return item
