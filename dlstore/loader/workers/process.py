"""What runs in a worker process."""

from __future__ import annotations

import contextlib
import copy
import fcntl
import functools
import gc
import os
import pickle
import signal
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dlstore import _core
from dlstore.batches import filling, stacking
from dlstore.loader import seeding
from dlstore.loader.indices import Group
from dlstore.loader.makers import choose_maker
from dlstore.loader.making import Closed, Context, Made, Maker
from dlstore.loader.options import Options
from dlstore.loader.stats import Meter
from dlstore.loader.workers import pickling
from dlstore.loader.workers.slots import WorkerSlots, map_and_close

REPLY = struct.Struct("5q")
#: On a worker's board, in shared memory: the request that it is answering, and the last of those
#: that the loader no longer wants.
CURRENT, CANCELLED = range(2)


class Work:
    """What workers are started with. One that is not forked makes its own maker."""

    def __init__(self, options: Options, maker: Maker | None) -> None:
        self.options, self.maker = options, maker

    def __reduce__(self) -> tuple[Any, ...]:
        options = copy.copy(self.options)
        options.sampler = options.generator = options.group = options.weights = None
        options.multiprocessing_context = options.device = None
        options.batch_sampler = None if options.batch_sampler is None else []
        return Work, (options, None)


class Settings(NamedTuple):
    """Of one pass."""

    ops_seed: int
    draws_seed: int
    worker_seed: int
    threads: int
    memory: int


def encode(group: Group) -> bytes:
    """Arrays are slow to pickle, so their bytes go."""
    indices = group.indices if isinstance(group.indices, list) else group.indices.tobytes()
    return pickle.dumps((indices, group.epochs.tobytes(), group.positions.tobytes(), *group[3:]), 5)


def _decode(data: bytes) -> Group:
    parts = pickle.loads(data)
    arrays = [np.frombuffer(p, np.int64) if type(p) is bytes else p for p in parts[:3]]
    return Group(*arrays, *parts[3:])  # type: ignore[arg-type]


def serve(work: Work, number: int, connection: socket.socket, lifeline: Any) -> None:
    """Answers each bundle of requests with a bundle of replies, until the loader hangs up."""
    gc.freeze()
    _set_up_signals(lifeline)
    _core.keep_freed_memory()
    with contextlib.suppress(OSError):  # torch's name, by which `doctor` and people know a worker
        Path("/proc/self/comm").write_text("pt_data_worker")
    connection.setblocking(True)
    hang_ups = contextlib.suppress(ConnectionError, pickle.UnpicklingError)
    with hang_ups, connection, connection.makefile("rb") as requests:
        _, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
        worker = _Worker(work, number, descriptors[0]) if descriptors else None
        while worker and requests.peek(1):
            released, bundle = pickle.load(requests)
            worker.slots.release(released)
            answers = [worker.answer(*request) for request in bundle]
            descriptors = [descriptor for _, descriptor in answers if descriptor >= 0]
            socket.send_fds(connection, [REPLY.pack(*reply) for reply, _ in answers], descriptors)
            for descriptor in descriptors:
                os.close(descriptor)


def _set_up_signals(lifeline: Any) -> None:
    # The kernel kills this process when the loader's end of the pipe closes. PR_SET_PDEATHSIG
    # would follow the thread that started it, or the fork server.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if lifeline.poll():  # it was closed before that
        os._exit(0)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Ctrl-C is the loader's to act on. SIG_IGN would pass to programs that the dataset starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


class _WorkerContext(Context):
    board: memoryview

    def check_open(self) -> None:
        if self.board[CURRENT] <= self.board[CANCELLED]:
            raise Closed


class _Worker:
    def __init__(self, work: Work, number: int, board: int) -> None:
        self._work, self._number = work, number
        self._board = memoryview(map_and_close(board)).cast("q")
        self.slots = WorkerSlots()
        self._context: _WorkerContext | None = None
        self._is_set_up = self._is_first = False
        self._set_up_error: Exception | None = None
        stacking.allocate.set(self.slots.allocate)

    def answer(
        self, request: int, settings: Settings | None, group: bytes
    ) -> tuple[tuple[int, ...], int]:
        self.slots.open()
        if settings:
            self._begin(settings)
        return self.slots.close(functools.partial(self._pickled, request, _decode(group)))

    def _pickled(self, request: int, group: Group) -> tuple[bytes, list[Any]]:
        context, draws = self._context, False
        assert context
        self._board[CURRENT], started = request, time.perf_counter_ns()
        try:
            context.check_open()
            made, draws = self._make(group, context)
            context.meter.add(busy=time.perf_counter_ns() - started)
            try:
                return pickling.dumps((None, tuple(made), draws, context.meter.take()))
            except Exception as error:
                error.add_note("while pickling a batch, to send it from a worker")
                raise
        except Closed:
            return pickling.dumps(None)
        except Exception as error:
            return pickling.dumps((pickling.dump_error(error, self._number), None, draws, {}))

    def _make(self, group: Group, context: Context) -> tuple[Made, bool]:
        """And whether the pass's first batch drew from the global generators."""
        if self._set_up_error:
            raise self._set_up_error
        assert self._work.maker
        if not self._is_stream:
            seeding.seed_all(*group.key(self._draws_seed))
        before, self._is_first = seeding.states() if self._is_first else None, False
        made = self._work.maker.start(group, context).result().built()
        return made, before is not None and seeding.have_moved(before)

    def _begin(self, settings: Settings) -> None:
        if self._context:
            self._context.close()
        pool, options = _core.Pool(settings.threads), self._work.options
        context = _WorkerContext(
            pool, settings.threads, settings.ops_seed, settings.memory, Meter()
        )
        context.board, self._context = self._board, context
        self._draws_seed, self._is_stream = settings.draws_seed, options.is_stream
        self._is_first = True
        seed = settings.worker_seed + self._number
        if options.as_tensors or "torch" in sys.modules:
            _act_as_torchs_worker(self._number, seed, options)
        if not self._is_set_up:  # what worker_init_fn seeds must last, as in DataLoader
            self._is_set_up = True
            seeding.seed_worker(seed)
            try:
                if options.worker_init_fn:
                    options.worker_init_fn(self._number)
                self._renew_maker()
            except Exception as error:
                error.add_note("while a worker was being set up")
                self._set_up_error = error

    def _renew_maker(self) -> None:
        work = self._work
        # worker_init_fn may have given a plain store a transform.
        if work.maker is None or (work.options.worker_init_fn and not work.options.ops):
            work.maker = choose_maker(work.options)


def _act_as_torchs_worker(number: int, seed: int, options: Options) -> None:
    import torch
    from torch.utils.data._utils import collate, worker

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    info = {"id": number, "num_workers": options.num_workers, "seed": seed}
    vars(worker)["_worker_info"] = worker.WorkerInfo(**info, dataset=options.dataset)  # type: ignore[arg-type]
    # In a worker, torch's own would make a segment in /dev/shm for each tensor.
    table = collate.default_collate_fn_map
    if table[torch.Tensor] is collate.collate_tensor_fn:
        table[torch.Tensor] = filling.stack_tensors
