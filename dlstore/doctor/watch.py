"""Samples a process tree, slowly enough to cost only a small share of its CPU time."""

import os
import random
import time
from contextlib import suppress

import psutil

from dlstore.doctor import machine, procfs
from dlstore.doctor.memory_sampler import MemorySampler
from dlstore.doctor.recording import Level, Recording, add_sample
from dlstore.doctor.tracker import Tracker
from dlstore.support import cgroups

# Shares of the job's cores, for sampling and for each of the two memory samplers.
_SAMPLE_BUDGET, _MEMORY_BUDGET = 0.006, 0.002
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_MACHINE_PERIOD = 1.0
_SETTLING = 0.5  # seconds before a new process has memory worth measuring


class Watch:
    """Raises ProcessLookupError if `pid` is not a process that we can see."""

    def __init__(self, pid: int) -> None:
        self._began = time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            root = Tracker(pid, procfs.stat(pid), born=None)
            cpus = len(os.sched_getaffinity(pid))
        except (FileNotFoundError, psutil.NoSuchProcess):
            raise ProcessLookupError(pid) from None
        quota = cgroups.cpu_quota(pid)
        self.recording = Recording(os.cpu_count() or cpus, quota, [root.process])
        self._cores = min(cpus, quota or cpus)
        self._machine = machine.Machine(pid)
        self._root = root.process
        self._trackers = {pid: root}
        self._unrelated = {os.getpid()}
        self._sampled: float | None = None
        self._sample_cost = 0.0  # a running mean, in CPU seconds
        self._machine_due = 0.0
        # Separate budgets, so that neither a long start-up nor many workers can use up both.
        self._forked, self._others = (MemorySampler(_MEMORY_BUDGET * self._cores) for _ in range(2))
        self._others.add(root, 0)

    def run(self, seconds: float) -> None:
        """Sample for so long, or until the first process ends."""
        try:
            while True:
                self._sample()
                if self._root.ended or self._now() >= seconds:
                    return
                for sampler in (self._forked, self._others):
                    sampler.measure(self._now())
                # Random pauses keep the samples from lining up with the job's batches.
                pause = max(self._sample_cost / self._cores / _SAMPLE_BUDGET, _SHORTEST_PAUSE)
                self._sleep_until(min(self._now() + pause * random.uniform(0.7, 1.3), seconds))
        finally:
            self._sample_machine(self._now())

    def _now(self) -> float:
        return round(time.clock_gettime(time.CLOCK_BOOTTIME) - self._began, 3)

    def _sleep_until(self, end: float) -> None:
        while (left := end - self._now()) > _LONGEST_PAUSE:
            time.sleep(_LONGEST_PAUSE)
            with suppress(OSError):
                if procfs.stat(self._root.pid).state != "Z":
                    continue
            return
        time.sleep(max(left, 0))

    def _sample(self) -> None:
        now = self._now()
        began = time.thread_time()
        self._track_children(now)
        for pid, tracker in list(self._trackers.items()):
            tracker.sample(now)
            if tracker.process.ended:
                del self._trackers[pid]
                self._unrelated.add(pid)
        if now >= self._machine_due:
            self._sample_machine(now)
        if self._sampled is not None:  # the first also reads about every process on the machine
            self._sample_cost += (time.thread_time() - began - self._sample_cost) / 4
        self._sampled = now

    def _track_children(self, now: float) -> None:
        present = set(psutil.pids())
        self._unrelated &= present
        children: dict[int, list[tuple[int, procfs.Stat]]] = {}
        for pid in sorted(present - self._unrelated - self._trackers.keys()):
            with suppress(OSError):
                stat = procfs.stat(pid)
                children.setdefault(stat.parent, []).append((pid, stat))
            self._unrelated.add(pid)

        parents = list(self._trackers)
        while parents:
            for pid, stat in children.pop(parents.pop(), []):
                with suppress(psutil.Error):
                    self._track(pid, stat, now)
                    parents.append(pid)

    def _track(self, pid: int, stat: procfs.Stat, now: float) -> None:
        born = None
        if self._sampled is not None:
            born = min(max(stat.started - self._began, self._sampled), now)
        self._trackers[pid] = tracker = Tracker(pid, stat, born)
        self.recording.processes.append(tracker.process)
        sampler = self._forked if stat.forked else self._others
        sampler.add(tracker, now if born is None else born + _SETTLING)

    def _sample_machine(self, now: float) -> None:
        recording = self.recording
        self._machine_due = now + _MACHINE_PERIOD
        add_sample(recording.paging, self._machine.paging(now))
        for name, reads in machine.disks(now).items():
            if reads.requests:
                add_sample(recording.disks.setdefault(name, []), reads)
        recording.memory = _fuller(recording.memory, self._machine.memory())
        recording.shared_memory = _fuller(recording.shared_memory, self._machine.shared_memory())


def _fuller(*levels: Level | None) -> Level | None:
    return max(filter(None, levels), key=lambda level: level.share, default=None)
