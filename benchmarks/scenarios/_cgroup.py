"""A memory limit, page cache included, for the processes that choose to join it."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Unavailable

ROOT = Path("/sys/fs/cgroup")


@contextmanager
def memory_limit(size: int) -> Iterator[Path]:
    """Make a cgroup of our own, and remove it afterwards."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {kind: name.lstrip("/") for _, kind, name in (line.split(":", 2) for line in lines)}
    if "memory" in own:
        parent, limit = ROOT / "memory" / own["memory"], "memory.limit_in_bytes"
    else:  # in version 2, a group with processes cannot have limited children
        parent, limit = ROOT / Path(own.get("", "")).parent, "memory.max"
    try:
        group = Path(tempfile.mkdtemp(prefix="dlstore-benchmark-", dir=parent))
    except OSError as error:
        raise Unavailable(f"a memory limit needs the right to make a cgroup: {error}") from None
    try:
        if not (group / limit).exists():
            raise Unavailable(f"a memory limit needs the memory controller in {parent}")
        (group / limit).write_text(str(size))
        yield group
    finally:
        while (group / "cgroup.procs").read_text():  # workers that are still exiting
            time.sleep(0.05)
        group.rmdir()


def join(group: Path) -> None:
    (group / "cgroup.procs").write_text(str(os.getpid()))
