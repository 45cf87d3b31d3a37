"""Runs one build."""

from __future__ import annotations

import dataclasses
import functools
import glob
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from dlstore.building.appending import Append
from dlstore.building.destinations import Destination, SingleStore, check_single_output
from dlstore.building.folders import Folder, folder_and_name, folder_at
from dlstore.building.inputs import Input, open_input
from dlstore.building.items import Wanted, count_entries, read_items
from dlstore.building.kinds import BuildKindCheck, check_resizing
from dlstore.building.preparing import Item
from dlstore.building.report import Report
from dlstore.building.sets import notes_on_joining
from dlstore.building.settings import Settings, SettingsError, as_settings_error
from dlstore.building.sharding import OneShard, ShardSet
from dlstore.building.shuffling import ShuffleKeys, Shuffler
from dlstore.building.sized_shards import SizedShards
from dlstore.building.transforming import describe_output, transformed_items
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.errors import SourceError
from dlstore.remote.urls import Url
from dlstore.sources import objects
from dlstore.sources.base import BadEntry
from dlstore.store.outputs import parse_output
from dlstore.store.shards import DEFAULT_SET_NAME, absolute, shard_name
from dlstore.store.storage import Storage
from dlstore.store.writer import StoreWriter
from dlstore.support.text import format_size, printable


class UnsupportedRecord(SourceError, TypeError):
    """A `TypeError`, as it is from `StoreWriter.add`."""


def run_build(
    given: Any, out: str | os.PathLike[str], settings: Settings, report: Report
) -> ArenaDataset:
    with as_settings_error():
        place = parse_output(out, settings.storage_options)
    folder, name = _open_output(place, settings)
    if settings.has_transform or threading.active_count() > 1:
        given = _anchored(given)
    if isinstance(settings.cache, str | os.PathLike):
        settings = dataclasses.replace(settings, cache=absolute(settings.cache))
    with _plain_errors(), ExitStack() as cleanup:
        settings = _with_function(settings)
        input = open_input(given, settings)
        cleanup.callback(input.source.close)
        settings = _with_possible_workers(settings, input)
        if settings.has_transform:
            describe_output(input.source)
        _check_input(input, settings, folder)
        if input.source.needs_compression and not settings.compress:
            settings = dataclasses.replace(settings, compress="lz4")
            input.source.notes.append("The store is compressed with lz4, to keep its masks small.")
        if input.is_python:
            cleanup.enter_context(objects.generators_preserved())
        report.found(input)
        ds = ArenaDataset(_Build(input, settings, folder, report, cleanup).run(name))
    if not settings.is_sharded and report.has_reader:
        input.source.notes.extend(notes_on_joining(folder, name))
    shown = str(folder) if settings.is_sharded else folder.path(name)
    if isinstance(place, str) and os.path.realpath(place) == os.path.realpath(shown):
        shown = str(Path(place))
    report.finished(reader_of(ds).view, input, settings, shown)
    return ds


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with objects.exit_as_error("the source or the transform"):
            yield
    except SourceError as error:
        error.args = (printable(error),)  # A file's name may hold any character.
        raise


def _anchored(given: Any) -> Any:
    """With absolute paths, since code that runs during the build may change the working folder."""

    def anchor(item: str | os.PathLike[str]) -> Any:
        text = os.path.expanduser(item)
        if os.path.isabs(text) or not text or "://" in text or objects.is_reference(text):
            return item
        is_pattern = glob.escape(text) != text and not os.path.lexists(text)
        return os.path.join(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), text)

    if isinstance(given, list | tuple) and all(isinstance(x, str | os.PathLike) for x in given):
        return list(map(anchor, given))
    return anchor(given) if isinstance(given, str | os.PathLike) else given


def _with_possible_workers(settings: Settings, input: Input) -> Settings:
    runs_code = settings.has_transform or input.source.runs_user_code
    if not (settings.workers and runs_code and multiprocessing.current_process().daemon):
        return settings
    input.source.notes.append("A daemonic process, as in a Pool, cannot start workers; none ran.")
    return dataclasses.replace(settings, workers=0)


