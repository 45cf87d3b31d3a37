"""Where a pass's batches are made: on the caller's thread, on others, or in worker processes."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

from dlstore import _core
from dlstore.loader import seeding
from dlstore.loader.indices import Group
from dlstore.loader.look_ahead import LookAhead, batches_cached, size_of
from dlstore.loader.makers import choose_maker, inputs_of
from dlstore.loader.making import Context, Made, Pending
from dlstore.loader.options import Options
from dlstore.loader.stats import Meter
from dlstore.loader.threads import Threads
from dlstore.support import resources
from dlstore.support.callers import warn

if TYPE_CHECKING:
    from dlstore.loader.delivery import Delivery
    from dlstore.loader.workers.pool import Workers

# Where Python threads share a GIL, more would mostly hold more batches in memory.
_MOST_PYTHON_THREADS = 8


class Engine:
    """A maker, and what is kept of it from one pass to the next."""

    def __init__(self, options: Options) -> None:
        self.options, self._inputs = options, inputs_of(options, to_keep=True)
        self.maker = choose_maker(options)
        if options.device is not None:
            from dlstore.loader.delivery import check_device

            check_device(options.device)
        self.batch_size = 0  # in bytes
        #: Whether the user's code draws from the global generators; None until it has been seen.
        self.draws: bool | None = None
        self.pool: tuple[int, _core.Pool] | None = None
        self.workers: Workers | None = None

    def fits(self, options: Options) -> bool:
        return options is self.options and inputs_of(options) == self._inputs


class Runner:
    def __init__(self, engine: Engine, seeds: seeding.Seeds, meter: Meter, device: Any) -> None:
        self._engine, self._seeds, self._process = engine, seeds, os.getpid()
        options, self.maker, self.meter = engine.options, engine.maker, meter
        self.delivery = delivery = _delivery(options.pin_memory, device)
        threads = options.threads or resources.threads()
        pool = engine.pool[1] if engine.pool and engine.pool[0] == threads else _core.Pool(threads)
        cached = batches_cached(options.dataset, options.batch_size)
        self.look_ahead, engine.pool = LookAhead(options.memory, engine.batch_size, cached), None
        self._context = Context(pool, threads, seeds.ops, self.look_ahead.bound, meter, delivery)
        self._workers: Workers | None = None
        if options.num_workers and self.maker.code:
            from dlstore.loader.workers.pool import Workers

            kept, engine.workers = engine.workers, None
            self.maker = self._workers = Workers.reused(kept, options, engine.maker)
            self._workers.begin(seeds.draws, seeds.workers, self.look_ahead)
        self._place()

    @property
    def draws(self) -> bool:
        """Whether the user's code draws from generators that are seeded for each batch."""
        return (
            self._workers.draws
            if self._workers
            else self._seeds_batches and bool(self._engine.draws)
        )

    @property
    def has_streams(self) -> bool:
        """Whether any is left, now that one has ended."""
        return self._workers is not None and self._workers.has_streams

    def warn_unless_it_repeats(self) -> None:
        """For a stream that has been replayed up to where it was saved."""
        is_unseeded = self._engine.draws and not self._seeds_batches
        if is_unseeded or (self.draws and self._engine.options.persistent_workers):
            warn(
                "this IterableDataset draws from a global generator, so its resumed order may not "
                "be the saved one. Pass seed=, and leave persistent_workers out."
            )

    def _place(self) -> None:
        """Chooses how many Python threads work, 0 for the caller's, and how far ahead."""
        options, maker = self._engine.options, self.maker
        threads = self._context.threads
        threads = min(threads, _MOST_PYTHON_THREADS) if resources.has_gil() else threads
        # Threads take turns at the global generators, so a seeded run would not repeat.
        is_seeded = options.seed is not None or options.generator is not None
        must_repeat = bool(maker.code) and (is_seeded or seeding.was_seeded())
        is_alone = options.is_stream or (maker.code == "foreign" and options.threads is None)
        self._is_probing = False
        if self._workers or not maker.has_python_work:
            threads = 1 if self.delivery else 0
        elif maker.code and (is_alone or options.num_workers == 0):
            threads = 0
        elif must_repeat and self._engine.draws is not False:
            self._is_probing, threads = self._engine.draws is None, 0
        self._threads = Threads(threads)
        self._seeds_batches = bool(maker.code) and not threads and options.seed is not None

        if self._workers:  # they pace themselves
            return
        if threads:
            most = threads + 1 if maker.is_mostly_python else 3
            self.look_ahead.set_depth(options.prefetch_factor or most)
        else:
            starts_early = maker.starts_early and not self._is_probing
            self.look_ahead.set_depth((options.prefetch_factor or 3) * starts_early)

    def cancel(self) -> None:
        """Withdraws what workers have been asked for so far."""
        if self._workers:
            self._workers.cancel()

    def start(self, group: Group) -> Pending:
        pending = self.maker.start(group, self._context)
        if self._threads.count:
            task = self._threads.submit(functools.partial(self._complete, pending))
            return Pending(task.result, pending.stop, task.wait)
        if self._workers is None and self.maker.code:
            return Pending(functools.partial(self._complete_here, group, pending), pending.stop)
        return pending

    def _complete(self, pending: Pending) -> Made:
        self._context.check_open()
        made = pending.result().built()
        if self._workers is None and self.maker.is_mostly_python:
            made = made._replace(size=made.size + size_of(made.batches))
        return self._sent(made)

    def _complete_here(self, group: Group, pending: Pending) -> Made:
        with seeding.seeded(*group.key(self._seeds.draws), only_if=self._seeds_batches):
            before = seeding.states() if self._engine.draws is None else None
            made = pending.result().built()
            if before:
                self._engine.draws = seeding.have_moved(before)
        if self._is_probing:
            made = made._replace(size=made.size + size_of(made.batches))
            self._end_probe()
        return self._sent(made)

    def _end_probe(self) -> None:
        self._place()
        if self._engine.draws and self._context.threads > 1:
            warn(
                "this Loader's Python code draws from a global random generator, so it runs on "
                "your thread alone, where a seeded run repeats. Pass num_workers to run it in "
                "parallel and still repeat, or num_workers=0 to leave it as it is."
            )

    def _sent(self, made: Made) -> Made:
        send: Any = self.delivery and self.delivery.send
        return made._replace(batches=list(map(send, made.batches))) if send else made

    def has_forked(self) -> bool:
        """True once in a forked child, which has none of the parent's threads or workers."""
        if self._process == os.getpid():
            return False
        self._process, self._threads = os.getpid(), Threads(self._threads.count)
        self._context.helpers = Threads(1)
        self.meter.renew_lock()
        return True

    def close(self, is_complete: bool) -> None:
        self.has_forked()
        engine, context = self._engine, self._context
        engine.batch_size = self.look_ahead.size
        if self._workers:
            self._workers.cancel()
        context.close(self._threads)
        if self._workers and engine.options.persistent_workers and engine.workers is None:
            engine.workers = self._workers
        elif self._workers:
            self._workers.close()
        if is_complete:  # so that `break` leaves no thread
            engine.pool = context.threads, context.pool


def _delivery(pin_memory: bool, device: Any) -> Delivery | None:
    if not pin_memory and device is None:
        return None
    from dlstore.loader.delivery import Delivery

    return Delivery(pin_memory, device) or None
