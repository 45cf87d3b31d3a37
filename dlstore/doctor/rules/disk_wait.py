"""Processes that wait for storage, and whether seeks or bandwidth hold it back."""

import math
from collections.abc import Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.doctor.recording import DiskReads
from dlstore.support.text import format_size

_SHARE = 0.3  # of the time, in D state
_SMALL_REQUEST = 64 << 10
_LARGE_REQUEST = 1 << 20
_STREAMING = 80 << 20  # bytes a second: any disk does better when it need not seek

_READ_IN_BLOCKS = (
    "Read in large blocks: pack the data with `dlstore build --shuffle SOURCE data.dls`, and "
    'shuffle with `dlstore.Sampler(dataset, shuffle="block")`.'
)


def disk_wait(job: Job) -> Iterator[Finding]:
    share = job.mean(job.loaders).blocked
    if share < _SHARE:
        return
    who = "Workers were" if job.workers else "The main process was"
    waiting = f"{who} in D state {share:.0%} of the time."
    name = _disk_in_use(job)
    if name is None:
        yield Finding(
            "disk-wait",
            "waiting for storage other than reads from a local disk",
            f"{waiting} No disk's reads account for that, which points to a network file "
            "system, or to writes.",
            f"Copy the data to a local disk, or make fewer requests. {_READ_IN_BLOCKS}",
            weight=share,
        )
        return

    disk = job.disks()[name]
    evidence = (
        f"{waiting} Disk {name} was busy {min(disk.busy, 1):.0%} of the time with "
        f"{disk.requests:,.0f} reads a second of {format_size(disk.bytes / disk.requests)} each, "
        f"{format_size(disk.bytes)}/s in all."
    )
    if _is_seek_bound(disk):
        summary, remedy = "seek-bound", _READ_IN_BLOCKS
    else:
        summary = "bandwidth-bound"
        remedy = (
            "The reads are already large, so neither more workers nor another loader will help. "
            "Use a faster disk, or store fewer bytes: `dlstore build --compress lz4`, or "
            "`--short-side` for images."
        )
    yield Finding("disk-wait", f"waiting for a disk that is {summary}", evidence, remedy, share)


def _disk_in_use(job: Job) -> str | None:
    """The disk whose traffic is most like the job's own."""
    disks = job.disks()
    if any("reads" in loader.denied for loader in job.loaders):
        busy = [name for name in disks if disks[name].busy >= _SHARE]
        return max(busy, key=lambda name: disks[name].busy, default=None)
    read = job.total(job.processes).disk_bytes
    # Disks also count their idle moments and others' reads, so the match is loose.
    alike = [name for name in disks if read and disks[name].bytes > read / 10]
    alike = [name for name in alike if disks[name].busy >= _SHARE / 3]
    return min(alike, key=lambda name: abs(math.log(disks[name].bytes / read)), default=None)


def _is_seek_bound(disk: DiskReads) -> bool:
    request = disk.bytes / disk.requests
    return request < _SMALL_REQUEST or (
        request < _LARGE_REQUEST and disk.bytes < _STREAMING * min(disk.busy, 1)
    )
