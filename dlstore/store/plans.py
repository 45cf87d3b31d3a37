"""Arrays that grow with the records, computed once on a machine and mapped by all its processes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dlstore.errors import Error
from dlstore.remote.cache import made_folder
from dlstore.store.caching import open_cached

#: A plan for fewer items is quicker to compute than to write.
SMALLEST_SHARED = 1 << 20

_MOST_KEPT = 4 << 30


def shared(
    key: bytes, size: int, compute: Callable[[], Sequence[NDArray[Any]]]
) -> list[NDArray[Any]]:
    """`key` must decide the result, which is made from about `size` items. Do not change it."""
    compute = functools.cache(compute)
    # Without a folder that can be written, each process has its own.
    with contextlib.suppress(OSError):
        if size >= SMALLEST_SHARED:
            folder = made_folder(os.environ.get("DLSTORE_CACHE"), f"plans-{os.geteuid()}")
            path = Path(folder, f"{hashlib.blake2b(key, digest_size=16).hexdigest()}.dls")
            for _ in range(2):
                try:
                    return _open(path, key, compute)
                except Error:  # damaged
                    path.unlink(missing_ok=True)
    return list(compute())


def _open(path: Path, key: bytes, compute: Callable[[], Any]) -> list[NDArray[Any]]:
    def make() -> Any:
        _make_room(path.parent)
        return compute()

    core = open_cached(path, make, None, key, {}, "mmap", True).core
    os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    return core.values(core.indices(range(len(core))), None, None, False)


def _make_room(folder: Path) -> None:
    """Removes those that were opened longest ago. A process that has one mapped keeps it."""
    with contextlib.suppress(FileNotFoundError):  # another process is at it too
        found = sorted(((path.stat(), path) for path in folder.glob("*.dls")), key=_last_use)
        total = sum(status.st_size for status, _ in found)
        for status, path in found:
            if total > _MOST_KEPT:
                total -= status.st_size
                path.unlink()


def _last_use(found: tuple[os.stat_result, Path]) -> float:
    return found[0].st_atime
