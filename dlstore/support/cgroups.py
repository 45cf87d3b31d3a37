"""The limits that a container or a batch scheduler puts on a process, in cgroup v1 or v2."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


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


def cpu_quota(pid: int, proc: Path = Path("/proc")) -> float | None:
    """How many cores' worth of time the process's groups may use."""
    quotas = []
    for folder in folders(pid, "cpu", proc):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version's file, or "max"
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return min((quota for quota in quotas if quota > 0), default=None)
