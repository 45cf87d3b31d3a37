"""The folder that a build or a copy writes to: on a disk, or in a bucket."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from dlstore.building.transfers import map_requests
from dlstore.errors import Error
from dlstore.remote import session
from dlstore.remote.provider import Entry
from dlstore.remote.urls import Url
from dlstore.store import outputs
from dlstore.store.outputs import Progress
from dlstore.store.shards import Shard
from dlstore.store.storage import Storage
from dlstore.store.writer import StoreWriter
from dlstore.support.files import if_supported, open_regular, remove_tree, writing_to

# A bucket's times are up to a second early, and its clock is known to a second and a request.
_CLOCK_DOUBT_NS = 3 * 10**9


def folder_at(place: str | Url, remote: session.Settings) -> Folder:
    if isinstance(place, str):
        return LocalFolder(Path(place))
    return RemoteFolder(place / "" if place.key else place, remote)


def folder_and_name(place: str | Url, remote: session.Settings) -> tuple[Folder, str]:
    if isinstance(place, str):
        return LocalFolder(Path(place).parent), Path(place).name
    return RemoteFolder(place.parent, remote), place.name


class Folder(ABC):
    """Each file in it appears whole or not at all."""

    is_remote: bool
    #: The local folder for temporary files, which have no names.
    scratch: Path

    @abstractmethod
    def path(self, name: str) -> str:
        """For messages."""

    @abstractmethod
    def below(self, name: str) -> Folder: ...

    @abstractmethod
    def check_access(self, name: str, must_delete: bool) -> None:
        """Raises if `name` could not be written. It comes before `times`."""

    @abstractmethod
    def make(self) -> bool:
        """Returns whether it was missing."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[object]:
        """Makes the folder, and keeps other writers out where that can be done."""

    @abstractmethod
    def names(self, prefix: str = "") -> list[str]: ...

    @abstractmethod
    def versions(self, prefix: str) -> dict[str, object]:
        """For each file, something that changes when it does."""

    @abstractmethod
    def times(self, prefix: str) -> dict[str, int]:
        """For each file, the earliest time on this machine's clock at which it was written."""

    @abstractmethod
    def wait_past(self, time_ns: int) -> None:
        """Returns once `times` would show a new file to be later than this."""

    @abstractmethod
    def open(self, names: Iterable[str], for_user: bool = False) -> Storage:
        """Only what the user gets goes through the user's cache."""

    @abstractmethod
    def open_all(self, for_user: bool = False) -> Storage:
        """As a user would, but without a warning."""

    @abstractmethod
    def read(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """The whole file, on a local disk."""

    def holds(self, name: str, data: bytes) -> bool:
        with suppress(FileNotFoundError), self.read(name) as file:
            file.seek(0)
            return file.read() == data
        return False

    def header(self, name: str) -> Shard | None:
        """None for a file that is missing, or no store."""
        with suppress(Error, FileNotFoundError):
            return self.open([name]).shards[0]
        return None

    @abstractmethod
    def writer(self, name: str, overwrite: bool, **options: Any) -> StoreWriter:
        """Its store is in the folder after `finish` and then `deliver`."""

    @abstractmethod
    def deliver(self, store: Storage, name: str, overwrite: bool, progress: Progress) -> None: ...

    @abstractmethod
    def new_file(
        self, name: str, overwrite: bool, progress: Progress = None, rank: int = 0
    ) -> AbstractContextManager[IO[bytes]]:
        """It gets its name if the block succeeds. A writer that holds no lock gives its rank, for a
        draft of its own. The draft's name is fixed, so that a second run clears a killed one's."""

    @abstractmethod
    def take(self, source: Folder, names: Mapping[str, str]) -> None:
        """Brings files from a folder below this one, under new names. They may stay there too."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """A file that is not there is no error."""

    @abstractmethod
    def discard(self, only_if_empty: bool = False) -> None:
        """Removes the folder, as far as that works."""


class LocalFolder(Folder):
    is_remote = False

    def __init__(self, path: Path) -> None:
        # A source or a transform may change the working folder.
        self._path = self.scratch = path.absolute()

    def __str__(self) -> str:
        return str(self._path)

    def path(self, name: str) -> str:
        return str(self._path / name)

    def below(self, name: str) -> Folder:
        return LocalFolder(self._path / name)

    def check_access(self, name: str, must_delete: bool) -> None:
        """Making a writer does that."""

    def make(self) -> bool:
        was_missing = not self._path.is_dir()
        self._path.mkdir(parents=True, exist_ok=True)
        return was_missing

    @contextmanager
    def lock(self, busy: str = "another build or copy is writing this set") -> Iterator[None]:
        self._path.mkdir(exist_ok=True)
        try:
            with open_regular(self._path / "lock", "ab") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise OSError(errno.EBUSY, busy, str(self._path.parent)) from None
                except OSError:
                    pass  # Some cluster file systems have no locks.
                yield
        finally:
            # NFS and FUSE keep a removed file under another name until it is closed.
            self.discard(only_if_empty=True)

    def names(self, prefix: str = "") -> list[str]:
        return sorted(name for name in os.listdir(self._path) if name.startswith(prefix))

    def versions(self, prefix: str) -> dict[str, object]:
        statuses = self._statuses(prefix)  # FUSE may change inode numbers at any time.
        return {name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses}

    def times(self, prefix: str) -> dict[str, int]:
        return {name: status.st_mtime_ns for name, status in self._statuses(prefix)}

    def _statuses(self, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
        for name in self.names(prefix):
            with suppress(FileNotFoundError):
                yield name, os.stat(self._path / name)

    def wait_past(self, time_ns: int) -> None:
        """Its times are exact."""

    def open(self, names: Iterable[str], for_user: bool = False) -> Storage:
        return Storage.open(list(map(self.path, names)), "auto", True)

    def open_all(self, for_user: bool = False) -> Storage:
        return Storage.open(self._path, "auto", True, warns=False)

    def read(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return open_regular(self._path / name)

    def writer(self, name: str, overwrite: bool, **options: Any) -> StoreWriter:
        return StoreWriter(self._path / name, overwrite=overwrite, **options)

    def deliver(self, store: Storage, name: str, overwrite: bool, progress: Progress) -> None:
        """The writer has named it."""

    @contextmanager
    def new_file(
        self, name: str, overwrite: bool, progress: Progress = None, rank: int = 0
    ) -> Iterator[IO[bytes]]:
        draft = self._path / f".{name}.draft{rank}"
        draft.unlink(missing_ok=True)
        try:
            with writing_to(self.path(name)), open(draft, "w+b") as file:
                yield file
                file.flush()
                with if_supported():
                    os.fsync(file.fileno())
            draft.rename(self._path / name)
        finally:
            draft.unlink(missing_ok=True)

    def take(self, source: Folder, names: Mapping[str, str]) -> None:
        for old, new in names.items():
            os.replace(source.path(old), self._path / new)
        self._sync()

    def remove(self, names: Iterable[str]) -> None:
        paths = [path for name in names if os.path.lexists(path := self._path / name)]
        for path in paths:
            path.unlink(missing_ok=True)  # Another rank may be doing the same.
        if paths:
            self._sync()

    def discard(self, only_if_empty: bool = False) -> None:
        with suppress(OSError):
            self._path.rmdir() if only_if_empty else remove_tree(self._path)

    def _sync(self) -> None:
        descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with if_supported():
                os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EBADF:  # Some sync only what was opened for writing.
                raise OSError(error.errno, error.strerror, str(self)) from None
        finally:
            os.close(descriptor)


class RemoteFolder(Folder):
    is_remote = True

    def __init__(self, url: Url, remote: session.Settings, clock_lead_ns: int = 0) -> None:
        self.url, self._remote, self._clock_lead_ns = url, remote, clock_lead_ns
        self.scratch = Path(outputs.scratch_folder())

    def __str__(self) -> str:
        return str(self.url)

    def path(self, name: str) -> str:
        return str(self.url / name)

    def below(self, name: str) -> Folder:
        return RemoteFolder(self.url / f"{name}/", self._remote, self._clock_lead_ns)

    def check_access(self, name: str, must_delete: bool) -> None:
        self.names(name)  # The first request is slow, which would blur the probe's clock.
        self._clock_lead_ns = outputs.probe(self.url / name, must_delete)

    def make(self) -> bool:
        return False

    def lock(self) -> AbstractContextManager[object]:
        """A bucket has no lock that ends with its holder. Uploads that replace nothing stand in."""
        return nullcontext()

    def names(self, prefix: str = "") -> list[str]:
        return list(self._entries(prefix))

    def versions(self, prefix: str) -> dict[str, object]:
        return dict(self._entries(prefix))

    def times(self, prefix: str) -> dict[str, int]:
        entries = self._entries(prefix).items()
        return {name: entry.modified_ns - self._clock_lead_ns for name, entry in entries}

    def _entries(self, prefix: str) -> dict[str, Entry]:
        return {e.key.removeprefix(self.url.key): e for e in (self.url / prefix).list()}

    def wait_past(self, time_ns: int) -> None:
        age = max(time.time_ns() - time_ns, 0)
        time.sleep(max(_CLOCK_DOUBT_NS - age, 0) / 1e9)

    def open(self, names: Iterable[str], for_user: bool = False) -> Storage:
        return Storage.open([self.url / n for n in names], "auto", True, self._reading(for_user))

    def open_all(self, for_user: bool = False) -> Storage:
        return Storage.open(self.url, "auto", True, self._reading(for_user), warns=False)

    def _reading(self, for_user: bool) -> session.Settings:
        return self._remote if for_user else session.Settings(self._remote.storage_options, False)

    @contextmanager
    def read(self, name: str) -> Iterator[IO[bytes]]:
        with writing_to(self.scratch), outputs.scratch_file() as file:
            session.download(self.url / name, file, None, self._remote)
            yield file

    def writer(self, name: str, overwrite: bool, **options: Any) -> StoreWriter:
        return StoreWriter.temporary(self.scratch, **options)

    def deliver(self, store: Storage, name: str, overwrite: bool, progress: Progress) -> None:
        outputs.upload(store.shards[0].descriptor, self.url / name, overwrite, progress)

    @contextmanager
    def new_file(
        self, name: str, overwrite: bool, progress: Progress = None, rank: int = 0
    ) -> Iterator[IO[bytes]]:
        with writing_to(self.scratch), outputs.scratch_file() as file:
            yield file
            file.flush()
            outputs.upload(file.fileno(), self.url / name, overwrite, progress)

    def take(self, source: Folder, names: Mapping[str, str]) -> None:
        assert isinstance(source, RemoteFolder)
        map_requests(lambda old: (self.url / names[old]).copy_from(source.url / old), names)

    def remove(self, names: Iterable[str]) -> None:
        map_requests(lambda name: (self.url / name).delete(), names)

    def discard(self, only_if_empty: bool = False) -> None:
        if not only_if_empty:
            with suppress(OSError):
                self.remove(self.names())
