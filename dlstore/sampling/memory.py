"""How much memory the page cache can use on this process's behalf."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The hierarchy's folder, the files of its limits and usage, and the prefix in memory.stat.
_V1 = ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_")
_V2 = ("", ("memory.max", "memory.high"), "memory.current", "")


def cache_room(root: Path = Path("/")) -> float:
    """The bytes that are free or hold cached files, for each rank on this machine."""
    rooms = [float("inf")]
    with suppress(OSError, ValueError, KeyError):
        rooms.append(_table(root / "proc/meminfo")["MemAvailable:"] * 1024)
    with suppress(OSError, ValueError):
        rooms.extend(_cgroup_rooms(root))
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(min(rooms), 0) / max(int(ranks) if ranks.isdecimal() else 1, 1)


def warn_if_short(mixed: float) -> None:
    if (room := cache_room()) < mixed:
        warnings.warn(
            f"shuffle='block' keeps {mixed / 2**20:.0f} MiB cached for each rank, but there is "
            f"memory for only {room / 2**20:.0f} MiB, so records will be read twice and slowly. "
            f"Pass a smaller window, such as '{max(room / 2**21, 1):.0f}MiB'.",
            stacklevel=4,
        )


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        hierarchy, limit_files, usage_file, prefix = _V1 if controllers else _V2
        # Any ancestor may set the limit, and a container sees its own group as the top one.
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / hierarchy / ancestor
            for limit_file in limit_files:
                with suppress(OSError, ValueError, KeyError):  # absent, or "max"
                    limit = int((folder / limit_file).read_text())
                    stat = _table(folder / "memory.stat")
                    cached = stat[prefix + "active_file"] + stat[prefix + "inactive_file"]
                    yield limit - int((folder / usage_file).read_text()) + cached


def _table(path: Path) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, path.read_text().splitlines())}
