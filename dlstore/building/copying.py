"""`cp`: stores and sets, byte for byte, between disks and buckets."""

from __future__ import annotations

import errno
import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from dlstore.building.destinations import check_single_output
from dlstore.building.folders import folder_and_name, folder_at
from dlstore.building.sets import SetFiles, notes_on_joining, set_name_of
from dlstore.building.transfers import Transfers, map_requests
from dlstore.errors import CorruptError, Error, FormatError
from dlstore.remote import session
from dlstore.remote.urls import Url
from dlstore.store import outputs
from dlstore.store.shards import NO_SET, Shard
from dlstore.store.storage import Storage
from dlstore.support.files import open_regular
from dlstore.support.progress import byte_progress
from dlstore.support.text import counted, listed
from dlstore.views import damage
from dlstore.views.shards import Shards

#: No store, so it keeps a folder from opening as only some of the stores that are coming.
MARKER = "unfinished-copy.dls"
_BYTES_IN_FLIGHT = 256 << 20


class File(NamedTuple):
    shard: Shard
    #: None for a local source.
    url: Url | None
    #: At the destination.
    name: str

    @property
    def staged_name(self) -> str:
        return f"{self.name}.part"

    def has_header(self, other: Shard | None) -> bool:
        facts = ("digest", "file_size", "count", "set_id", "number", "total")
        return other is not None and all(getattr(other, f) == getattr(self.shard, f) for f in facts)


class _Group(NamedTuple):
    """What appears in one step: a set, or else one store."""

    files: list[File]
    set: SetFiles | None


