"""The memory limit that binds a process, in cgroup v1 or v2."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dlstore.doctor import procfs
from dlstore.support.cgroups import folders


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
