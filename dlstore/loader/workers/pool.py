"""A maker that has worker processes make the batches, each in its turn."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import time
import weakref
from typing import Any, NoReturn, Self

from dlstore.loader.calling import shortened
from dlstore.loader.indices import Group
from dlstore.loader.look_ahead import LookAhead
from dlstore.loader.making import Context, Made, Maker, Pending
from dlstore.loader.options import Options
from dlstore.loader.workers import pickling, process
from dlstore.loader.workers.changes import Snapshot
from dlstore.loader.workers.worker import MOST_IN_A_BUNDLE, Request, Worker, end
from dlstore.sampling.plan import as_seed
from dlstore.support.callers import warn
from dlstore.views.base import hash_of

_LOOK_FOR_DEATHS, _WAIT_AFTER_A_DEATH = 0.2, 3  # seconds
_BUNDLE_NS, _BUNDLE_BYTES = 8_000_000, 8 << 20
_SPARE_SLOTS = 3  # for the batch that is due, the one in use, and one on its way back


class Workers(Maker):
    """One thread sends requests, and one, perhaps another, takes the replies."""

    def __init__(self, options: Options, maker: Maker) -> None:
        self._work, self._count = process.Work(options, maker), options.num_workers or 1
        self._is_stream, self._numbers = options.is_stream, itertools.count(1)
        self._snapshot = _snapshot(options) if options.persistent_workers else None
        self._adopt_process()

    @classmethod
    def reused(cls, kept: Self | None, options: Options, maker: Maker) -> Self:
        if kept and kept._snapshot and kept._snapshot.marks == _snapshot(options).marks:
            return kept
        if kept:
            kept.close()
        return cls(options, maker)

    def _adopt_process(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._workers: dict[int, Worker] = {}
        self.close = weakref.finalize(self, _end_all, self._process, self._workers)

    def begin(self, draws_seed: int, worker_seed: int | None, look_ahead: LookAhead) -> None:
        self._seeds, self._look_ahead = (draws_seed, worker_seed), look_ahead
        self._settings: process.Settings | None = None
        self._turns, self._ended = itertools.cycle(range(self._count)), set[int]()
        #: Whether the user's code has been seen to draw from the global generators.
        self.draws, self._busy = False, 0
        self._death: tuple[float, str] | None = None  # when to report it out of turn
        self._pace(_BUNDLE_NS)
        if self._process != os.getpid():
            self._adopt_process()
        for worker in [each for each in self._workers.values() if each.is_out_of_step]:
            self._bury(worker)
        for number in range(self._count):  # before the pass has threads, which a fork waits for
            self._worker(number)

    @property
    def has_streams(self) -> bool:
        return len(self._ended) < self._count

    def start(self, group: Group, context: Context) -> Pending:
        if not self.has_streams:
            return Pending(lambda: Made((), is_end=True))
        if self._process != os.getpid():
            self._adopt_process()
        if self._settings is None:
            self._settings = self._settings_for(group, context)
        number = next(turn for turn in self._turns if turn not in self._ended)
        request = Request(next(self._numbers), group, self._settings)
        with self._lock:
            self._add(number, request)
        wait = functools.partial(self._wait, number, request, context)
        return Pending(functools.partial(self._result, number, request, context), None, wait)

    def cancel(self) -> None:
        if self._process == os.getpid():
            last = next(self._numbers)
            for worker in list(self._workers.values()):
                worker.cancel(last)

    def _settings_for(self, group: Group, context: Context) -> process.Settings:
        draws, workers = self._seeds
        if workers is None:
            workers = as_seed(hash_of("workers", *group.key(draws)))
        share = max(context.threads // self._count, 1), context.memory // self._count
        return process.Settings(context.seed, draws, workers, *share)

    def _worker(self, number: int) -> Worker:
        if number not in self._workers:
            self._workers[number] = Worker(self._work, number)
        return self._workers[number]

    def _add(self, number: int, request: Request) -> None:
        (worker := self._worker(number)).add(request)
        if len(worker.unsent) >= self._bundle:
            self._send(worker)

    def _send(self, worker: Worker) -> None:
        look_ahead, is_in_bounds = self._look_ahead, True
        if look_ahead.is_given and look_ahead.size:
            slots = sum(len(each.slots) for each in self._workers.values())
            is_in_bounds = slots <= look_ahead.batches + _SPARE_SLOTS
        worker.send(is_in_bounds)

    def _flush(self, awaited: Worker) -> None:
        is_idle = len(awaited.unsent) == len(awaited.waiting)
        with self._lock:
            for worker in self._workers.values():
                if worker.unsent and is_idle:
                    self._send(worker)
                elif worker.outgoing:
                    worker.flush()

    def _pace(self, busy: int) -> None:
        """Waking a process costs as much as a cheap batch, so those are asked for in bundles."""
        options, look_ahead = self._work.options, self._look_ahead
        self._busy = max(busy, self._busy * 3 // 4)
        fitting = _BUNDLE_BYTES // max(look_ahead.size, 1)
        most = min(MOST_IN_A_BUNDLE, fitting, look_ahead.batches // (2 * self._count))
        # A stream may be slow to give what a bundle would have to wait for.
        is_free = options.prefetch_factor is None and not self._is_stream
        self._bundle = max(min(_BUNDLE_NS // max(self._busy, 1), most), 1) if is_free else 1
        depth = self._count * (options.prefetch_factor or 2) * self._bundle
        look_ahead.set_depth(depth, needed=depth if options.prefetch_factor else self._count)

    def _wait(self, number: int, request: Request, context: Context, timeout: float | None) -> bool:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while request.load is None:
            context.check_open()
            worker = self._workers[number]
            self._flush(worker)
            try:
                if worker.receive(min(max(deadline - time.monotonic(), 0), _LOOK_FOR_DEATHS)):
                    continue
            except EOFError:
                context.check_open()
                self._bury(worker)
                continue
            for dead in [each for each in list(self._workers.values()) if not each.is_alive()]:
                self._bury(dead)
            # This worker may be waiting for a lock that a dead one took with it.
            if self._death and request.load is None and time.monotonic() > self._death[0]:
                cause, self._death = self._death[1], None
                raise RuntimeError(cause)
            if request.load is None and time.monotonic() >= deadline:
                return False
        return True

    def _bury(self, worker: Worker) -> None:
        """Fails the batch at which it died, and gives its others to a new worker."""
        cause, number = worker.cause_of_death(), worker.number
        with self._lock:
            del self._workers[number]
            wanted = [request for request in worker.waiting if request.settings is self._settings]
            if worker.is_out_of_step and not (self._is_stream and self._settings):
                for request in (request for request in wanted if request.load is None):
                    self._add(number, request)
                return
            if not wanted:
                warn(f"{cause}. It was idle, and another will take its place.")
                return
            wanted.sort(key=lambda request: request.number != worker.current)
            if not self._is_stream:
                cause += f"\nIt was to load the records {shortened(wanted[0].group.listed())}."
            wanted[0].load = functools.partial(_fail, cause)
            if self._is_stream:  # a new worker would begin the stream again
                self._ended.add(number)
            for request in wanted[1:]:
                if self._is_stream:
                    request.load = lambda: (None, Made((), is_end=True), False, {})
                else:
                    self._add(number, request)
            self._death = time.monotonic() + _WAIT_AFTER_A_DEATH, cause

    def _result(self, number: int, request: Request, context: Context) -> Made:
        self._wait(number, request, context, None)
        assert request.load
        if self._death:  # they are still at work, so its error can wait for its turn
            self._death = time.monotonic() + _WAIT_AFTER_A_DEATH, self._death[1]
        try:
            error, parts, draws, totals = request.load()
        except RuntimeError:
            self._death = None
            raise
        self.draws |= draws
        self._pace(totals.pop("busy", _BUNDLE_NS))
        context.meter.add(**totals)
        if error:
            raise pickling.load_error(error)
        if (made := Made(parts[0], request.size, *parts[2:])).is_end:
            self._ended.add(number)
        return made


def _snapshot(options: Options) -> Snapshot:
    return Snapshot(options.dataset, options.collate_fn, options.ops)


def _fail(cause: str) -> NoReturn:
    raise RuntimeError(cause)


def _end_all(owner: int, workers: dict[int, Any]) -> None:
    if owner == os.getpid():
        end(list(workers.values()))
