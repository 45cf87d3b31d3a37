"""The loader's handle on one worker process."""

from __future__ import annotations

import contextlib
import errno
import multiprocessing
import os
import pickle
import select
import signal
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from dlstore.loader.indices import Group
from dlstore.loader.workers import process
from dlstore.loader.workers.slots import LoaderSlots, Reply, new_memory

MOST_IN_A_BUNDLE = 6

_PROMPT_END = 0.3  # seconds; Ctrl-C must not wait longer
_LAST_END = 5.0


@dataclass(slots=True)
class Request:
    number: int
    group: Group
    settings: process.Settings
    #: Gives the reply's contents, or raises why there is none.
    load: Callable[[], Any] | None = None
    size: int = 0


def _whole_or_fatal(method: Callable[..., None]) -> Callable[..., None]:
    """After a Ctrl-C in the middle of it, a reply could be taken for that to another request."""

    def call(worker: Worker, *arguments: Any) -> None:
        try:
            method(worker, *arguments)
        except (KeyboardInterrupt, SystemExit):
            worker.is_out_of_step = True
            worker._process.kill()
            raise

    return call


class Worker:
    is_out_of_step = False

    def __init__(self, work: process.Work, number: int) -> None:
        self.number, self.slots = number, LoaderSlots()
        #: The requests that it has not answered, oldest first.
        self.waiting: deque[Request] = deque()
        self.unsent: list[tuple[Any, ...]] = []
        self.outgoing = bytearray()
        self._descriptors: deque[int] = deque()
        self._settings: process.Settings | None = None
        context = work.options.multiprocessing_context or multiprocessing.get_context()
        self._socket, theirs = socket.socketpair()
        ends: Any = context.Pipe(duplex=False)
        their_lifeline, self._lifeline = ends
        self._socket.setblocking(True)
        self._replies = select.poll()
        self._replies.register(self._socket, select.POLLIN)
        self._process = context.Process(
            target=process.serve, args=(work, number, theirs, their_lifeline), daemon=True
        )
        _running.add(self)
        memory, descriptor = new_memory(16)
        self._board = memoryview(memory).cast("q")
        with theirs, their_lifeline, os.fdopen(descriptor, "rb", 0):
            socket.send_fds(self._socket, [b"\0"], [descriptor])
            with _holding_ctrl_c(context.get_start_method() != "forkserver"):
                self._process.start()

    @_whole_or_fatal
    def add(self, request: Request) -> None:
        """It goes with the next `send`."""
        settings = None if request.settings is self._settings else request.settings
        self.unsent.append((request.number, settings, process.encode(request.group)))
        self._settings = request.settings
        self.waiting.append(request)

    @_whole_or_fatal
    def send(self, may_keep_slots: bool) -> None:
        returned = [] if self.is_out_of_step else self.slots.returned(may_keep_slots)
        self.outgoing += pickle.dumps((returned, self.unsent), 5)
        self.unsent = []
        self.flush()

    @_whole_or_fatal
    def flush(self) -> None:
        """It never waits, because the worker may itself be waiting for its replies to be read."""
        try:
            sent = self._socket.send(self.outgoing, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
        except BlockingIOError:
            sent = 0
        except ConnectionError:  # its death is reported when a batch is due
            sent = len(self.outgoing)
        del self.outgoing[:sent]

    def receive(self, timeout: float) -> bool:
        """Takes some replies, if they come in time. Raises EOFError if none ever will."""
        if self.is_out_of_step:
            raise EOFError
        self._replies.modify(self._socket, select.POLLIN | select.POLLOUT * bool(self.outgoing))
        if not any(events & ~select.POLLOUT for _, events in self._replies.poll(timeout * 1000)):
            return False
        self._take_replies()
        return True

    @_whole_or_fatal
    def _take_replies(self) -> None:
        try:
            data, descriptors, flags, _ = socket.recv_fds(
                self._socket, process.REPLY.size * MOST_IN_A_BUNDLE, MOST_IN_A_BUNDLE
            )
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._descriptors += descriptors
        if flags & socket.MSG_CTRUNC:
            self._process.kill()
            raise OSError(errno.EMFILE, "a worker's shared memory could not be received")
        for reply in map(Reply._make, process.REPLY.iter_unpack(data)):
            load, request = self.slots.receive(reply, self._descriptors), self.waiting[0]
            request.load, request.size = load, reply.end
            self.waiting.popleft()

    def cancel(self, last: int) -> None:
        """It stops work on the requests up to this one, at its next sample."""
        self._board[process.CANCELLED] = last

    @property
    def current(self) -> int:
        """The number of the last request that it began."""
        return self._board[process.CURRENT]

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def cause_of_death(self) -> str:
        self._process.join(1)
        with contextlib.suppress(EOFError):  # what it finished is still good
            while self.receive(0):
                pass
        name, code = (
            f"Loader worker {self.number} (pid {self._process.pid})",
            self._process.exitcode,
        )
        self.kill()
        if self.is_out_of_step:
            return f"{name} was lost to an interrupt"
        if code is None or code >= 0:
            return f"{name} " + ("hung up" if code is None else f"exited with status {code}")
        known = -code in list(signal.Signals)
        hint = "; the system does that when memory runs out" if code == -signal.SIGKILL else ""
        return f"{name} was killed by {signal.Signals(-code).name if known else -code}{hint}"

    def hang_up(self) -> None:
        self.cancel(2**62)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def has_ended_by(self, deadline: float) -> bool:
        self._process.join(max(deadline - time.monotonic(), 0))
        return not self.is_alive()

    def kill(self) -> None:
        if self.is_alive():
            self._process.kill()
        self.has_ended_by(time.monotonic() + _PROMPT_END)
        self._close_ends()

    def _close_ends(self) -> None:
        _running.discard(self)
        self._socket.close()
        self._lifeline.close()

    def disown(self) -> None:
        """In a forked child, which would otherwise keep it alive, and end it at exit."""
        self._close_ends()
        vars(multiprocessing.process)["_children"].discard(self._process)


def end(workers: list[Worker]) -> None:
    """One that is inside a sample gets time to finish it, but nobody waits for that."""

    def kill_by(deadline: float, late: list[Worker]) -> None:
        for worker in late:
            worker.has_ended_by(deadline)
            worker.kill()

    for worker in workers:
        worker.hang_up()
    deadline = time.monotonic() + _PROMPT_END
    late = [worker for worker in workers if not worker.has_ended_by(deadline)]
    kill_by(0, [worker for worker in workers if worker not in late])
    if late and threading.main_thread().is_alive():
        threading.Thread(target=kill_by, args=(deadline + _LAST_END, late), daemon=True).start()
    else:
        kill_by(0, late)


@contextlib.contextmanager
def _holding_ctrl_c(holds: bool) -> Iterator[None]:
    """A child inherits that, and so prints nothing for a Ctrl-C that comes while it starts."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        # It raises for a Ctrl-C that is pending, after it has changed the mask.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT] * holds)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_running: weakref.WeakSet[Worker] = weakref.WeakSet()


def _disown_all() -> None:
    for worker in list(_running):
        worker.disown()


os.register_at_fork(after_in_child=_disown_all)
