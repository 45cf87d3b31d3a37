"""CPU time spent in the kernel, and its likely source."""

from collections.abc import Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.doctor.recording import Usage
from dlstore.support.text import counted, format_size

_SHARE = 0.4  # of the processes' CPU time
_LEAST_LOAD = 0.25  # of the CPU time they could have: mostly idle workers hold nothing up
_LEAST_SECONDS = 1.0

# A source is named if it happened this often for each second of kernel time.
_RECLAIM_STALLS = 2_000
_REFAULTED_BYTES = 100 << 20
_COMPACTION_STALLS = 20
_FAULTS = 50_000
_DISK_BYTES = 200 << 20


def kernel_time(job: Job) -> Iterator[Finding]:
    # Judged separately, so that a busy training loop does not hide what its workers do.
    groups = {"The workers": job.total(job.workers), "The main process": job.total(job.mains)}
    suspects = [(who, used) for who, used in groups.items() if _is_high(job, used)]
    if not suspects:
        return
    who, used = max(suspects, key=lambda suspect: suspect[1].kernel)
    share = used.kernel / used.cpu
    if not (blamed := _source(job, used)):
        return
    source, evidence, remedy = blamed
    yield Finding(
        "kernel-time",
        f"CPU time goes to the kernel, most likely for {source}",
        f"{who} spent {share:.0%} of {counted(used.cpu, 'core')} in the kernel. " + evidence,
        remedy,
        weight=share * min(_load(job, used), 1),
    )


def _is_high(job: Job, used: Usage) -> bool:
    return (
        used.kernel * job.seconds >= _LEAST_SECONDS
        and used.kernel >= _SHARE * used.cpu
        and _load(job, used) >= _LEAST_LOAD
    )


def _load(job: Job, used: Usage) -> float:
    return used.kernel / min(max(used.time, 1), job.cores)


def _source(job: Job, used: Usage) -> tuple[str, str, str] | None:
    """The source, its evidence and its remedy, unless the time is well spent."""
    paging = job.paging()
    faults = used.minor_faults + used.major_faults
    if paging.compaction_stalls >= _COMPACTION_STALLS * used.kernel:
        return (
            "huge-page compaction",
            f"Programs on this machine stalled {paging.compaction_stalls:,.0f} times a second "
            "while the kernel moved memory about to make huge pages.",
            "Not a job for dlstore: set `NUMPY_MADVISE_HUGEPAGE=0`, or have an administrator "
            "write `defer` to /sys/kernel/mm/transparent_hugepage/defrag.",
        )
    thrashing = paging.refaulted_bytes >= _REFAULTED_BYTES * used.kernel
    if thrashing or paging.reclaim_stalls >= _RECLAIM_STALLS * used.kernel:
        memory = job.recording.memory
        limit = f"The limit is {format_size(memory.limit)}. " if memory else ""
        return (
            "memory reclaim",
            f"{limit}Allocations found no room {paging.reclaim_stalls:,.0f} times a second, "
            f"and {format_size(paging.refaulted_bytes)}/s of evicted file pages were needed again.",
            "The data in use does not fit in memory. Not a job for dlstore alone: raise the "
            "memory limit or run fewer jobs at once. `dlstore build --compress lz4` or "
            "`--short-side` makes the data smaller.",
        )
    if faults >= _FAULTS * used.kernel:
        return (
            "page faults",
            f"There were {faults:,.0f} page faults a second, as when memory is mapped, touched "
            "and given back again and again.",
            "Make no large temporary for each sample: crop before converting, and reuse buffers "
            "(`out=`, `copy_`) as `dlstore.Loader` does. Or spend memory instead, with "
            "`MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000`.",
        )
    if used.disk_bytes >= _DISK_BYTES * used.kernel:
        return None
    return (
        "system calls",
        f"Paging does not explain it: there were {faults:,.0f} page faults and "
        f"{used.read_calls:,.0f} read calls a second.",
        "Opening a file for each sample, sending small batches between processes and threads "
        "that spin all do this. `dlstore build` cures the first and `dlstore.Loader` the "
        "second. `strace -c -f -p PID` counts the calls.",
    )
