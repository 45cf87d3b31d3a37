"""Where the cache of remote pages lies, and how large it is. csrc/remote/ring.h keeps it."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import weakref
from multiprocessing import context, reduction
from typing import Any, Literal

from dlstore import _core
from dlstore.support.arguments import byte_size
from dlstore.support.callers import warn
from dlstore.support.files import is_same_file
from dlstore.support.text import format_size

Folder = str | os.PathLike[str] | Literal[False] | None

_SMALLEST = 1 << 20
_DEFAULT_SIZE = 16 << 30
_SPARE_SIZE = 256 << 20

# By file and size, so that a thousand datasets need no more descriptors than one.
_open: weakref.WeakValueDictionary[tuple[Any, ...], Cache] = weakref.WeakValueDictionary()


class Cache:
    def __init__(self, folder: str | Literal[False] | None, size: int | None) -> None:
        self._folder, self._size = folder, size
        self._has_warned = folder is False

    @classmethod
    def open(cls, folder: Folder, size: int | str | None) -> Cache:
        """Without a size, a cache that exists keeps its own."""
        if folder is not None and folder is not False:
            if not isinstance(folder, str | os.PathLike) or "://" in os.fspath(folder):
                raise TypeError("cache must be a local folder, or False for memory alone")
            folder = os.path.abspath(os.path.expanduser(folder))
        size = None if size is None else byte_size("cache_size", size)
        if size is not None and size < _SMALLEST:
            raise ValueError(f"cache_size must be at least 1MiB, not {size:,} bytes")
        return cls(folder, size)._opened(resizes=size is not None)

    def _opened(self, resizes: bool, memory: int = -1) -> Cache:
        self._trouble, self._place, disk = "", "memory", -1
        if self._folder is not False:
            named = self._folder or os.environ.get("DLSTORE_CACHE")
            self._place = named or _default_folder()
            try:
                disk = _open_file(made_folder(named))
            except OSError as error:
                if named and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    cause = f"cannot keep the cache here: {error.strerror}"
                    raise OSError(error.errno, cause, self._place) from None
                self._trouble = str(error.strerror)
        found = os.fstat(disk) if disk >= 0 else None
        key = self._folder, self._size, found and self._place
        if memory < 0 and (known := _open.get(key)) and (not found or known._works_on(found)):
            if found:
                os.close(disk)
            return known
        size = self._size or _DEFAULT_SIZE
        if found and not self._size:
            size = min(size, shutil.disk_usage(self._place).free // 2)
        spare = self._size or _SPARE_SIZE if self._folder is False else min(size, _SPARE_SIZE)
        if found and size < 16 * _SMALLEST and not self._size:  # the disk is all but full
            size = spare = _SPARE_SIZE
        self._memory = _core.memory_file() if memory < 0 else memory
        self._disk = disk  # The core owns it.
        self.core = _core.open_cache(disk, size, not resizes, self._memory, spare)
        if (
            found
            and resizes
            and os.fstat(disk).st_size < min(found.st_size, _SMALLEST) == _SMALLEST
        ):
            warn(
                f"the cache in {self._place} had another size, so it was emptied to make it "
                f"{format_size(size)}; give all jobs one cache_size, or folders of their own"
            )
        _open[key] = self
        return self

    def _works_on(self, file: os.stat_result) -> bool:
        with contextlib.suppress(OSError):
            return not self._core_trouble() and is_same_file(os.fstat(self._disk), file)
        return False

    def _core_trouble(self) -> int:
        return _core.cache_trouble(self.core)

    def warn_of_trouble(self) -> None:
        if not self._has_warned and (number := self._core_trouble()):
            self._has_warned = True
            warn(
                f"the cache in {self._place} cannot be written "
                f"({self._trouble or os.strerror(number)}), so a small one in memory stands in "
                "for it; pass another cache=, or a smaller cache_size="
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker also shares the part in memory."""
        memory = reduction.DupFd(self._memory) if context.get_spawning_popen() else None
        return _reopen, (self._folder, self._size, memory)


def _reopen(folder: Any, size: int | None, memory: Any) -> Cache:
    cache = Cache(folder, size)
    cache._has_warned |= memory is not None
    return cache._opened(resizes=False, memory=-1 if memory is None else memory.detach())


def _default_folder() -> str:
    return f"/var/tmp/dlstore-{os.geteuid()}"


def made_folder(named: str | None, *inner: str) -> str:
    """Whoever can write the cache decides what is read, so another user's is refused."""
    path = named or _default_folder()
    for name in ("", *inner):
        os.makedirs(path := os.path.join(path, name).rstrip("/") or "/", 0o700, exist_ok=True)
        if (name or not named) and not _is_own(os.lstat(path), stat.S_IFDIR):
            raise PermissionError(errno.EACCES, "it is not this user's own folder")
    return path


def _open_file(folder: str) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open(os.path.join(folder, f"pages-{os.geteuid()}.cache"), flags, 0o600)
    if not _is_own(os.fstat(descriptor), stat.S_IFREG):
        os.close(descriptor)
        raise PermissionError(errno.EACCES, "its file is not this user's own")
    return descriptor


def _is_own(status: os.stat_result, kind: int) -> bool:
    return status.st_uid == os.geteuid() and stat.S_IFMT(status.st_mode) == kind
