"""A set of shards in a folder, and the one shard of it that each of many machines writes."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable
from pathlib import Path

from dlstore.building.identity import Identity
from dlstore.building.outputs import Store
from dlstore.dataset import ArenaDataset
from dlstore.errors import Error
from dlstore.store.shards import ShardPlace, shard_path

#: Starts a store at a path, replacing what is there or not.
NewStore = Callable[[Path, bool], Store]


class ShardSet:
    """The files of one set in a folder."""

    def __init__(self, folder: Path, name: str, identity: Identity) -> None:
        self.folder = folder
        self.name = name
        self.identity = identity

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
        outdated = path.stat().st_mtime_ns < (self.identity.changed_ns or 0)
        if outdated or ds._shards[0].set_id != self.identity.set_id:
            ds.close()
            return None
        return ds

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


class OneShard:
    """`--shard I/N`."""

    def __init__(
        self, shards: ShardSet, number: int, count: int, overwrite: bool, new_store: NewStore
    ) -> None:
        for other in [] if overwrite else shards.numbers():
            if other == number or other >= count:
                raise shards.taken(other)
        self._shards = shards
        self._count = count
        self._store = new_store(shards.path(number), overwrite)
        self._store.place = ShardPlace(shards.identity.set_id, number, count)
        self.add = self._store.add
        self.abort = self._store.abort

    def commit(self) -> ArenaDataset:
        ds = self._store.commit()
        self._shards.remove_from(self._count)
        return ds
