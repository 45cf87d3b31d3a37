"""`--shard-size`: one machine writes a whole set, and a failed build can go on later."""

from __future__ import annotations

import bisect
import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dlstore.building.destinations import StoreFile
from dlstore.building.sharding import ShardSet, header_of
from dlstore.dataset import ArenaDataset
from dlstore.store.shards import ShardPlace


class _Kept(NamedTuple):
    """A shard from an earlier run, and the stretch of the output's order that it holds."""

    first: int
    last: int
    number: int
    #: The number of shards, if this is the last.
    total: int


class SizedShards:
    """Shards are staged in a hidden folder until all are written.

    So a failed build leaves the set that it would replace as it was, and running it again finds the
    shards that are done.
    """

    def __init__(self, shards: ShardSet, sort_key: Callable[[int], int]) -> None:
        """`sort_key` gives, for a position in the source, a number that rises along the output."""
        self._shards = shards
        self._size = shards.settings.shard_size or 0
        self._sort_key = sort_key
        self._store: StoreFile | None = None
        self._number = -1
        #: Once all shards are written, the staged ones may be the only copy of their records.
        self._is_complete = False
        self._in_place: set[int] = set()
        self._staging = shards.folder / f".{shards.name}.building"
        self._lock = _lock_folder(self._staging)
        try:
            self.kept = self._find_kept()
        except BaseException:
            self.abort()
            raise

    def wants(self, position: int) -> bool:
        key = self._sort_key(position)
        before = self._kept_before(key)
        return not before or before.last < key

    def add(self, record: Any, position: int, name: str | None) -> None:
        before = self._kept_before(self._sort_key(position)) if self.kept else None
        if before and before.number > self._number:
            store = self._start(before.number + 1)
        elif not self._store or (
            self._store.writer.nbytes >= self._size and len(self._store.writer)
        ):
            store = self._start(self._number + 1)
        else:
            store = self._store
        store.add(record, position, name)

    def commit(self) -> ArenaDataset:
        last_kept = self.kept[-1] if self.kept else _Kept(0, 0, -1, 0)
        if not last_kept.total and self._number <= last_kept.number:
            self._start(last_kept.number + 1)  # Empty, but it marks the end.
        count = last_kept.total or self._number + 1
        self._finish(0 if last_kept.total else count)
        self._is_complete = True
        self._move_into_place(count)
        shutil.rmtree(self._staging, ignore_errors=True)
        self.abort()
        return ArenaDataset([self._shards.path(number) for number in range(count)])

    def abort(self) -> None:
        if self._store:
            self._store.abort()
        if self._lock >= 0:
            are_reusable = self._is_complete or self._shards.identity.changed_ns is not None
            if not (are_reusable and any(self._staged_shards())):
                shutil.rmtree(self._staging, ignore_errors=True)
            os.close(self._lock)
            self._lock = -1

    def _move_into_place(self, count: int) -> None:
        """A set opens only if its last shard is there. So the old last shard is removed first and
        the new one is moved last: a crash in between leaves no mixed set, even with equal ids."""
        shards = self._shards
        if (old_last := max(shards.numbers(), default=0)) and old_last not in self._in_place:
            shards.path(old_last).unlink()
            _sync_folder(shards.folder)
        shards.remove_from(count)
        for numbers in (range(count - 1), [count - 1]):
            for number in numbers:
                if number not in self._in_place:
                    os.replace(self._staged_path(number), shards.path(number))
            _sync_folder(shards.folder)

    def _staged_path(self, number: int) -> Path:
        return self._staging / f"{number}.part"

    def _staged_shards(self) -> Iterator[Path]:
        return self._staging.glob("[0-9]*.part")

    def _start(self, number: int) -> StoreFile:
        self._finish(count=0)
        self._number = number
        self._store = StoreFile(
            self._staged_path(number), self._shards.input, self._shards.settings, True
        )
        return self._store

    def _finish(self, count: int) -> None:
        if self._store:
            place = ShardPlace(self._shards.identity.set_id, self._number, count)
            self._store.writer.set_place(place)
            self._store.commit().close()
            self._store = None

    def _kept_before(self, key: int) -> _Kept | None:
        following = bisect.bisect_right(self.kept, key, key=lambda kept: kept.first)
        return self.kept[following - 1] if following else None

    def _find_kept(self) -> list[_Kept]:
        kept = {}
        for number in [] if self._shards.settings.overwrite else self._shards.numbers():
            if not (found := self._examine(self._shards.path(number))):
                raise self._shards.taken(number)
            kept[number] = found
            self._in_place.add(number)
        if kept and len(kept) == kept[max(kept)].total:
            raise self._shards.taken(0)
        for path in list(self._staged_shards()):
            if found := self._examine(path):
                kept[found.number] = found
            else:
                path.unlink()
        return sorted(kept.values())

    def _examine(self, path: Path) -> _Kept | None:
        # Nothing shows whether the code behind a Python source is still the same.
        ds = None if self._shards.identity.changed_ns is None else self._shards.open_current(path)
        if ds is None:
            return None
        with ds:
            ends = [self._sort_key(int(ds[[end]].source_index[0])) for end in (0, -1) if len(ds)]
            first, last = ends or (2**64, 2**64)
            return _Kept(first, last, header_of(ds).number, header_of(ds).total)


def _lock_folder(folder: Path) -> int:
    folder.mkdir(exist_ok=True)
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise OSError(
            errno.EBUSY, "another build is writing this set", str(folder.parent)
        ) from None
    except OSError:
        pass  # Some cluster file systems have no locks.
    return descriptor


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
