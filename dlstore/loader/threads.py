"""The threads of one pass over a loader."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple

from dlstore import _core
from dlstore.loader.delivery import Delivery
from dlstore.loader.stats import Meter

# Python threads share the GIL, so more would mostly hold more batches in memory.
MOST_PYTHON_THREADS = 8

_THREAD_NAME = "dlstore-python"


class Pending(NamedTuple):
    """The batches of a group, being made."""

    result: Callable[[], Iterable[Any]]
    stop: Callable[[], object] | None


class Threads:
    """With the settings of the pass that the work on them needs."""

    def __init__(
        self, pool: _core.Pool, count: int, seed: int, meter: Meter, delivery: Delivery | None
    ) -> None:
        self.pool, self.count, self.seed, self.meter = pool, count, seed % (1 << 64), meter
        self.delivery = delivery or None
        self._executors: dict[str, ThreadPoolExecutor] = {}
        self._is_closed = False
        self._process = os.getpid()

    def submit(
        self,
        make: Callable[[], Iterable[Any]],
        on_a_thread: bool,
        stop: Callable[[], object] | None = None,
    ) -> Pending:
        """`make` runs on a Python thread or, if it has little to do, when its result is wanted."""
        if not on_a_thread and not self.delivery:
            return Pending(make, stop)
        executor = self._executor("batches", min(self.count, MOST_PYTHON_THREADS))
        if delivery := self.delivery:
            sent = executor.submit(lambda: [delivery.send(batch) for batch in make()])
            return Pending(lambda: [delivery.receive(batch) for batch in sent.result()], stop)
        return Pending(executor.submit(lambda: list(make())).result, stop)

    def share(self, function: Callable[[Any], int], items: Iterable[Any]) -> Iterator[int]:
        """Spreads a part of one batch's work over the threads."""
        self.check_open()
        return self._executor("samples", self.count).map(function, items)

    def check_open(self) -> None:
        if self._is_closed:
            raise CancelledError

    def has_forked(self) -> bool:
        """True once in a forked child, which has none of the parent's threads."""
        if self._process == os.getpid():
            return False
        self._process, self._executors = os.getpid(), {}
        self.meter.renew_lock()
        return True

    def close(self) -> None:
        self._is_closed = True
        self.has_forked()
        # The collector may end a pass on any thread, and one of ours cannot wait for itself.
        is_ours = threading.current_thread().name.startswith(_THREAD_NAME)
        for wait in (False, not is_ours):
            for executor in list(self._executors.values()):
                executor.shutdown(wait, cancel_futures=True)

    def _executor(self, purpose: str, threads: int) -> ThreadPoolExecutor:
        if purpose not in self._executors:
            self._executors.setdefault(purpose, ThreadPoolExecutor(threads, _THREAD_NAME))
        return self._executors[purpose]
