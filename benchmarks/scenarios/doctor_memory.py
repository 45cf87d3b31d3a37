"""Jobs that misuse memory: does `doctor` name the fault, and does its remedy work?"""

from benchmarks.harness import Bench
from benchmarks.scenarios._doctor import Run, provoke, sparse_file


def run(bench: Bench) -> None:
    job = Run("volumes")
    cured = job.but(options={"reuse": True})
    provoke(bench, "faults", "kernel-time", "for page faults", job, cured)

    job = Run("kept_labels")
    provoke(bench, "files", "limits", "file descriptors", job, job.but(options={"clone": True}))
    if bench.quick:
        return

    with sparse_file(1 << 30) as path:
        job = Run("mapped_file", {"path": path}, memory_limit=512)
        provoke(bench, "reclaim", "kernel-time", "reclaim", job, job.but(memory_limit=2048))

    job = Run("large_batches", {"prefetch": 4}, shared_memory=84)
    provoke(bench, "shm", "limits", "/dev/shm", job, job.but(options={"prefetch": 1}))

    job = Run("data_in_memory", {"mebibytes": 455}, memory_limit=512)
    provoke(bench, "memory", "limits", "memory is", job, job.but(memory_limit=1024))

    job = Run("annotations")
    provoke(bench, "copying", "copy-on-write", "copying", job, job.but(options={"arena": True}))
