"""Reads the wanted entries of a source, prepared and in order."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress

from dlstore.building.preparing import Item, Preparer
from dlstore.building.settings import Settings
from dlstore.sources.base import Entry, Source
from dlstore.support import resources

Wanted = Callable[[int], bool]


def read_items(
    source: Source, settings: Settings, wanted: Wanted | None
) -> Generator[Item, None, None]:
    prepare = Preparer(source, settings)
    if settings.workers and source.runs_user_code and (entry_at := source.entry_at):
        from dlstore.building.parallel import load_in_processes

        positions = filter(wanted, range(source.count or 0)) if wanted else range(source.count or 0)
        yield from load_in_processes(
            lambda position: prepare(Item(position, entry_at(position))),
            iter(positions),
            settings.workers,
        )
        return

    items = _unprepared(source, wanted)
    if not source.may_hold_files:
        yield from items
    elif threads := _thread_count(settings):
        from dlstore.building.parallel import map_on_threads

        items = map(_copied, items) if source.runs_user_code else items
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


def _unprepared(source: Source, wanted: Wanted | None) -> Iterator[Item]:
    if wanted and (entry_at := source.entry_at):
        return (Item(at, entry_at(at)) for at in filter(wanted, range(source.count or 0)))
    entries = enumerate(source.entries())
    return (Item(at, entry) for at, entry in entries if not wanted or wanted(at))


def _thread_count(settings: Settings) -> int:
    """Pillow releases the GIL while it decodes, resizes and encodes."""
    if settings.workers is not None:
        return settings.workers
    return resources.threads() if settings.reencodes or settings.image_check == "full" else 0


def _copied(item: Item) -> Item:
    """The user's code may change a record once it is asked for the next."""
    if isinstance(item.entry, Entry):
        with suppress(Exception):  # The writer refuses what cannot be copied, with a better reason.
            return Item(item.position, item.entry._replace(record=copy.deepcopy(item.entry.record)))
    return item
