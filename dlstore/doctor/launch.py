"""The two ways to get hold of a job: attach to it, or start it."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from dlstore.doctor import procfs
from dlstore.doctor.watch import Watch
from dlstore.errors import Error
from dlstore.support import kernel_files

_STDERR = 2
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)  # the command gets these without our help
_FROM_SCHEDULERS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def attach(pid: int) -> Watch:
    try:
        # htop lists threads as if they were processes.
        pid = kernel_files.counters(f"/proc/{pid}/status")["Tgid"]
        if procfs.thread_states(pid) == "Z":
            raise Error(f"process {pid} has already ended")
        return Watch(pid)
    except (FileNotFoundError, ProcessLookupError):
        raise Error(f"there is no process {pid}; `pgrep -a python` lists likely ones") from None
    except PermissionError:
        raise Error(f"not allowed to see process {pid}; run doctor as its user") from None


@contextmanager
def started(command: list[str], keep_stdout: bool) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command as if we were not there, and waits for it whatever becomes of the watch."""
    if not shutil.which(command[0]) and not os.path.isfile(command[0]):
        raise Error(f"{command[0]!r} is neither a process id nor a command")
    child: subprocess.Popen[bytes] | None = None
    pending: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if number in _FROM_TERMINAL:
            return
        if child:
            child.send_signal(number)
        else:
            pending.append(number)

    # Installed first, so that no signal orphans the command. Ignored signals stay ignored for it.
    previous = {
        number: signal.signal(number, pass_on)
        for number in (*_FROM_TERMINAL, *_FROM_SCHEDULERS)
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        child = subprocess.Popen(command, stdout=None if keep_stdout else _STDERR, close_fds=False)
        for early in pending:
            child.send_signal(early)
        yield child
    finally:
        if child:
            child.wait()
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_status(child: subprocess.Popen[bytes]) -> int:
    """As a shell reports it."""
    return child.returncode if child.returncode >= 0 else 128 - child.returncode
