"""The work that every side is given."""

import os
from dataclasses import dataclass, replace

CORES = len(os.sched_getaffinity(0))
WINDOW, PLANE, PATCH, CROP = 2048, 512, 64, 224
#: Of the data on the hard disk, how much a side may mix in memory.
BUFFERED = 1 / 8


@dataclass(frozen=True)
class Workload:
    name: str
    description: str
    source: str
    batch_size: int
    disk: str | None = None  # the simulated disk of a cold run
    seconds: float = 1.5  # how long a warm run is timed, and when a cold one is cut off
    count: int = 0  # records, once the source is known

    @property
    def title(self) -> str:
        return f"{self.name}, cold" if self.disk == "remote" else self.name

    @property
    def target(self) -> int:
        """The lead that we aim to have over the best peer."""
        return 2 if self.title in ("small", "tokens") else 1

    @property
    def decodes_jpegs(self) -> bool:
        return self.source == "photos"

    @property
    def worker_counts(self) -> tuple[int, ...]:
        """The numbers of worker processes that are worth trying."""
        if self.name == "memory":
            return (4,)
        if self.decodes_jpegs:
            return (CORES, 4 * CORES) if self.disk else (CORES,)
        return (0, CORES, 4 * CORES) if self.disk else (0, CORES)


def warm_and_cold(work: Workload) -> tuple[Workload, Workload]:
    return work, replace(work, disk="remote", seconds=2 * work.seconds)


WORKLOADS = (
    *warm_and_cold(Workload("small", "Fashion-MNIST as it is stored", "fashion", 256)),
    Workload("threads", "Fashion-MNIST, scaled and normalized", "fashion", 256),
    *warm_and_cold(Workload("nested", "COCO-like dicts, as columns", "coco", 256)),
    Workload("memory", "an epoch of those dicts in four forked workers", "coco", 256),
    *warm_and_cold(Workload("tokens", f"windows of {WINDOW:,} tokens", "tokens", 64)),
    Workload("arrays", "compressed 16 KiB float32 arrays", "fields", 64),
    Workload("workers", f"random {PATCH}x{PATCH} patches of {PLANE}x{PLANE} arrays", "planes", 100),
    *warm_and_cold(
        Workload("jpegs", "JPEGs, cropped, flipped and normalized", "photos", 32, seconds=2.5)
    ),
    Workload("training", "those JPEGs into a small CNN on one thread", "photos", 32, seconds=3),
    Workload("hdd", "JPEG files' bytes from a cold hard disk", "files", 32, "hdd", seconds=6),
)
