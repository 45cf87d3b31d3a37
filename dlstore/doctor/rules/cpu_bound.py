"""Workers that compute without a pause, or that all share one core."""

from collections.abc import Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.support.text import counted

_SATURATED = 0.85  # of the time, runnable
_USER_SHARE = 0.6
_STARVED = 0.65  # of the cores that the job asked for


def cpu_bound(job: Job) -> Iterator[Finding]:
    # Leaves out the persistent workers of a loader that is not in use, such as for validation.
    workers = [worker for worker in job.workers if job.mean([worker]).runnable > 0.1]
    together, each = job.total(workers), job.mean(workers)
    count = round(together.time)
    cpus = {number for worker in workers for number in worker.cpus}

    if len(cpus) == 1 < min(count, job.recording.machine_cpus) and together.runnable > 1:
        yield Finding(
            "cpu-bound",
            "all workers are pinned to one core",
            f"{counted(count, 'worker')} may run only on CPU {min(cpus)}, of this machine's "
            f"{job.recording.machine_cpus}. Each got {together.cpu / together.time:.0%} of it.",
            "Not a job for dlstore: workers inherit the main process's affinity. Look for "
            "`taskset`, Slurm's `--cpus-per-task`, `OMP_PROC_BIND` and `KMP_AFFINITY`, or call "
            "`os.sched_setaffinity(0, range(os.cpu_count()))` in `worker_init_fn`.",
            weight=1 - 1 / count,
        )
    elif count and each.runnable >= _SATURATED and together.user >= _USER_SHARE * together.cpu > 0:
        yield Finding(
            "cpu-bound",
            "the workers' own code sets the pace",
            f"{counted(count, 'worker')} ran or queued for a core {min(each.runnable, 1):.0%} of "
            f"the time and used {together.cpu:.1f} of {counted(job.cores, 'core')}, "
            f"{together.user / together.cpu:.0%} of that in user code.",
            f"{_on_more_workers(job)} Do less for each sample: do fixed steps once, when you "
            "pack the data, and decode and augment in C with "
            "`dlstore.Loader(dataset, batch_size, ops=...)`.",
            weight=min(each.runnable, 1),
            severity="bottleneck",
        )


def _on_more_workers(job: Job) -> str:
    used = job.total(job.processes)
    if used.cpu < _STARVED * min(used.runnable, job.cores):
        return "Other programs are taking this job's cores: stop them, or give each its own."
    if (spare := int(job.cores - used.runnable + 0.25)) > 0:
        return f"The job leaves {counted(spare, 'core')} unused, so raise `num_workers`."
    return "No core is free, so more workers will not help."
