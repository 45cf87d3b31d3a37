"""A recorded training job: each process's role, and its rates while data is loading."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Literal

from dlstore.doctor.recording import DiskReads, Paging, Process, Recording, Usage, change

Role = Literal["main", "worker", "other"]

WORKER_NAME = "pt_data_worker"  # what DataLoader calls its workers
SHORTEST_WATCH = 1.0  # seconds; rates over less say more about start-up than about loading


class Job:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.processes = [process for process in recording.processes if process.samples]
        self.workers = _workers(self.processes)
        self.mains = _mains(self.processes, self.workers)
        self.loaders = self.workers or self.mains
        self.workers_at_once = _most_at_once(self.workers)
        self._roles: dict[int, Role] = {id(main): "main" for main in self.mains}
        self._roles.update((id(worker), "worker") for worker in self.workers)

        # What happens before the first worker and after the last is not loading.
        self.start = min((loader.samples[0].time for loader in self.loaders), default=0)
        self.end = max((loader.samples[-1].time for loader in self.loaders), default=0)
        self.seconds = self.end - self.start

        cpus = {cpu for process in self.mains + self.workers for cpu in process.cpus}
        allowed = len(cpus) or recording.machine_cpus
        self.cores = min(allowed, recording.cpu_quota or allowed)

    def role(self, process: Process) -> Role:
        return self._roles.get(id(process), "other")

    def total(self, processes: Iterable[Process]) -> Usage:
        """Rates for the processes together: `user` is in cores, `time` is how many were alive."""
        return _divided(self._used(processes), self.seconds)

    def mean(self, processes: Iterable[Process]) -> Usage:
        """Rates for one of the processes while it is alive."""
        used = self._used(processes)
        return _divided(used, used.time)

    def paging(self) -> Paging:
        """The kernel's rates."""
        grown = change(self.recording.paging or [Paging()], self.start, self.end)
        return Paging._make(value / (grown.time or 1) for value in grown)

    def disks(self) -> dict[str, DiskReads]:
        """The rates of each disk that was read."""
        rates = {}
        for name, samples in self.recording.disks.items():
            grown = change(samples, self.start, self.end)
            if grown.requests and grown.bytes and grown.time:
                rates[name] = DiskReads._make(value / grown.time for value in grown)
        return rates

    def _used(self, processes: Iterable[Process]) -> Usage:
        changes = [change(process.samples, self.start, self.end) for process in processes]
        return Usage._make(map(sum, zip(Usage(), *changes, strict=True)))


def _divided(usage: Usage, seconds: float) -> Usage:
    return Usage._make(value / seconds for value in usage) if seconds else Usage()


def _workers(processes: list[Process]) -> list[Process]:
    parents = {process.parent for process in processes}
    childless = [process for process in processes[1:] if process.pid not in parents]
    named = [process for process in processes if process.name == WORKER_NAME]
    if not named:  # an older PyTorch, or a multiprocessing pool
        return [process for process in childless if process.origin == "fork"]
    # A worker takes its name only once it has started up, and a brief one may be gone by then.
    kinds = {(worker.parent, worker.origin) for worker in named}
    return named + [
        process
        for process in childless
        if process.name != WORKER_NAME
        and process.ended
        and (process.parent, process.origin) in kinds
    ]


def _most_at_once(processes: list[Process]) -> int:
    births = [(process.samples[0].time, 1) for process in processes]
    deaths = [(process.samples[-1].time, -1) for process in processes if process.ended]
    return max([bool(processes), *accumulate(step for _, step in sorted(births + deaths))])


def _mains(processes: list[Process], workers: list[Process]) -> list[Process]:
    if workers:
        servers = {p.pid: p.parent for p in processes if p.origin == "service"}
        owners = {servers.get(worker.parent, worker.parent) for worker in workers}
        return [process for process in processes if process.pid in owners]
    # Shells and launchers only wait for the processes that do the work.
    most = max(map(_activity, processes), default=0)
    busy = [process for process in processes if _activity(process) > max(most / 10, 0.05)]
    return busy or processes[:1]


def _activity(process: Process) -> float:
    return change(process.samples, 0, process.samples[-1].time).working
