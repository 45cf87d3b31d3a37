"""The limits that a container or a batch scheduler puts on a process, in cgroup v1 or v2."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dlstore.doctor import procfs


class MemoryGroup(NamedTuple):
    limit: int
    folder: Path

    def hits(self) -> int:
        """How often an allocation has run into the limit."""
        with suppress(OSError):
            events = procfs.counters(f"{self.folder}/memory.events")
            return events.get("max", 0) + events.get("high", 0)
        with suppress(OSError):
            return int((self.folder / "memory.failcnt").read_text())
        return 0


def tightest_memory_group(pid: int, proc: Path = Path("/proc")) -> MemoryGroup | None:
    groups = []
    for folder in folders(pid, "memory", proc):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other version's file, or "max"
                groups.append(MemoryGroup(int((folder / name).read_text()), folder))
    return min(groups, default=None)


def cpu_quota(pid: int, proc: Path = Path("/proc")) -> float | None:
    """How many cores' worth of time the process's groups may use."""
    quotas = []
    for folder in folders(pid, "cpu", proc):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return min((quota for quota in quotas if quota > 0), default=None)


def folders(pid: int, controller: str, proc: Path = Path("/proc")) -> Iterator[Path]:
    """The process's own group, then those above it: a limit on any of them applies."""
    try:
        memberships = procfs.read(f"{proc}/{pid}/cgroup").splitlines()
        mounts = procfs.read(f"{proc}/self/mountinfo").splitlines()
    except OSError:
        return
    groups = {}
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(group)))
    version, own = ("cgroup", controller) if controller in groups else ("cgroup2", "")

    for line in mounts:
        place, _, file_system = line.partition(" - ")
        root, mount_point = place.split(" ")[3:5]
        kind, _, options = file_system.split(" ")[:3]
        serves = kind == version and (not own or own in options.split(","))
        if serves and own in groups and groups[own].is_relative_to(root):
            inside = groups[own].relative_to(root)
            yield from (Path(mount_point, part) for part in (inside, *inside.parents))
            return
