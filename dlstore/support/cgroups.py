"""The limits that a container or a batch scheduler puts on a process, in cgroup v1 or v2."""

import functools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dlstore.support.kernel_files import counters, read


class MemoryGroup(NamedTuple):
    """A group that has a memory limit. A scheduler removes its folder when the job ends."""

    limit: int
    folder: Path

    def stats(self) -> dict[str, int]:
        """Including subgroups. Version 1 gives those figures a prefix, and lists them last."""
        with suppress(OSError):
            stats = counters(self.folder / "memory.stat")
            return {name.removeprefix("total_"): value for name, value in stats.items()}
        return {}

    def room(self) -> float:
        """The bytes below the limit that are free or hold cached files; infinite if unknown."""
        stats = self.stats()
        for name in ("memory.current", "memory.usage_in_bytes"):
            with suppress(OSError, ValueError, KeyError):  # the other version's file
                used = int(read(f"{self.folder}/{name}"))
                return self.limit - used + stats["active_file"] + stats["inactive_file"]
        return float("inf")

    def hits(self) -> int:
        """How often an allocation has run into the limit."""
        with suppress(OSError):
            events = counters(self.folder / "memory.events")
            return events.get("max", 0) + events.get("high", 0)
        with suppress(OSError):
            return int(read(self.folder / "memory.failcnt"))
        return 0


def folders(pid: int, controller: str, proc: Path = Path("/proc")) -> Iterator[Path]:
    """The process's own group, then those above it: a limit on any of them applies."""
    try:
        memberships = os.fsdecode((proc / f"{pid}/cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((proc / "self/mountinfo").read_bytes()).splitlines()
    except OSError:
        return
    groups = {}
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), group))
    version, own = ("cgroup", controller) if controller in groups else ("cgroup2", "")

    for line in mounts:
        place, _, file_system = line.partition(" - ")
        root, mount_point = place.split(" ")[3:5]
        kind, _, options = file_system.split(" ")[:3]
        serves = kind == version and (not own or own in options.split(","))
        if serves and own in groups and (path := PurePosixPath(groups[own])).is_relative_to(root):
            inside = path.relative_to(root)
            yield from (Path(mount_point, part) for part in (inside, *inside.parents))
            return


def cpu_quota(pid: int, proc: Path = Path("/proc")) -> float | None:
    """How many cores' worth of time the process's groups may use."""
    quotas = []
    for folder in folders(pid, "cpu", proc):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version's file, or "max"
                quota, period = " ".join(read(f"{folder}/{name}") for name in names).split()
                quotas.append(int(quota) / int(period))
    return min((quota for quota in quotas if quota > 0), default=None)


@functools.cache
def own_cpu_quota() -> float | None:
    """Kept, since a loader asks before every pass and finding out takes a millisecond."""
    return cpu_quota(os.getpid())


def memory_groups(pid: int, proc: Path = Path("/proc")) -> Iterator[MemoryGroup]:
    """One for each limit on the process's memory. The least is the tightest."""
    for folder in folders(pid, "memory", proc):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other version's file, or "max"
                yield MemoryGroup(int(read(f"{folder}/{name}")), folder)
