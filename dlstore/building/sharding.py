"""A set of shards in a folder, and the one shard of it that each of many machines writes."""

from __future__ import annotations

import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from dlstore.building.destinations import StoreFile
from dlstore.building.identity import identify
from dlstore.building.inputs import Input
from dlstore.building.settings import Settings
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.errors import Error
from dlstore.store.shards import Shard, ShardPlace, shard_path
from dlstore.support.text import counted

DEFAULT_SET_NAME = "shard"


class ShardSet:
    """The files, in a folder, of the set that a build writes."""

    def __init__(self, folder: Path, input: Input, settings: Settings) -> None:
        self.folder, self.input, self.settings = folder, input, settings
        self.name = settings.set_name or DEFAULT_SET_NAME
        self.identity = identify(input, settings, folder)

    def path(self, number: int) -> Path:
        return shard_path(self.folder, self.name, number)

    def numbers(self) -> list[int]:
        pattern = re.compile(re.escape(self.name) + r"-(\d{5,})\.dls")
        found = map(pattern.fullmatch, os.listdir(self.folder))
        return sorted(int(match[1]) for match in found if match)

    def open_current(self, path: Path) -> ArenaDataset | None:
        """The shard, if it comes from an earlier run of this very build."""
        try:
            ds = ArenaDataset([path])
        except (Error, FileNotFoundError):
            return None
        if self.is_outdated(path) or header_of(ds).set_id != self.identity.set_id:
            ds.close()
            return None
        return ds

    def is_outdated(self, path: Path) -> bool:
        try:
            return path.stat().st_mtime_ns < (self.identity.changed_ns or 0)
        except FileNotFoundError:
            return False

    def digest_of(self, number: int) -> bytes | None:
        """None unless the shard is there, and has this build's id."""
        with suppress(Error, OSError), ArenaDataset([self.path(number)]) as ds:
            if header_of(ds).set_id == self.identity.set_id:
                return header_of(ds).digest
        return None

    def taken(self, number: int) -> FileExistsError:
        return FileExistsError(
            errno.EEXIST,
            "exists; --overwrite replaces its set, and --set-name adds another beside it",
            str(self.path(number)),
        )

    def remove_from(self, count: int) -> None:
        """Removes what is left of an earlier, longer set."""
        for number in self.numbers():
            if number >= count:
                self.path(number).unlink(missing_ok=True)


def header_of(shard: ArenaDataset) -> Shard:
    return reader_of(shard).view.shards[0]


class OneShard:
    """`--shard I/N`."""

    def __init__(self, shards: ShardSet, number: int, count: int) -> None:
        overwrite = shards.settings.overwrite
        for other in [] if overwrite else shards.numbers():
            if other == number or other >= count:
                raise shards.taken(other)
        self._shards, self._number, self._count = shards, number, count
        self._replaced_digest = shards.digest_of(number)
        self._replaces_outdated = shards.is_outdated(shards.path(number))
        self._store = StoreFile(shards.path(number), shards.input, shards.settings, overwrite)
        self._store.writer.set_place(ShardPlace(shards.identity.set_id, number, count))
        self.add = self._store.add
        self.abort = self._store.abort

    def commit(self) -> ArenaDataset:
        ds = self._store.commit()
        self._shards.remove_from(self._count)
        # The id is made from a sample of the source, so it may stay the same when records change.
        if self._replaced_digest not in (None, header_of(ds).digest):
            self._keep_apart_from_old_shards()
        return ds

    def _keep_apart_from_old_shards(self) -> None:
        shards, notes = self._shards, self._shards.input.source.notes
        others = [shards.path(number) for number in shards.numbers() if number != self._number]
        if outdated := list(filter(shards.is_outdated, others)):
            for path in outdated:
                path.unlink(missing_ok=True)  # Another rank may be doing the same.
            notes.append(
                f"Removed {counted(len(outdated), 'shard')} from before the source changed, so "
                "that the set does not open until every shard is new."
            )
        elif others and not self._replaces_outdated:
            # The change lies in Python code, or in files that the source only names.
            notes.append(
                "This shard has changed, and nothing shows whether the others are old: "
                "do not use the set until every shard is built again."
            )
