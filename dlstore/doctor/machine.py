"""The machine as one process meets it: memory, /dev/shm, paging and disks."""

import shutil
from contextlib import suppress

import psutil

from dlstore.doctor import procfs
from dlstore.doctor.recording import DiskReads, Level, Paging
from dlstore.support import cgroups, kernel_files


class Machine:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.installed_memory: int = psutil.virtual_memory().total
        group = min(cgroups.memory_groups(pid), default=None)
        self._group = group if group and group.limit < self.installed_memory else None

    def memory(self) -> Level:
        """What the kernel cannot take back, against the group's limit or else all memory."""
        if self._group and (stats := self._group.stats()):
            held = stats.get("anon", stats.get("rss", 0)) + stats.get("shmem", 0)
            return Level(held, self._group.limit)
        now = psutil.virtual_memory()
        return Level(now.total - now.available, now.total)

    def shared_memory(self) -> Level | None:
        """The process's own /dev/shm, which in a container is not ours."""
        paths = [f"/proc/{self._pid}/root/dev/shm"]
        with suppress(OSError):
            if kernel_files.read(f"/proc/{self._pid}/mountinfo") == kernel_files.read(
                "/proc/self/mountinfo"
            ):
                paths.append("/dev/shm")
        for path in paths:
            with suppress(OSError):
                disk = shutil.disk_usage(path)
                return Level(disk.used, disk.total)
        return None

    def paging(self, time: float) -> Paging:
        """The whole machine's counts, and the group's where it has a limit."""
        machine = {}
        with suppress(OSError):
            machine = kernel_files.counters("/proc/vmstat")
        stalls = sum(count for name, count in machine.items() if name.startswith("allocstall"))
        stats = machine | (self._group.stats() if self._group else {})
        refaulted = stats.get("workingset_refault_file", stats.get("workingset_refault", 0))
        return Paging(
            time,
            stalls + (self._group.hits() if self._group else 0),
            refaulted * procfs.PAGE_SIZE,
            machine.get("compact_stall", 0),
        )


def disks(time: float) -> dict[str, DiskReads]:
    try:
        devices = psutil.disk_io_counters(perdisk=True)
    except (OSError, NotImplementedError):  # some sandboxes hide the disks
        return {}
    return {
        name: DiskReads(time, disk.read_count, disk.read_bytes, disk.busy_time / 1000)
        for name, disk in devices.items()
    }