def _with_function(settings: Settings) -> Settings:
    transform = settings.transform
    if isinstance(transform, str) and objects.is_reference(transform):
        transform = objects.resolve_function(transform)
    if settings.has_transform and not callable(transform):
        raise SettingsError(
            f"--transform takes a function, as module:name or file.py:name, not {transform!r:.80}"
        )
    return dataclasses.replace(settings, transform=transform)


def _open_output(place: str | Url, settings: Settings) -> tuple[Folder, str]:
    """The folder, and the name of the store or of this build's first shard."""
    if settings.link and isinstance(place, Url):
        raise SettingsError(f"--link leaves the images on this machine, so it cannot go to {place}")
    if settings.append and str(place).endswith(".dls") and not os.path.isdir(str(place)):
        raise SettingsError(
            f"--append adds shards to a folder; move {place} into one, and append to that"
        )
    if settings.is_sharded:
        folder, number = folder_at(place, settings.remote()), (settings.shard or [0])[0]
        name = shard_name(settings.set_name or DEFAULT_SET_NAME, number)
    else:
        check_single_output(place, settings.overwrite)
        folder, name = folder_and_name(place, settings.remote())
    folder.check_access(name, settings.is_sharded and (settings.overwrite or settings.append))
    return folder, name


def _check_input(input: Input, settings: Settings, folder: Folder) -> None:
    if settings.link and not input.source.link_root:
        raise SettingsError(f"--link needs a folder of images, and {input.label} is not one")
    check_resizing(input.source, settings)
    if settings.shard and settings.overwrite and _holds_source(folder, input):
        raise SettingsError("--shard would replace stores that others still read; use a new folder")
    if input.format == "imagefolder" and not folder.is_remote:
        _check_not_a_class(Path(str(folder)), input.paths)
    if input.source.count == 0:
        raise _no_records(input)


def _holds_source(folder: Folder, input: Input) -> bool:
    files = [shard.path for shard in input.remote_shards]
    if folder.is_remote:
        return any(file == folder.path(os.path.basename(file)) for file in files)
    paths = [*input.paths, *map(Path, files)] if input.format == "store" else []
    return Path(str(folder)).resolve() in {p.resolve() for at in paths for p in (at, at.parent)}


def _check_not_a_class(folder: Path, roots: Sequence[Path]) -> None:
    """Ranks and reruns that found the new folder would number the classes differently."""
    for root in roots:
        if root.resolve() in folder.resolve().parents:
            top = folder.resolve().relative_to(root.resolve()).parts[0]
            if not top.startswith("."):
                raise SettingsError(
                    f"{root / top} would be taken for a class of {root}; put the output elsewhere"
                )


def _no_records(input: Input) -> SourceError:
    passed = ", ".join(f"{count:,} {what}" for what, count in (+input.source.passed_over).items())
    return SourceError(f"{input.label} has no records" + (passed and f"; passed over {passed}"))


class _Build:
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
        for position, entry, outcomes in self._items(shuffler):
            if isinstance(entry, BadEntry):
                self._reject(entry, SourceError)
                continue
            misfit = self.kinds.fault_of(entry.record)
            if misfit:
                self._reject(BadEntry(entry.place, misfit), SourceError)
                continue
            try:
                add(entry.record, position, entry.name)
            except (TypeError, ValueError) as error:
                kind = UnsupportedRecord if isinstance(error, TypeError) else SourceError
                self._reject(BadEntry(entry.place, str(error)), kind)
                continue
            added += 1
            if outcomes:
                self.report.tally(outcomes, entry.place)
        self.kinds.finish()
        for loss in self.input.source.losses:
            self._reject(loss, SourceError)
        if not added and not self.wanted:
            raise _no_records(self.input)

    def _reject(self, bad: BadEntry, kind: type[SourceError]) -> None:
        if self.settings.on_error != "skip":
            raise kind(f"{bad.place}: {bad.cause} (--on-error skip leaves it out)")
        self.report.skip(bad)
