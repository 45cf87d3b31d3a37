"""Packs an open source: chooses the destination, and fills it, through the shuffle if any."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from typing import Any

from dlstore.building.appending import Append
from dlstore.building.destinations import Destination, SingleStore
from dlstore.building.folders import Folder
from dlstore.building.inputs import Input
from dlstore.building.items import Wanted, count_entries, read_items
from dlstore.building.kinds import BuildKindCheck, BuildKindInference
from dlstore.building.preparing import Item
from dlstore.building.report import Report
from dlstore.building.settings import Settings
from dlstore.building.sharding import OneShard, ShardSet
from dlstore.building.shuffling import ShuffleKeys, Shuffler
from dlstore.building.sized_shards import SizedShards
from dlstore.building.transforming import transformed_items
from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry
from dlstore.store.storage import Storage
from dlstore.store.writer import StoreWriter
from dlstore.support.text import format_size


class UnsupportedRecord(SourceError, TypeError):
    """A `TypeError`, as it is from `StoreWriter.add`."""


def no_records(input: Input) -> SourceError:
    passed = ", ".join(f"{count:,} {what}" for what, count in (+input.source.passed_over).items())
    return SourceError(f"{input.label} has no records" + (passed and f"; passed over {passed}"))


class Packing:
    def __init__(
        self, input: Input, settings: Settings, folder: Folder, report: Report, cleanup: ExitStack
    ) -> None:
        self.input = input
        self.settings = settings
        self.folder = folder
        self.report = report
        self.cleanup = cleanup
        self.keys = ShuffleKeys(settings.seed)
        self.kinds = BuildKindCheck(input.source, settings)
        #: Which of the source's positions this run packs; None for all.
        self.wanted: Wanted | None = None
        #: Whether a shuffle reads the source in the output's order, to need no room for records.
        self.reads_shuffled = False
        self.append: Append | None = None

    def run(self, name: str) -> Storage:
        if self.folder.make() and not self.settings.shard:  # Other ranks may be about to use it.
            self.cleanup.callback(self.folder.discard, only_if_empty=True)
        destination = self._open_destination(name)
        if isinstance(destination, Storage):
            return destination
        try:
            self._fill(destination)
            storage = destination.commit()
        except BaseException:
            destination.abort()
            raise
        self.report.appended = len(storage.core)
        return self.append.result() if self.append and not self.settings.shard else storage

    def _open_destination(self, name: str) -> Destination | Storage:
        """Gives the result where there is nothing left to do."""
        settings, folder, report = self.settings, self.folder, self.report
        if not settings.is_sharded:
            if folder.is_remote:
                report.needs_room("The whole store", folder.scratch, "--shard-size needs less")
            return SingleStore(folder, name, self.input, settings, report)
        shards = ShardSet(folder, self.input, settings)
        self.append = shards.append
        if settings.shard:
            one = OneShard(shards, *settings.shard, report)
            if one.is_kept:
                report.kept_shards = 1
                if shards.runs_code:
                    report.kept_from_code()
                one.index_if_complete()
                return one.open()
            self.wanted = self._share(*settings.shard)
            return one

        if self.append and self.append.earlier:
            raise self.append.repeated()
        if folder.is_remote and settings.shuffle:
            is_free = self.input.source.reads_in_any_order
            self.reads_shuffled = is_free and not settings.has_transform
            if not self.reads_shuffled:
                size = shards.identity.size
                report.needs_room(
                    "This source is read in order, so for --shuffle all of it"
                    + (f" ({format_size(size)}, or more once uncompressed)" if size else ""),
                    folder.scratch,
                    "--shard I/N needs room for only one shard",
                )
        sized = SizedShards(shards, self.keys.of if settings.shuffle else int)
        report.kept_shards = len(sized.kept)
        if sized.kept and shards.runs_code:
            report.kept_from_code()
        self.wanted = sized.wants if sized.kept else None
        return sized

    def _share(self, number: int, count: int) -> Wanted:
        """One of `count` consecutive parts of the output's order."""
        if self.settings.shuffle:
            return lambda position: self.keys.of(position) * count >> 64 == number
        if self.input.source.count is None and self.input.is_python:
            return lambda position: position % count == number  # It may run only once.
        total = count_entries(self.input.source)
        return range(total * number // count, total * (number + 1) // count).__contains__

    def _fill(self, destination: Destination) -> None:
        if not self.settings.shuffle:
            self._read_into(destination.add)
            return
        stretch = int(self.settings.shard[1]) if self.settings.shard else 1
        shuffler = Shuffler(self.keys._replace(stretch=stretch), self._new_bucket)
        self.cleanup.callback(shuffler.discard)
        if self.reads_shuffled:
            self._read_into(destination.add, shuffler)
            return
        self._read_into(shuffler.add)
        for found in self.report.track(shuffler.drain(), "shuffling", len(shuffler)):
            destination.add(*found)

    def _new_bucket(self) -> StoreWriter:
        compression = "lz4" if self.input.source.needs_compression else None
        names = None if self.reads_shuffled else self.settings.names
        bucket = StoreWriter.temporary(self.folder.scratch, names=names, compression=compression)
        if self.settings.link:
            bucket.manifest["link_root"] = self.input.source.link_root
        return bucket

    def _items(self, shuffler: Shuffler | None) -> Iterable[Item]:
        settings, total = self.settings, self.input.source.count
        if total and self.wanted:
            total = total // settings.shard[1] if settings.shard else None
        track = functools.partial(self.report.track, doing="packing", total=total)
        if settings.has_transform:
            share = self.wanted if settings.shard else None
            items = transformed_items(self.input, settings, share, self.wanted, track)
            return self.cleanup.enter_context(closing(items))
        items = read_items(self.input.source, settings, self.wanted, shuffler)
        return track(self.cleanup.enter_context(closing(items)))

    def _read_into(
        self, add: Callable[[Any, int, str | None], None], shuffler: Shuffler | None = None
    ) -> None:
        added = 0
        earlier = self.append.kinds if self.append else {}
        inference = BuildKindInference(self.input.source, self.settings, earlier)
        for position, entry, outcomes in self._items(shuffler):
            if isinstance(entry, BadEntry):
                self._reject(entry)
                continue
            if misfit := self.kinds.fault_of(entry.record):
                self._reject(BadEntry(entry.place, misfit))
                continue
            try:
                add(entry.record, position, entry.name)
            except (TypeError, ValueError) as error:
                kind = UnsupportedRecord if isinstance(error, TypeError) else SourceError
                self._reject(BadEntry(entry.place, str(error)), kind)
                continue
            added += 1
            inference.note(entry.record)
            if outcomes:
                self.report.tally(outcomes, entry.place)
        self.kinds.finish()
        for loss in self.input.source.losses:
            self._reject(loss)
        if not added and not self.wanted:
            raise no_records(self.input)

    def _reject(self, bad: BadEntry, kind: type[SourceError] = SourceError) -> None:
        if self.settings.on_error != "skip":
            raise kind(f"{bad.place}: {bad.cause} (--on-error skip leaves it out)")
        self.report.skip(bad)
