"""Uploads, downloads and small requests, a few at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class _Cancelled(Exception):
    pass


class Transfers:
    """Runs jobs on threads. `start` waits for a free one, which bounds the files that they hold."""

    def __init__(self, count: int, progress: Callable[[int], object] | None = None) -> None:
        self._count, self._progress = count, progress
        self._pool = ThreadPoolExecutor(count)
        self._running: set[Future[None]] = set()
        self._is_cancelled = False

    def start(self, job: Callable[[], None]) -> None:
        """Raises what an earlier job has."""
        self._collect(leave=self._count - 1)
        self._running.add(self._pool.submit(job))

    def finish(self) -> None:
        self._collect(leave=0)

    def advance(self, size: int) -> None:
        """For jobs to report their bytes to. It is also where Ctrl-C reaches them."""
        if self._is_cancelled:
            raise _Cancelled
        if self._progress:
            self._progress(size)

    def close(self) -> None:
        """After an error the jobs still finish, so that the next run need not repeat them."""
        try:
            if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
                wait(self._running)
        finally:
            self._is_cancelled = True
            self._pool.shutdown()
            self._running.clear()

    def _collect(self, leave: int) -> None:
        while self._running:
            timeout = None if len(self._running) > leave else 0
            done, self._running = wait(self._running, timeout, FIRST_COMPLETED)
            for future in done:
                future.result()
            if timeout == 0:
                return


def map_requests(function: Callable[[T], R], items: Iterable[T], count: int = 16) -> list[R]:
    """For calls that mostly wait for a server."""
    pool = ThreadPoolExecutor(count)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
