"""Forked workers that turn their parent's pages into private copies."""

from collections.abc import Iterator
from statistics import median_high

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.doctor.procfs import PAGE_SIZE
from dlstore.doctor.recording import Process
from dlstore.support.text import counted, format_size

# Any worker copies some tens of MiB: the interpreter's and PyTorch's own objects.
_HARMLESS = 100 << 20


def copy_on_write(job: Job) -> Iterator[Finding]:
    copies = [_copied(worker) for worker in job.workers]
    large = [copied for copied in copies if copied > _HARMLESS]
    if not large:
        return
    each = median_high(large)
    measured = sum(worker.memory is not None for worker in job.workers)
    workers = max(round(job.workers_at_once * len(large) / measured), 1)
    limit = job.recording.memory.limit if job.recording.memory else each * workers
    yield Finding(
        "copy-on-write",
        "workers are copying the main process's memory",
        f"A worker has made private copies of {format_size(each)} that it inherited, about "
        f"{format_size(each * workers)} in {counted(workers, 'worker')}. This is not page cache. "
        "Merely reading a Python object writes its reference count, which copies its page, "
        "and a full garbage collection writes to all of them, in the dataset or not.",
        "Keep no Python object per record. `print(dlstore.audit(dataset))` names the attributes "
        "that do; replace each with `dlstore.ArenaDataset.from_records(...)`. Against the "
        "collector, call `gc.freeze()` before the workers start, or `import dlstore`, which does "
        "that in each DataLoader worker.",
        weight=min(each * workers / limit, 1),
    )


def _copied(worker: Process) -> int:
    # Pages also become private when the parent writes them, but that costs the worker no fault.
    faulted = int(worker.samples[-1].minor_faults) * PAGE_SIZE
    return min(worker.memory.copied, faulted) if worker.memory else 0
