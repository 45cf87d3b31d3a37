"""`--transform`: maps a source's records, in this process or in forked workers."""

from __future__ import annotations

import io
import itertools
import pickle
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from dlstore.building import batched, positions
from dlstore.building.inputs import Input
from dlstore.building.items import Wanted, copied
from dlstore.building.parallel import map_in_processes
from dlstore.building.preparing import Item, Preparer, replace_leaves, unstorable
from dlstore.building.settings import Settings
from dlstore.errors import CorruptError, SourceError, is_remote
from dlstore.sources.base import BadEntry, Entry, Source
from dlstore.sources.number_types import Dtypes, typed
from dlstore.sources.user_code import (
    describe,
    generators_preserved,
    raise_for_exit,
    seed_generators,
)
from dlstore.store.kinds import RECORDS_SEARCHED
from dlstore.support.text import listed
from dlstore.values.encoding import convert
from dlstore.values.images import ImageFile, stored_mode
from dlstore.values.pillow import FileKeepingPickler, open_image
from dlstore.values.torchvision import tv_type

# Without `batched`, a task has as many records as fit these. The output does not depend on it.
_TASK_BYTES = 1 << 20
_TASK_SECONDS = 0.2
_TASK_RECORDS = 1024
_MOST_COLUMNS = 1000

#: Positions, each with its entry as a pickle, or with None where the worker reads it.
Task = list[tuple[int, Any]]


class _Done(NamedTuple):
    #: As from `_pickled`.
    items: list[bytes | Item]
    dropped: int
    #: How many records the next task should have.
    fitting: int
    #: The keys of the dicts that the transform got, and of those that it gave.
    columns: tuple[dict[Any, None], dict[Any, None]]


def describe_output(source: Source) -> None:
    """Nothing shows what a transform does to the fields, so the source's word on them goes."""
    had = {"field names": source.names, "kinds": source.kinds, "classes": source.classes}
    if lost := [what for what, value in had.items() if value]:
        source.notes.append(
            f"The source's {' and '.join(lost)} are not kept, since the transform may change them; "
            "names=, kinds= and metadata={'classes': ...} give the new store's."
        )
    source.names, source.kinds, source.classes = None, {}, None
    source.history = {"format": "transform"}