class Copy:
    def __init__(
        self,
        source: Storage,
        is_one_file: bool,
        out: str | Url,
        remotes: tuple[session.Settings, session.Settings],
        overwrite: bool,
    ) -> None:
        """`remotes` are for the source and for `out`."""
        self._reading, writing = remotes
        self._overwrite, self._is_one_file = overwrite, is_one_file
        self.files = [
            File(shard, url, url.name if url else os.path.basename(shard.path))
            for shard, url in zip(source.shards, source.urls, strict=True)
        ]
        if is_one_file and not _is_folder(out):
            if overwrite:  # It spares what is no store.
                check_single_output(out, overwrite)
            self.folder, name = folder_and_name(out, writing)
            self.files = [self.files[0]._replace(name=name)]
        else:
            self.folder = folder_at(out, writing)
        #: The names of the files that were there already, or waiting from an earlier run.
        self.kept: set[str] = set()
        #: What the user must be told, a sentence each.
        self.notes: list[str] = []
        self._check_source()
        self._groups = list(self._find_groups())
        self._staging = self.folder.below(f".{self.files[0].name.removesuffix('.dls')}.copying")
        largest = max(file.shard.file_size for file in self.files)
        self._at_once = max(2, min(_BYTES_IN_FLIGHT // largest, 8))

    def run(self, shows_progress: bool) -> None:
        folder = self.folder
        folder.check_access(self.files[0].name, self._overwrite and not self._is_one_file)
        with ExitStack() as cleanup:
            if folder.make():
                cleanup.callback(folder.discard, only_if_empty=True)
            cleanup.enter_context(self._staging.lock())
            cleanup.callback(self._drop_staging_if_empty)
            self._fill(shows_progress)
            for group in self._groups:
                self._check_and_index(group)
            if not self._is_one_file and folder.names(MARKER):
                folder.remove([MARKER])
            self._staging.discard()

    def _fill(self, shows_progress: bool) -> None:
        folder, names = self.folder, {file.name for file in self.files}
        there = set(folder.names(self.files[0].name if self._is_one_file else ""))
        in_place = self._find_in_place(there)
        members = {g.set.file(n) for g in self._groups if g.set for n in g.set.numbers(there)}
        replaced = sorted((there & names | members) - in_place)
        if replaced and not self._overwrite:
            why = "has other contents" if replaced[0] in names else "is from a longer set"
            message = f"exists, and {why}; --overwrite replaces it"
            raise FileExistsError(errno.EEXIST, message, folder.path(replaced[0]))
        others = sorted(n for n in there - names - members - {MARKER} if n.endswith(".dls"))
        if others and not self._is_one_file:
            self.notes.append(f"The folder also holds {listed(others, 3)}, which open with it.")
        if self._is_one_file:
            self.notes += notes_on_joining(folder, self.files[0].name)

        missing = [file for file in self.files if file.name not in in_place]
        waiting = set(self._staging.names())
        staged = {f.name for f in missing if f.staged_name in waiting and self._is_staged(f)}
        self.kept = in_place | staged
        # In a bucket a move is a copy, so files go straight to places where they disturb nothing.
        is_direct = folder.is_remote and not staged and (self._is_one_file or not replaced + others)
        if is_direct:
            self._mark_unfinished(missing)
        self._transfer([f for f in missing if f.name not in staged], is_direct, shows_progress)
        if not is_direct:
            self._mark_unfinished(missing)
            self._move_into_place(in_place)

    def _check_source(self) -> None:
        for name, count in Counter(file.name for file in self.files).most_common(1):
            if count > 1:
                raise Error(f"{count} of the stores are named {name}; copy each folder by itself")
        for file in self.files:
            if file.shard.linked and self.folder.is_remote:
                raise Error(
                    f"{file.shard.path} only links to its images, which a bucket cannot reach; "
                    "`dlstore build` with the same source and destination packs them in"
                )
        if linked := sum(file.shard.linked for file in self.files):
            self.notes.append(
                f"The images that {counted(linked, 'store links', 'stores link')} to were not "
                "copied, and must stay where they are; `dlstore build` would pack them in."
            )

    def _find_groups(self) -> Iterator[_Group]:
        for _, members in itertools.groupby(self.files, lambda file: file.shard.set_name):
            files = list(members)
            named = SetFiles(self.folder, set_name_of(files[0].name), self.notes)
            is_set = not self._is_one_file and files[0].shard.set_id != NO_SET
            if is_set and all(file.name == named.file(n) for n, file in enumerate(files)):
                yield _Group(files, named)
            else:
                yield from (_Group([file], None) for file in files)

    def _find_in_place(self, there: set[str]) -> set[str]:
        def is_right(file: File) -> bool:
            if not file.has_header(self.folder.header(file.name)):
                return False
            if self.folder.is_remote and not self._overwrite:
                return True
            with suppress(CorruptError), self.folder.read(file.name) as data:
                _verify(data, file)
                return True
            return False

        files = [file for file in self.files if file.name in there]
        found = map_requests(is_right, files, self._at_once)
        return {file.name for file in itertools.compress(files, found)}

    def _is_staged(self, file: File) -> bool:
        return file.has_header(self._staging.header(file.staged_name))

    def _mark_unfinished(self, missing: Sequence[File]) -> None:
        names = {file.name for file in missing}
        if sum(any(file.name in names for file in group.files) for group in self._groups) > 1:
            with self.folder.new_file(MARKER, True) as marker:
                marker.write(b"`dlstore cp` removes this file when its copy is complete.\n")
        for name in set(map(set_name_of, names)) - {""}:
            SetFiles(self.folder, name, self.notes).remove_index()

    def _transfer(self, files: Sequence[File], is_direct: bool, shows_progress: bool) -> None:
        total = sum(file.shard.file_size for file in files)
        with byte_progress("copying", total, shows_progress) as progress:
            transfers = Transfers(self._at_once, progress)
            try:
                for file in files:
                    transfers.start(
                        functools.partial(self._send, file, is_direct, transfers.advance)
                    )
                transfers.finish()
            finally:
                transfers.close()

    def _send(self, file: File, is_direct: bool, progress: Callable[[int], None]) -> None:
        folder, name = (self.folder, file.name) if is_direct else (self._staging, file.staged_name)
        overwrite = self._overwrite or not is_direct
        if file.url:
            share = (lambda size: progress(size // 2)) if folder.is_remote else progress
            with folder.new_file(name, overwrite, share) as data:
                session.download(file.url, data, share, self._reading)
                _verify(data, file)
        elif folder.is_remote:
            with open_regular(file.shard.path) as data:
                folder.deliver(_verify(data, file), name, overwrite, progress)
        else:
            with open_regular(file.shard.path) as source, folder.new_file(name, overwrite) as data:
                while piece := source.read(4 << 20):
                    progress(data.write(piece))
                _verify(data, file)
        if not is_direct and not self._is_staged(file):  # An older store is about to give way.
            raise _not_as_sent(folder.path(name))

    def _move_into_place(self, in_place: set[str]) -> None:
        singles = {}
        for files, named in self._groups:
            moves = {file.staged_name: file.name for file in files if file.name not in in_place}
            if named:
                named.replace(self._staging, moves, in_place)
            else:
                singles.update(moves)
        self.folder.take(self._staging, singles)

    def _check_and_index(self, group: _Group) -> None:
        storage = self.folder.open(file.name for file in group.files)
        for file, shard in zip(group.files, storage.shards, strict=True):
            if not file.has_header(shard):
                raise _not_as_sent(shard.path)
        if group.set:
            group.set.write_index(storage)

    def _drop_staging_if_empty(self) -> None:
        with suppress(OSError):
            if not self.folder.is_remote and self._staging.names() == ["lock"]:
                self._staging.discard()


def _is_folder(out: str | Url) -> bool:
    return (
        os.path.isdir(out) or out.endswith("/") if isinstance(out, str) else outputs.is_folder(out)
    )


def _not_as_sent(path: str) -> CorruptError:
    return CorruptError(f"{path} is not what was sent; is another program writing there?")


def _verify(data: IO[bytes], file: File) -> Storage:
    """Checks every page of a local copy. Its errors name the source."""
    data.flush()
    try:
        storage = Storage([file.shard.path], "read", True, data.fileno())
    except FormatError as error:
        raise CorruptError(str(error)) from None
    if not file.has_header(shard := storage.shards[0]):
        raise CorruptError(f"{file.shard.path} was replaced during the copy; run it again")
    if damaged := damage.damaged_pages(Shards(storage), 0, damage.pages_of(shard)):
        raise CorruptError(
            f"{file.shard.path} is damaged from byte {damaged[0][0]:,}, so it is not copied; "
            "`dlstore verify` shows what can be saved"
        )
    return storage
