"""How much memory the page cache can use on this process's behalf."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dlstore.support import cgroups

# The files of a limit and of its usage, and the prefix of the totals in memory.stat.
_LIMITS = [
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
]


def cache_room(proc: Path = Path("/proc")) -> float:
    """The bytes that are free or hold cached files, for each rank on this machine."""
    rooms = [float("inf")]
    with suppress(OSError, ValueError, KeyError):
        rooms.append(_table(proc / "meminfo")["MemAvailable:"] * 1024)
    with suppress(OSError, ValueError):
        rooms.extend(_cgroup_rooms(proc))
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(min(rooms), 0) / max(int(ranks) if ranks.isdecimal() else 1, 1)


def warn_if_short(mixed: float) -> None:
    if (room := cache_room()) < mixed:
        warnings.warn(
            f"shuffle='block' keeps {mixed / 2**20:.0f} MiB cached for each rank, but there is "
            f"memory for only {room / 2**20:.0f} MiB, so records will be read twice and slowly. "
            f"Pass a smaller window, such as '{max(room / 4 / 2**20, 1):.0f}MiB'.",
            stacklevel=4,
        )


def _cgroup_rooms(proc: Path) -> Iterator[int]:
    for folder in cgroups.folders(os.getpid(), "memory", proc):
        for limit_file, usage_file, prefix in _LIMITS:
            with suppress(OSError, ValueError, KeyError):  # the other version's file, or "max"
                limit = int((folder / limit_file).read_text())
                stat = _table(folder / "memory.stat")
                cached = stat[prefix + "active_file"] + stat[prefix + "inactive_file"]
                yield limit - int((folder / usage_file).read_text()) + cached


def _table(path: Path) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, path.read_text().splitlines())}