def transformed_items(
    input: Input,
    settings: Settings,
    share: Wanted | None,
    wanted: Wanted | None,
    track: Callable[[Iterable[Any]], Iterable[Any]],
) -> Generator[Item, None, None]:
    """Batches are cut from the `share`, so that they stay the same when fewer are `wanted`."""
    source, worker = input.source, _Worker(input, settings)
    size = settings.records_per_batch or 1
    if wanted is share:
        wanted = None

    def in_batches(pairs: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        while batch := list(itertools.islice(pairs, settings.records_per_batch or 1)):
            if not wanted or any(wanted(position) for position, _ in batch):
                yield from batch

    given = worker.given(share, in_batches if wanted else iter)
    pairs = iter(track(given))
    tasks = iter(lambda: list(itertools.islice(pairs, size)), [])
    if settings.workers:
        results = map_in_processes(worker, tasks, settings.workers)
    else:
        results = (worker.run_here(task) for task in tasks)

    def items() -> Iterator[Item]:
        nonlocal size
        got: dict[Any, None] = {}
        gave: dict[Any, None] = {}
        for done in results:
            _add_keys(got, done.columns[0])
            _add_keys(gave, done.columns[1])
            size = settings.records_per_batch or min(done.fitting, 2 * size)
            source.passed_over["records that the transform dropped"] += done.dropped
            yield from _unpickled(done.items)
        if 0 < len(gave) < _MOST_COLUMNS and (lost := [key for key in got if key not in gave]):
            source.notes.append(
                f"Columns that the transform does not return are not stored: {listed(lost)}."
            )

    with closing(results):
        for item in _check_types(items(), input.result_types):
            if not wanted or wanted(positions.in_source(item.position)):
                yield item


class _Worker:
    def __init__(self, input: Input, settings: Settings) -> None:
        self._source, self._settings = input.source, settings
        self._function: Any = settings.transform
        # The libraries behind other formats keep files and threads that do not survive a fork.
        self._entry_at = input.source.entry_at if input.format in ("python", "store") else None
        self._load = Preparer(input.source, Settings(check_images=settings.check_images))
        self._prepare = Preparer(input.source, settings)
        self._dtypes, self._may_hold_images = input.result_types, False
        self._got: dict[Any, None] = {}
        self._gave: dict[Any, None] = {}

    def given(
        self, share: Wanted | None, choose: Callable[[Any], Iterator[tuple[int, Any]]]
    ) -> Iterator[tuple[int, Any]]:
        """What goes into tasks. It runs in the main process."""
        source = self._source
        if source.entry_at and (share or self._entry_at):
            chosen = choose((at, None) for at in range(source.count or 0) if not share or share(at))
            ahead = source.read_ahead(at for at, _ in chosen)
            if self._entry_at:
                return ((at, None) for at in ahead)
            return ((at, self._for_worker(at, source.entry_at(at))) for at in ahead)
        entries = enumerate(source.entries())
        return choose((at, self._for_worker(at, e)) for at, e in entries if not share or share(at))

    def _for_worker(self, position: int, entry: Entry | BadEntry) -> Any:
        source = self._source
        if source.may_hold_files and not (source.runs_user_code or source.reads_in_any_order):
            entry = self._load(Item(position, entry)).entry
        if isinstance(entry, BadEntry):
            return entry
        try:
            if not source.runs_user_code:
                return pickle.dumps(tuple(entry), pickle.HIGHEST_PROTOCOL)
            FileKeepingPickler(packed := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(tuple(entry))
            return packed.getvalue()
        except Exception as error:
            if self._settings.workers:
                message = f"{entry.place} cannot be sent to a worker, so leave out --workers"
                raise SourceError(f"{message}: {error}") from error
            return entry

    def run_here(self, task: Task) -> _Done:
        with generators_preserved():  # An iterable source draws from them too.
            return self(task)

    def __call__(self, task: Task) -> _Done:
        start, self._got, self._gave = time.monotonic(), {}, {}
        items: list[bytes | Item]
        if self._settings.batched:
            made, dropped = self._map_batch(task)
            items = _pickled(made) if self._settings.workers else [*made]
        else:
            results = [self._map_one(*pair) for pair in task]
            items, dropped = list(itertools.chain(*results)), results.count([])
        size = sum(len(x) for x in (*items, *(given for _, given in task)) if type(x) is bytes)
        used = max(size / _TASK_BYTES, (time.monotonic() - start) / _TASK_SECONDS, 1e-9)
        fitting = max(1, min(int(len(task) / used), _TASK_RECORDS))
        return _Done(items, dropped, fitting, (self._got, self._gave))

    def _read(self, position: int, given: Any) -> Entry | BadEntry:
        """A new copy each time, which the transform may change."""
        source, entry = self._source, given
        if self._entry_at:
            entry = self._entry_at(position)
        elif type(given) is bytes:
            entry = Entry(*pickle.loads(given))
        if source.runs_user_code:
            return copied(Item(position, entry)).entry if self._entry_at else entry
        if source.reads_in_any_order and not self._entry_at:
            entry = self._load(Item(position, entry)).entry
        if isinstance(entry, BadEntry):
            return entry
        try:
            return Entry(
                replace_leaves(entry.record, "", self._as_argument), entry.place, entry.name
            )
        except (CorruptError, RecursionError) as error:
            return BadEntry(entry.place, str(error))

    def _as_argument(self, _: str, value: Any) -> Any:
        if isinstance(value, ImageFile):
            return open_image(value.data, stored_mode(value))
        return np.array(value) if isinstance(value, np.ndarray) else value

    def _as_result(self, _: str, value: Any) -> Any:
        if type(value) is np.ndarray:
            return value
        self._may_hold_images = True
        if tv_type(value):  # Its type gives its field a kind.
            return value.detach().to("cpu", copy=True)
        return convert(value) if hasattr(value, "detach") else value  # A view pickles its base.

    def _call(self, position: int, argument: Any) -> Any:
        seed_generators(hash((self._settings.seed, position, 1)))
        _add_keys(self._got, argument)
        return self._function(argument)

    def _map_one(self, position: int, given: Any) -> list[bytes | Item]:
        if isinstance(entry := self._read(position, given), BadEntry):
            return [Item(position, entry)]
        try:
            result = self._call(position, entry.record)
            records = result if isinstance(result, Iterator) else [result]
            kept = enumerate(record for record in records if record is not None)
            # Each at once, since the transform may reuse its buffers for the next.
            return [x for k, r in kept for x in _pickled([self._finished(position, k, r, entry)])]
        except SystemExit as exit:
            raise_for_exit(f"the transform, on {entry.place}", exit)
        except SourceError:
            raise
        except Exception as error:
            return [_failed(position, entry, error)]

    def _map_batch(self, task: Task) -> tuple[list[Item], int]:
        read = {position: self._read(position, given) for position, given in task}
        bad = [Item(at, entry) for at, entry in read.items() if isinstance(entry, BadEntry)]
        good = {at: entry for at, entry in read.items() if isinstance(entry, Entry)}
        if not good or (bad and self._settings.on_error != "skip"):
            return bad, 0
        try:
            records, rows = self._call_on(good)
        except Exception as error:
            first, *_, last = [entry.place for entry in good.values()] * 2
            place = f"the batch from {first} to {last}"
            if isinstance(error, batched.BadResult):
                raise SourceError(f"the transform, on {place}: {error}") from None
            task = [pair for pair in task if pair[0] in good]
            if not (culprits := self._failing_alone(task)):
                message = f"{place}: the transform raised {describe(error)}, but on no one record"
                raise SourceError(message) from error
            rest = [pair for pair in task if pair[0] not in culprits]
            items, dropped = self._map_batch(rest if self._settings.on_error == "skip" else [])
            return [*bad, *culprits.values(), *items], dropped

        items, order, parts = list(bad), list(good), Counter[int]()
        if rows is None:
            batch = Entry(None, f"the batch from {good[order[0]].place}")
            order, rows = [order[0] | positions.INEXACT], [0] * len(records)
            good = {order[0]: batch}
        for record, row in zip(records, rows, strict=True):
            if record is not None:
                at = order[row]
                items.append(self._finished(at, parts[at], record, good[at]))
                parts[at] += 1
        return items, 0 if order[0] & positions.INEXACT else len(order) - len(parts)

    def _call_on(self, entries: dict[int, Any]) -> tuple[Sequence[Any], Sequence[int] | None]:
        batch = batched.as_batch([entry.record for entry in entries.values()])
        return batched.records_of(self._call(next(iter(entries)), batch), len(entries))

    def _failing_alone(self, task: Task) -> dict[int, Item]:
        found = {}
        for position, given in task:
            entry = self._read(position, given)
            try:
                self._call_on({position: entry})
            except batched.BadResult:
                pass  # Such as after a `squeeze`, which says nothing about the record.
            except Exception as error:
                found[position] = _failed(position, entry, error)
                if self._settings.on_error != "skip":
                    break
        return found

    def _finished(self, position: int, part: int, record: Any, origin: Entry) -> Item:
        try:
            if part >= positions.MOST_PARTS:
                raise ValueError(f"one call gave more than {positions.MOST_PARTS:,} records")
            position, self._may_hold_images = positions.of_part(position, part), False
            entry = Entry(replace_leaves(record, "", self._as_result), origin.place, origin.name)
        except (TypeError, ValueError, RecursionError) as error:
            return unstorable(position, origin, error)
        _add_keys(self._gave, entry.record)
        if self._dtypes and type(entry.record) is dict:  # `typed` changes it in place.
            entry = entry._replace(record=dict(entry.record))
        item = Item(position, typed(entry, self._dtypes) if self._dtypes else entry)
        return self._prepare(item) if self._may_hold_images else item


def _add_keys(keys: dict[Any, None], record: Any) -> None:
    if type(record) is dict and len(keys) < _MOST_COLUMNS and not record.keys() <= keys.keys():
        keys.update(dict.fromkeys(key for key in record if type(key) is str))


def _pickled(items: list[Item]) -> list[bytes | Item]:
    """A copy for the main process. Plain tuples are far quicker to pickle than named ones."""
    if all(type(item.entry) is Entry for item in items):
        try:
            rows = [(position, *entry, outcomes) for position, entry, outcomes in items]
            return [pickle.dumps(rows, pickle.HIGHEST_PROTOCOL)]
        except Exception as error:
            if len(items) == 1:
                return [unstorable(items[0].position, items[0].entry, error)]
    return [*items] if len(items) == 1 else [x for item in items for x in _pickled([item])]


def _unpickled(items: list[bytes | Item]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Item):
            yield item
            continue
        for position, record, place, name, outcomes in pickle.loads(item):
            yield Item(position, Entry(record, place, name), outcomes)


def _check_types(items: Iterator[Item], dtypes: Dtypes) -> Iterator[Item]:
    """Some records may lack a column, but one that none has is misspelt."""
    unseen, count = set(dtypes) - {""}, 0
    for item in items:
        if unseen and isinstance(item.entry, Entry):
            unseen -= item.entry.record.keys() if type(item.entry.record) is dict else set()
            if unseen and (count := count + 1) > RECORDS_SEARCHED:
                break
        yield item
    if unseen and count:
        raise SourceError(f"--types: the transform gives no column {min(unseen)!r}")


def _failed(position: int, entry: Entry | BadEntry, error: Exception) -> Item:
    if is_remote(error):
        raise error
    return Item(position, BadEntry(entry.place, f"the transform raised {describe(error)}"))
