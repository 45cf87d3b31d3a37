"""The remote objects that are read together, with their cache and the counts of what that cost."""

from __future__ import annotations

import atexit
import errno
import importlib.util
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import context
from typing import IO, Any, NamedTuple, TypedDict

from dlstore import _core
from dlstore.remote.cache import Cache, Folder
from dlstore.remote.provider import Options
from dlstore.remote.urls import Url

_DEFAULT_TIMEOUT = 120
_FIRST_STEP, _STEP = 1 << 20, 48 << 20

_keys = itertools.count()
_sessions: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()


class Settings(NamedTuple):
    """The arguments of `ArenaDataset` that concern URLs."""

    storage_options: Options = None
    cache: Folder = None
    cache_size: int | str | None = None


class RemoteStats(TypedDict):
    requests: int
    retries: int
    bytes_fetched: int
    cache_hits: int
    cache_misses: int
    fetch_wait_seconds: float


class Session:
    def __init__(
        self, cache: Cache, timeout: float, urls: Sequence[Url] = (), counts: int = -1
    ) -> None:
        """`counts` is the number of a parent's, to add to them."""
        _start()
        self._cache, self._timeout, key = cache, timeout, next(_keys)
        self.core = _core.Session(cache.core, counts, key, int(timeout * 1e9))
        self.urls: list[Url] = []
        _sessions[key] = self
        cache.warn_of_trouble()
        for url in urls:
            self.add(url)

    @classmethod
    def open(cls, settings: Settings) -> Session:
        timeout = (settings.storage_options or {}).get("timeout", _DEFAULT_TIMEOUT)
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ValueError(f"the timeout must be a positive number of seconds, not {timeout!r}")
        return cls(Cache.open(settings.cache, settings.cache_size), min(timeout, 1e9))

    @property
    def room(self) -> int:
        """The bytes that the cache can hold, for all who share it."""
        self._cache.warn_of_trouble()
        return self.core.room

    def add(self, url: Url) -> int:
        self.urls.append(url)
        return self.core.add(os.fsencode(str(url)))

    def read(self, numbers: Sequence[int], offset: int, size: int) -> list[bytearray]:
        """The same part of each object, past the cache, and with zeros after its end."""
        return self.core.read(tuple(numbers), offset, size)

    def download(
        self, url: Url, file: IO[bytes], progress: Callable[[int], object] | None = None
    ) -> None:
        number, offset, step = self.add(url), 0, _FIRST_STEP
        while step > 0:
            (data,) = self.read([number], offset, step)
            del data[self.core.size(number) - offset :]
            file.write(data)
            offset += len(data)
            step = min(self.core.size(number) - offset, _STEP)
            if progress:
                progress(len(data))

    def __reduce__(self) -> tuple[Any, ...]:
        counts = self.core.counts_number if context.get_spawning_popen() else -1
        return Session, (self._cache, self._timeout, self.urls, counts)


def download(
    url: Url, file: IO[bytes], progress: Callable[[int], object] | None, settings: Settings
) -> None:
    """A whole object, past the cache. `progress` is told each increase in bytes."""
    Session.open(settings._replace(cache=False, cache_size=None)).download(url, file, progress)


def stats_of(sessions: Iterable[Session]) -> RemoteStats:
    rows = [(0,) * 6, *(session.core.counts() for session in sessions)]
    requests, retries, fetched, hits, misses, waited = map(sum, zip(*rows, strict=True))
    return RemoteStats(
        requests=requests,
        retries=retries,
        bytes_fetched=fetched,
        cache_hits=hits,
        cache_misses=misses,
        fetch_wait_seconds=waited / 1e9,
    )


def _start() -> None:
    link = importlib.util.find_spec("dlstore._curl")
    if link is None or link.origin is None:
        raise ImportError("dlstore was built without its link to libcurl; install it again")
    _core.start_fetching(os.fsencode(link.origin), _sign)


def _sign(key: int, number: int, was_refused: bool) -> tuple[Any, ...]:
    """Called on a thread of the core's, so it raises nothing; see csrc/python/remote.c."""
    if (session := _sessions.get(key)) is None:
        return errno.ECANCELED, b"the dataset is closed"
    url = session.urls[number]
    try:
        address = url.address(was_refused)
    except OSError as error:
        is_passing = isinstance(error, ConnectionError | TimeoutError)
        cause = error.strerror or str(error)
        message = cause if url.root in cause else f"{url}: {cause}"
        return errno.ECONNRESET if is_passing else error.errno or errno.EIO, os.fsencode(message)
    except Exception as error:  # its text may hold anything
        return errno.EIO, os.fsencode(f"{url}: signing failed with {type(error).__name__}")
    trusted = address.authorities
    texts = (
        address.url,
        "".join(f"{header}\n" for header in address.headers),
        *(("", trusted) if os.path.isdir(trusted) else (trusted, "")),
        address.proxy,
    )
    return *map(os.fsencode, texts), address.seconds


atexit.register(_core.stop_signing)
