"""`--shard-size`: one machine writes a whole set, and a failed build can go on later."""

from __future__ import annotations

import bisect
import errno
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from dlstore.building import positions
from dlstore.building.destinations import StoreFile
from dlstore.building.folders import Folder
from dlstore.building.settings import APPENDED_SHARD_SIZE
from dlstore.building.sharding import ShardSet
from dlstore.building.transfers import Transfers, map_requests
from dlstore.errors import CorruptError
from dlstore.store.shards import ShardPlace
from dlstore.store.storage import Storage
from dlstore.wrappers import is_gatherable

#: One more shard is being packed meanwhile.
UPLOADS_AT_ONCE = 2
_RECIPE = "recipe"


class _Kept(NamedTuple):
    """A shard from an earlier run, and the stretch of the output's order that it holds."""

    first: int
    last: int
    number: int
    #: The number of shards, if this is the last.
    total: int
    digest: bytes


class SizedShards:
    """Shards are staged in a hidden folder until all are written.

    So a failed build leaves the set that it would replace as it was, and running it again finds the
    shards that are done. In a bucket a move is a copy, so there they go straight to their places
    if that disturbs no other store and a second run could tell them for its own.
    """

    def __init__(self, shards: ShardSet, sort_key: Callable[[int], int]) -> None:
        """`sort_key` gives, for a position in the source, a number that rises along the output."""
        self._shards = shards
        self._size = shards.settings.shard_size or APPENDED_SHARD_SIZE
        self._sort_key = sort_key
        self._store: StoreFile | None = None
        self._number = self._position = -1
        # Nothing shows whether the code behind a Python source is still the same.
        self._can_resume = shards.identity.changed_ns is not None
        if shards.settings.has_transform:
            # Under a shuffle, what is made of one record may go to any of the shards.
            is_known = self._can_resume or is_gatherable(shards.input.given)
            self._can_resume = is_known and bool(shards.recipe) and not shards.settings.shuffle
        #: The staged shards may be the only copy of their records, once all are written.
        self._spares_staged = True
        self._in_place: set[int] = set()
        self._digests: dict[int, bytes] = {}
        self._staging = shards.folder.below(f".{shards.name}.building")
        self._uploads = Transfers(UPLOADS_AT_ONCE)
        self._held: ExitStack | None = ExitStack()
        self._held.enter_context(self._staging.lock())
        try:
            recipe = shards.recipe if self._can_resume else None
            self._has_same_code = not recipe or self._staging.holds(_RECIPE, recipe)
            self.kept = self._find_kept()
            if recipe and not self._has_same_code:
                with self._staging.new_file(_RECIPE, True) as file:
                    file.write(recipe)
            self._spares_staged = self._can_resume
            self._is_direct = self._can_go_direct()
        except BaseException:
            self.abort()
            raise

    def wants(self, position: int) -> bool:
        key = self._sort_key(position)
        before = self._kept_before(key)
        return not before or before.last < key

    def add(self, record: Any, position: int, name: str | None) -> None:
        # What is made of one position stays in one shard, so that a second run can tell its end.
        previous, self._position = self._position, positions.in_source(position)
        before = self._kept_before(self._sort_key(self._position)) if self.kept else None
        if before and before.number > self._number:
            store = self._start(before.number + 1)
        elif not self._store or (
            self._store.writer.nbytes >= self._size
            and len(self._store.writer)
            and self._position != previous
        ):
            store = self._start(self._number + 1)
        else:
            store = self._store
        store.add(record, position, name)

    def commit(self) -> Storage:
        shards = self._shards
        last_kept = self.kept[-1] if self.kept else _Kept(0, 0, -1, 0, b"")
        if not last_kept.total and self._number <= last_kept.number:
            self._start(last_kept.number + 1)  # Empty, but it marks the end.
        count = last_kept.total or self._number + 1
        self._finish(0 if last_kept.total else count)
        self._uploads.finish()
        self._spares_staged = True
        staged = [number for number in range(count) if number not in self._in_place]
        map_requests(self._check_staged, staged)
        moves = {_staged_name(number): shards.file(number) for number in staged}
        if shards.append:
            shards.append.begin()
        shards.replace(self._staging, moves, set(map(shards.file, self._in_place)))
        if shards.append:
            shards.append.end()
        self._spares_staged = False
        with suppress(OSError):  # First, since an index tells a second run that all is done.
            self._staging.remove(map(_staged_name, self._staged_numbers()))
        storage = shards.folder.open(map(shards.file, range(count)), for_user=True)
        shards.write_index(storage)
        self.abort()
        return storage

    def abort(self) -> None:
        if self._store:
            self._store.abort()
        held, self._held = self._held, None
        if held:
            with held, suppress(OSError):
                self._uploads.close()
                if not (self._spares_staged and self._staged_numbers()):
                    self._staging.discard()

    def _can_go_direct(self) -> bool:
        shards = self._shards
        if not shards.folder.is_remote or shards.settings.overwrite or not self._can_resume:
            return False
        if shards.runs_code or shards.append:
            return False
        if any(kept.number not in self._in_place for kept in self.kept):
            return False
        shards.remove_index()
        stores = [name for name in shards.folder.names() if name.endswith(".dls")]
        return len(stores) == len(self._in_place)

    def _check_staged(self, number: int) -> None:
        """There may be no lock, and the old set must not give way to a mixture."""
        header = self._staging.header(_staged_name(number))
        if not header or header.digest != self._digests[number]:
            message = "another build is writing this set, or has removed its new shards"
            raise OSError(errno.EBUSY, message, str(self._shards.folder))

    def _staged_numbers(self) -> list[int]:
        found = (re.fullmatch(r"(\d+)\.part", name) for name in self._staging.names())
        return [int(match[1]) for match in found if match]

    def _start(self, number: int) -> StoreFile:
        self._finish(count=0)
        self._number, shards = number, self._shards
        folder, name = self._staging, _staged_name(number)
        if self._is_direct:
            folder, name = shards.folder, shards.file(number)
            self._in_place.add(number)
        self._store = shards.new_shard(folder, name, not folder.is_remote)
        return self._store

    def _finish(self, count: int) -> None:
        if not (store := self._store):
            return
        store.writer.set_place(ShardPlace(self._shards.identity.set_id, self._number, count))
        sealed, self._store = store.seal(), None
        self._digests[self._number] = sealed.shards[0].digest
        if self._staging.is_remote:
            self._staging.wait_past(self._shards.identity.changed_ns or 0)
            self._uploads.start(lambda: store.deliver(sealed, self._uploads.advance))

    def _kept_before(self, key: int) -> _Kept | None:
        following = bisect.bisect_right(self.kept, key, key=lambda kept: kept.first)
        return self.kept[following - 1] if following else None

    def _find_kept(self) -> list[_Kept]:
        shards, kept = self._shards, {}
        numbers = [] if shards.settings.overwrite else shards.numbers()
        if numbers and shards.has_index() and self._is_whole(numbers):
            raise shards.taken(0)
        # The first alone, since a set from another build is refused without the rest.
        for some in (numbers[:1], numbers[1:]):
            for number, found in self._examine(shards.folder, shards.file, some).items():
                if not found:
                    raise shards.taken(number)
                kept[number] = found
        self._in_place.update(kept)
        # A longer set that lacks only its index is still to be finished.
        if len(kept) == 1 and kept[numbers[0]].total == 1:
            raise shards.taken(0)
        staged = self._examine(self._staging, _staged_name, self._staged_numbers())
        self._staging.remove(_staged_name(number) for number, found in staged.items() if not found)
        kept.update((number, found) for number, found in staged.items() if found)
        self._digests.update((number, found.digest) for number, found in kept.items())
        return sorted(kept.values())

    def _is_whole(self, numbers: list[int]) -> bool:
        last = self._shards.folder.header(self._shards.file(numbers[-1]))
        return last is not None and last.total == len(numbers)

    def _examine(
        self, folder: Folder, name_of: Callable[[int], str], numbers: list[int]
    ) -> dict[int, _Kept | None]:
        if not (numbers and self._can_resume and self._has_same_code):
            return dict.fromkeys(numbers)
        names = list(map(name_of, numbers))
        outdated = set(self._shards.outdated(folder, ""))

        def examine(name: str) -> _Kept | None:
            if name not in outdated and (storage := self._shards.open_own(folder, name)):
                with suppress(CorruptError):
                    first, last = [*map(self._sort_key, _end_positions(storage))] or (2**64, 2**64)
                    shard = storage.shards[0]
                    return _Kept(first, last, shard.number, shard.total, shard.digest)
            return None

        return dict(zip(numbers, map_requests(examine, names), strict=True))


def _staged_name(number: int) -> str:
    return f"{number}.part"


def _end_positions(storage: Storage) -> Iterable[int]:
    """Where a shard's first and last records were in the source, without reading the others'."""
    shard, position = storage.shards[0], np.zeros(1, np.uint64)
    for index in (0, shard.count - 1) if shard.count else ():
        position[0] = index
        if "origins" in shard.sections:
            storage.core.read_section(0, "origins", 8 * index, position.view(np.uint8))
        yield int(position[0])
