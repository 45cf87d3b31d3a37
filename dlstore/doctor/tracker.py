"""Follows one process and fills in its part of a recording."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from dlstore.doctor import procfs
from dlstore.doctor.pools import pools_in_use
from dlstore.doctor.recording import Level, Origin, Process, Usage, add_sample
from dlstore.support import kernel_files

_DETAILS_PERIOD = 1.0
_SERVICES = (
    "multiprocessing.resource_tracker",
    "torch_shm_manager",
    "_inductor/compile_worker",
)


class Tracker:
    def __init__(self, pid: int, stat: procfs.Stat, born: float | None) -> None:
        """`born` is when the process started, if that was during the watch."""
        self.process = Process(pid, stat.parent, stat.name, "program")
        self._started = stat.started
        self._identity: tuple[str, bool] | None = None
        self._handle = psutil.Process(pid)
        self._details_due = 0.0
        if born is not None:
            self.process.samples.append(Usage(time=round(born, 3)))

    def sample(self, time: float) -> None:
        """Records the figures that are cheap to read."""
        process = self.process
        try:
            stat = procfs.stat(process.pid)
            if stat.started != self._started:
                raise ProcessLookupError(process.pid)  # the number has been reused
            states = procfs.thread_states(process.pid) if stat.threads > 1 else stat.state
        except OSError:
            process.ended = True
            return

        process.ended = states in ("Z", "X")
        last = process.samples[-1] if process.samples else Usage(time)
        disk_bytes, read_calls = last.disk_bytes, last.read_calls
        if not process.ended:
            self._describe(stat, time)
            with self._noting_refusal("reads"):
                reads = kernel_files.counters(f"/proc/{process.pid}/io")
                disk_bytes, read_calls = reads.get("read_bytes", 0), reads.get("syscr", 0)
        elapsed = time - last.time
        usage = Usage(
            time=time,
            user=stat.user,
            kernel=stat.kernel,
            runnable=round(last.runnable + elapsed * states.count("R"), 3),
            blocked=round(last.blocked + elapsed * ("D" in states), 3),
            minor_faults=stat.minor_faults,
            major_faults=stat.major_faults,
            disk_bytes=disk_bytes,
            read_calls=read_calls,
        )
        add_sample(process.samples, usage)

    def measure_memory(self) -> None:
        """Records the memory figures, which are expensive to read."""
        process = self.process
        with self._noting_refusal("memory"):
            resident = list(procfs.mappings(process.pid))
            if not resident:  # it is exiting, or is a kernel thread
                return
            forked_from = process.parent if process.origin == "fork" else None
            memory = procfs.memory(process.pid, resident, forked_from)
            # A worker that is shutting down has freed its copies.
            if not process.memory or memory.copied >= process.memory.copied:
                process.memory = memory
            code = {mapping.path for mapping in resident if mapping.executable}
            process.pools = pools_in_use(code, self._handle.environ())

    def _describe(self, stat: procfs.Stat, time: float) -> None:
        process = self.process
        process.name = stat.name
        process.threads = max(process.threads, stat.threads)
        if self._identity != (stat.name, stat.forked):  # new, renamed or after an exec
            self._identity = stat.name, stat.forked
            with self._noting_refusal("command lines"):
                process.origin = _origin(self._handle.cmdline(), stat.forked)
        if time < self._details_due:
            return
        self._details_due = time + _DETAILS_PERIOD
        with self._noting_refusal("CPU affinity"):
            process.cpus = sorted(os.sched_getaffinity(process.pid))
        with self._noting_refusal("open files"):
            most = process.open_files.used if process.open_files else 0
            most = max(most, self._handle.num_fds())
            process.open_files = Level(most, procfs.open_files_limit(process.pid))

    @contextmanager
    def _noting_refusal(self, what: str) -> Iterator[None]:
        try:
            yield
        except (PermissionError, psutil.AccessDenied):
            if what not in self.process.denied and not self._is_exiting():
                self.process.denied.append(what)
        except (OSError, psutil.Error):
            pass  # it has just ended, or this kernel does not keep the figure

    def _is_exiting(self) -> bool:
        """The files of a process that has let go of its memory belong to root."""
        try:
            return kernel_files.read(f"/proc/{self.process.pid}/statm").startswith("0 ")
        except OSError:
            return True


def _origin(command: list[str], forked: bool) -> Origin:
    line = " ".join(command)
    if any(service in line for service in _SERVICES):
        return "service"
    if forked and command and "python" in os.path.basename(command[0]):
        return "fork"
    if "multiprocessing.forkserver" in line:
        return "service"
    return "spawn" if "--multiprocessing-fork" in command else "program"
