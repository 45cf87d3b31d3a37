"""Resources that are nearly used up."""

from collections.abc import Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.doctor.recording import Level
from dlstore.support.text import format_size

_NEARLY = 0.8
_NEARLY_ALL_MEMORY = 0.9


def limits(job: Job) -> Iterator[Finding]:
    yield from shared_memory_limit(job.recording.shared_memory)
    yield from memory_limit(job.recording.memory)
    counted = [(p.open_files, p.pid) for p in job.processes if p.open_files]
    if counted:
        yield from _open_files_limit(*max(counted, key=lambda pair: pair[0].share))


def shared_memory_limit(level: Level | None) -> Iterator[Finding]:
    if level and level.share >= _NEARLY:
        yield Finding(
            "limits",
            "/dev/shm is nearly full",
            f"{format_size(level.used)} of {format_size(level.limit)} was in use. Workers pass "
            "their batches through it, and fail when it is full.",
            "Without dlstore: enlarge it (`docker run --shm-size=8g`), or lower `num_workers`, "
            "`prefetch_factor` or the batch size. `dlstore.Loader` does not use it.",
            weight=level.share,
        )


def memory_limit(level: Level | None) -> Iterator[Finding]:
    if level and level.share >= _NEARLY_ALL_MEMORY:
        yield Finding(
            "limits",
            "memory is nearly used up",
            f"{format_size(level.used)} of {format_size(level.limit)} was in use, not counting "
            "the page cache. At the limit the kernel kills a process.",
            "Without dlstore: raise the limit or lower `num_workers`. If the data set is held in "
            "memory, pack it with `dlstore build`: the kernel can evict a store's pages.",
            weight=level.share,
        )


def _open_files_limit(level: Level, pid: int) -> Iterator[Finding]:
    if level.share >= _NEARLY:
        yield Finding(
            "limits",
            "a process is running out of file descriptors",
            f"Process {pid} had {level.used:,} files open, of {level.limit:,} allowed. Every "
            "tensor that came from a worker holds one for as long as it is kept.",
            "Not a job for dlstore: keep `tensor.clone()` rather than a batch's own tensors, or "
            "raise the limit with `ulimit -n`.",
            weight=level.share,
        )
