"""A store that is built once, by one process, and again when its inputs change."""

from __future__ import annotations

import errno
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from dlstore.errors import CorruptError, Error
from dlstore.remote.urls import is_url
from dlstore.store.cache_lock import exclusive
from dlstore.store.outputs import local_output
from dlstore.store.shards import PathLike, absolute
from dlstore.store.storage import Storage
from dlstore.store.writer import StoreWriter, check_storable

_NO_URL = "ArenaDataset.cached needs a local path; Writer and build write to a URL"
_LOCK_OR_DRAFT = re.compile(r"\..*\.(dls-lock|\d+\.tmp)", re.DOTALL)


def open_cached(
    path: PathLike,
    make_records: Callable[[], Iterable[Any]],
    depends_on: PathLike | Iterable[PathLike] | None,
    key: Any,
    writing: Mapping[str, Any],
    io: str,
    verify: bool,
) -> Storage:
    if not callable(make_records):
        raise TypeError("make_records must be a function, so that it runs only when needed")
    path = absolute(local_output(path, _NO_URL))
    wanted = _fingerprint(path, depends_on, key, writing)
    if storage := _open_if_current(path, wanted, io, verify):
        return storage
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with exclusive(path):
        if storage := _open_if_current(path, wanted, io, verify):
            return storage
        with StoreWriter(path, overwrite=True, **writing) as writer:
            writer.manifest["cache"] = wanted
            writer.extend(make_records())
            # Without locks each process builds. All should then read what the first has built.
            if storage := _open_if_current(path, wanted, io, verify):
                writer.abort()
                return storage
        return Storage([path], io, verify)


def _open_if_current(path: str, wanted: bytes, io: str, verify: bool) -> Storage | None:
    try:
        storage = Storage([path], io, verify)
        found = storage.manifest.get("cache")
    except (FileNotFoundError, CorruptError):
        return None
    if found is None:
        message = "This store is not a cache, so it is not replaced; choose another path"
        raise FileExistsError(errno.EEXIST, message, path)
    return storage if found == wanted else None


def _fingerprint(
    path: str,
    depends_on: PathLike | Iterable[PathLike] | None,
    key: Any,
    writing: Mapping[str, Any],
) -> bytes:
    is_one = isinstance(depends_on, str | bytes | os.PathLike)
    roots: Any = [depends_on] if is_one else depends_on or ()
    inputs = hashlib.blake2b()
    roots = list(roots)
    if any(map(is_url, roots)):
        raise ValueError("depends_on takes local paths; put a remote input's version in key=")
    for root in sorted(os.path.realpath(absolute(root)) for root in roots):
        for file, status in _files_under(root, os.path.realpath(path), set()):
            inputs.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    # A store's digest is a stable hash of anything that can be stored.
    check_storable(key, "the key")
    with StoreWriter.temporary(None, **{**writing, "names": None}) as writer:
        writer.add((inputs.digest(), key, list(writing.get("names") or ())))
        return writer.finish().digest + str(writing.get("compression")).encode()


def _files_under(path: str, cache: str, seen: set[str]) -> Iterator[tuple[str, os.stat_result]]:
    status = os.stat(path)
    if not os.path.isdir(path):
        yield path, status
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        for name in sorted(os.listdir(path)):
            entry = os.path.join(path, name)
            if entry != cache and not _belongs_to_a_cache(entry) and os.path.exists(entry):
                yield from _files_under(entry, cache, seen)


def _belongs_to_a_cache(path: str) -> bool:
    """Caches kept beside their inputs must not outdate each other."""
    if _LOCK_OR_DRAFT.fullmatch(os.path.basename(path)):
        return True
    try:
        return path.endswith(".dls") and "cache" in Storage([path], "read", True).manifest
    except (Error, OSError):
        return False
