"""What watching a job produces: plain data, with times in seconds since the watch began."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

_MAX_SAMPLES = 32

# How a process came to be, as far as that tells its part in a job. A "service" is a known helper
# of multiprocessing or PyTorch that loads no data.
Origin = Literal["fork", "spawn", "service", "program"]


class Usage(NamedTuple):
    """The running totals of one process."""

    time: float = 0
    user: float = 0  # CPU seconds
    kernel: float = 0
    runnable: float = 0  # thread-seconds on a core or queueing for one
    blocked: float = 0  # seconds with a thread in D state
    minor_faults: float = 0
    major_faults: float = 0
    disk_bytes: float = 0
    read_calls: float = 0

    @property
    def cpu(self) -> float:
        return self.user + self.kernel

    @property
    def working(self) -> float:
        """Computing, or waiting for storage."""
        return self.cpu + self.blocked


class Paging(NamedTuple):
    """The running totals of the kernel's search for memory."""

    time: float = 0
    reclaim_stalls: float = 0  # times that an allocation found no room
    refaulted_bytes: float = 0  # evicted from the page cache and then needed again
    compaction_stalls: float = 0


class DiskReads(NamedTuple):
    """The running totals of one block device."""

    time: float = 0
    requests: float = 0
    bytes: float = 0
    busy: float = 0  # seconds


class Memory(NamedTuple):
    """The resident bytes of one process."""

    private: int  # its own; never page cache, even where nobody else maps that
    shared: int  # files, shared memory, and pages still shared since a fork
    copied: int  # the part of `private` that lies in mappings inherited from the parent
    page_tables: int


class Level(NamedTuple):
    """How much of a limited resource is in use."""

    used: int
    limit: int

    @property
    def share(self) -> float:
        return self.used / self.limit if self.limit else 0


@dataclass
class Process:
    """One process. Levels are the highest seen, and None where they never were."""

    pid: int
    parent: int
    name: str
    origin: Origin
    samples: list[Usage] = field(default_factory=list)
    ended: bool = False
    threads: int = 1
    cpus: list[int] = field(default_factory=list)
    memory: Memory | None = None
    open_files: Level | None = None
    pools: list[str] = field(default_factory=list)  # thread pools that it may be running
    denied: list[str] = field(default_factory=list)  # what we were not allowed to read


@dataclass
class Recording:
    """A job's processes, the one that was asked for first, and the machine around them."""

    machine_cpus: int
    cpu_quota: float | None
    processes: list[Process] = field(default_factory=list)
    paging: list[Paging] = field(default_factory=list)
    disks: dict[str, list[DiskReads]] = field(default_factory=dict)
    memory: Level | None = None  # without the page cache, which the kernel can take back
    shared_memory: Level | None = None


Totals = TypeVar("Totals", Usage, Paging, DiskReads)


def add_sample(samples: list[Totals], sample: Totals) -> None:
    """Appends a sample. A full list drops the one that its neighbours predict best."""
    if len(samples) >= _MAX_SAMPLES:
        del samples[min(range(1, len(samples) - 1), key=lambda i: _bend(*samples[i - 1 : i + 2]))]
    samples.append(sample)


def change(samples: list[Totals], start: float, end: float) -> Totals:
    """How much each total grew between two times; `time` is how much of that span was seen."""
    before, after = _at(samples, start), _at(samples, end)
    return type(before)(*(max(b - a, 0) for a, b in zip(before, after, strict=True)))


def _bend(before: Totals, sample: Totals, after: Totals) -> float:
    """How far the first total is from a straight line, as the area of a triangle."""
    rise, run = after[1] - before[1], after.time - before.time
    return abs((sample[1] - before[1]) * run - rise * (sample.time - before.time))


def _at(samples: list[Totals], time: float) -> Totals:
    earlier = samples[0]
    if time <= earlier.time:
        return earlier
    for later in samples:
        if later.time > time:
            part = (time - earlier.time) / (later.time - earlier.time)
            return type(later)(*(a + part * (b - a) for a, b in zip(earlier, later, strict=True)))
        earlier = later
    return earlier
