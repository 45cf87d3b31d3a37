"""A command that is told to end cleans up as it does after Ctrl-C, and then dies of the signal."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dlstore.support.modules import imported

_ENDING = (signal.SIGTERM, signal.SIGHUP)
#: For the cleaning up, which may wait for a server or a user's code.
_GRACE_SECONDS = 10


@contextmanager
def ending_cleanly() -> Iterator[None]:
    received: list[int] = []
    owner = os.getpid()

    def interrupt(number: int, _: object) -> None:
        if os.getpid() != owner:  # a forked worker
            _die_of(number)
        if received:  # Launchers pass on what the whole group has got already.
            return
        received.append(number)
        signal.signal(signal.SIGALRM, lambda *_: _die_of(number))
        signal.alarm(_GRACE_SECONDS)
        if workers := imported("multiprocessing"):
            for worker in workers.active_children():
                worker.terminate()
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in _ENDING if is_main and signal.getsignal(n) is signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, interrupt)
        yield
    finally:
        if received:
            _die_of(received[0])
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container is spared the signal.
