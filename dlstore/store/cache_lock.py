"""Lets one thread of one process build a cache, while the others wait."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import IO

from dlstore.support.files import if_supported, open_regular

_POLL_SECONDS = 0.2

# A POSIX lock keeps out other processes only.
_thread_locks: dict[str, threading.Lock] = {}
#: By lock, the thread that holds it.
_builders: dict[str, int] = {}
#: The locks that were held by the thread that forked this process, and so by its parent.
_inherited: set[str] = set()


def _after_fork() -> None:
    _inherited.update(_held_by_this_thread())
    _thread_locks.clear()
    _builders.clear()


os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def exclusive(path: str) -> Iterator[None]:
    """The kernel drops this lock when its holder dies, and forked children do not inherit it.

    On a file system without locks it keeps out only the threads of this process.
    """
    lock_path = _lock_path(path)
    thread_lock = _thread_locks.setdefault(lock_path, threading.Lock())
    while not thread_lock.acquire(timeout=_POLL_SECONDS):
        if _waits_for_this_thread(_builders.get(lock_path)):
            raise _needs_itself(path)
    try:
        with _file_lock(lock_path, path):
            _builders[lock_path] = threading.get_ident()
            yield
    finally:
        _builders.pop(lock_path, None)
        thread_lock.release()


def _lock_path(path: str) -> str:
    folder, name = os.path.split(os.path.realpath(path))
    if len(name) > 60:
        name = name[:40] + hashlib.blake2b(os.fsencode(name), digest_size=10).hexdigest()
    return os.path.join(folder, f".{name}.dls-lock")


@contextlib.contextmanager
def _file_lock(lock_path: str, path: str) -> Iterator[None]:
    while True:
        with open_regular(lock_path, "ab") as lock:
            with if_supported():
                _wait_for(lock, lock_path, path)
                # The last holder removed its file, and a lock on that one keeps nobody out.
                if _was_removed(lock, lock_path):
                    continue
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(lock_path)
            return


def _wait_for(lock: IO[bytes], lock_path: str, path: str) -> None:
    while True:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB * (lock_path in _inherited))
            return
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES, errno.EDEADLK):
                raise
            if lock_path in _inherited or (error.errno == errno.EDEADLK and _held_by_this_thread()):
                raise _needs_itself(path) from None
        time.sleep(_POLL_SECONDS)  # The kernel takes two threads' unrelated locks for a deadlock.


def _was_removed(lock: IO[bytes], lock_path: str) -> bool:
    """Not by its inode number, which FUSE may change."""
    try:
        return os.fstat(lock.fileno()).st_nlink == 0 or not os.path.exists(lock_path)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return True


def _held_by_this_thread() -> list[str]:
    return [path for path, thread in _builders.copy().items() if thread == threading.get_ident()]


def _waits_for_this_thread(other: int | None) -> bool:
    """Whether it is this thread, or joins it, or awaits the result of its task."""
    if other is None or other == threading.get_ident():
        return other is not None
    tasks = _owners(threading.get_ident(), "run", "concurrent.futures.thread")
    own = [threading.current_thread(), *(getattr(task, "future", None) for task in tasks)]
    awaited = _owners(other, "join", "threading") + _owners(other, "result", Future.__module__)
    return any(thing in own for thing in awaited)


def _owners(thread: int, method: str, module: str) -> list[object]:
    """The objects whose method of this name a thread is in, unless that has a time limit."""
    found, frame = [], sys._current_frames().get(thread)
    while frame:
        is_match = frame.f_code.co_name == method and frame.f_globals.get("__name__") == module
        if is_match and frame.f_locals.get("timeout") is None and "self" in frame.f_locals:
            found.append(frame.f_locals["self"])
        frame = frame.f_back
    return [thing for thing in found if thing is not None]


def _needs_itself(path: str) -> RuntimeError:
    return RuntimeError(
        f"{path}: this cache is asked for by the make_records that builds it; "
        "give the inner one another path"
    )
