"""One pass of a loader: keeping work under way, and handing its batches over in order."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import numpy as np

from dlstore import _core
from dlstore.loading.delivery import Delivery
from dlstore.loading.orders import Group, Run
from dlstore.loading.stats import Meter

_THREAD_NAME = "dlstore-python"


class Job(NamedTuple):
    """The batches of a group, being made."""

    result: Callable[[], list[Any]]
    stop: Callable[[], object] | None


class Maker(Protocol):
    group_size: int  # batches that are made together
    depth: int  # groups that are under way at once
    reads_patches: bool

    def start(self, group: Group, crew: Crew) -> Job: ...


class Later(NamedTuple):
    """Takes the place of a batch that is made, or fails, only when it is due."""

    make: Callable[[], Any]


def _raise(error: Exception) -> None:
    raise error


def note_record(error: Exception, index: object) -> None:
    error.add_note(f"while loading record {index}")


class Crew:
    """The threads and settings that a pass gives to its maker."""

    # Python threads share the GIL, so more would mostly hold more batches in memory.
    MOST_PYTHON_THREADS = 8

    def __init__(
        self, pool: _core.Pool, threads: int, seed: int, meter: Meter, delivery: Delivery | None
    ) -> None:
        self.pool, self.seed, self.meter = pool, seed % (1 << 64), meter
        self.delivery = delivery or None
        self._threads = threads
        self._executors: dict[str, ThreadPoolExecutor] = {}
        self._is_closed = False
        self._process = os.getpid()

    def pinned(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
        return self.delivery.pinned(dtype, shape) if self.delivery and self.delivery.pins else None

    def job(
        self,
        make: Callable[[], list[Any]],
        on_a_thread: bool,
        stop: Callable[[], object] | None = None,
    ) -> Job:
        """`make` runs on a Python thread or, if it has little to do, when its result is wanted."""
        if not on_a_thread and not self.delivery:
            return Job(make, stop)
        executor = self._executor("batches", min(self._threads, self.MOST_PYTHON_THREADS))
        if delivery := self.delivery:
            sent = executor.submit(lambda: [delivery.send(batch) for batch in make()])
            return Job(lambda: [delivery.receive(batch) for batch in sent.result()], stop)
        return Job(executor.submit(make).result, stop)

    def share(self, function: Callable[[Any], int], items: Iterable[Any]) -> Iterator[int]:
        """Spreads a part of one batch's work over the threads."""
        self.check_open()
        return self._executor("samples", self._threads).map(function, items)

    def one_by_one(self, maker: Maker, group: Group) -> list[Any]:
        """The batches of a group that failed, as far as the one that fails."""
        batches: list[Any] = []
        for batch in group.batches():
            try:
                batches += maker.start(batch, self).result()
            except Exception as error:
                return [*batches, Later(functools.partial(_raise, error))]
        return batches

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


class Conveyor:
    """The groups that are under way, oldest first."""

    def __init__(self, run: Run, maker: Maker, crew: Crew) -> None:
        self._run, self._maker, self._crew = run, maker, crew
        self._jobs: deque[tuple[Group, Job]] = deque()
        # Pinned memory belongs to one batch, and a copy to the device should start early.
        self._group_size = 1 if crew.delivery else maker.group_size

    def __iter__(self) -> Iterator[Any]:
        run, meter = self._run, self._crew.meter
        while self._jobs or run.has_more:
            sizes, batches = self._next_group()
            is_last_group = not self._jobs and not run.has_more
            batches.reverse()
            for left, size in zip(reversed(range(len(sizes))), sizes, strict=True):
                if type(batches[-1]) is Later:
                    batches[-1] = self._make_now(batches[-1])
                run.hand_over(size)
                meter.batches += 1
                meter.samples += size
                if is_last_group and not left:
                    run.finish()
                yield batches.pop()
        run.finish()

    def _make_now(self, later: Later) -> Any:
        started = time.perf_counter_ns()
        batch = later.make()
        taken = time.perf_counter_ns() - started
        self._crew.meter.add(wait=taken, python=taken)
        return batch

    def _next_group(self) -> tuple[list[int], list[Any]]:
        started, crew = time.perf_counter_ns(), self._crew
        if crew.has_forked():
            self._jobs = deque((group, self._maker.start(group, crew)) for group, _ in self._jobs)
        starved = 0
        if not self._jobs:
            is_ready = self._run.ready(self._group_size)
            # The first batch should not wait for the disk to deliver a whole group.
            self._start_group(self._group_size if is_ready else 1)
            starved = 0 if is_ready else time.perf_counter_ns() - started
        # Waiting for the disk here would hold back a batch that is ready.
        while (
            len(self._jobs) <= self._maker.depth
            and self._run.has_more
            and self._run.ready(self._group_size)
        ):
            self._start_group(self._group_size)
        group, job = self._jobs[0]
        batches = job.result()
        self._jobs.popleft()
        crew.meter.add(wait=time.perf_counter_ns() - started, io=starved, starved=starved)
        return group.sizes, batches

    def _start_group(self, batches: int) -> None:
        group = self._run.take(batches)
        self._jobs.append((group, self._maker.start(group, self._crew)))

    def close(self) -> None:
        for _, job in self._jobs:
            if job.stop:
                job.stop()
        self._jobs.clear()
        self._crew.close()
        self._run.close()
