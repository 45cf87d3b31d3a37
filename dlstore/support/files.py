"""Files, on file systems that lack something, and at paths that may hold anything."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from dlstore.errors import is_remote

# 524 is the kernel's own ENOTSUPP, which network file systems let out.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK, 524)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def open_regular(path: str | os.PathLike[str], mode: str = "rb") -> BinaryIO:
    """Refuses a pipe or a device, for which `open` or a read could wait for ever."""

    def opener(name: str, flags: int) -> int:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_IFMT(os.stat(name).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise OSError(errno.EINVAL, "not a regular file", os.fspath(path))
        return os.open(name, flags, 0o666)

    return open(path, mode, opener=opener)  # type: ignore[return-value]


@contextlib.contextmanager
def if_supported() -> Iterator[None]:
    """For a lock or a sync, which some cluster file systems do not have."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


@contextlib.contextmanager
def writing_to(path: object) -> Iterator[None]:
    """Gives the error of a full disk the path that a failed `write` leaves out."""
    try:
        yield
    except OSError as error:
        if error.errno in _FULL and error.filename is None and not is_remote(error):
            error.filename = str(path)
        raise


def is_same_file(opened: os.stat_result, named: os.stat_result) -> bool:
    """FUSE may give one file a new inode number at each look."""
    is_alike = (opened.st_size, opened.st_mtime_ns) == (named.st_size, named.st_mtime_ns)
    return os.path.samestat(opened, named) or (is_alike and opened.st_nlink > 0)


def remove_tree(path: str | os.PathLike[str]) -> None:
    """As far as that works. `shutil.rmtree` gives up where inode numbers change."""
    if os.path.isdir(path) and not os.path.islink(path):
        for folder, folders, files in os.walk(path, topdown=False):
            for name in (*files, *folders):
                _remove(os.path.join(folder, name))
    _remove(path)


def _remove(path: str | os.PathLike[str]) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)
