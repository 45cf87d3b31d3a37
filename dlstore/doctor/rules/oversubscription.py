"""Far more busy threads than cores."""

from collections.abc import Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.doctor.pools import POOLS
from dlstore.doctor.recording import Process
from dlstore.doctor.words import joined_with_and
from dlstore.support.text import counted

# Busy threads for each core. Pools spin and wait for each other, so they suffer sooner.
_POOL_THREADS = 2.0
_PLAIN_THREADS = 3.0
_THREADED = 1.4  # busy threads in one process


def oversubscription(job: Job) -> Iterator[Finding]:
    busy = job.total(job.processes).runnable
    threaded = [p for p in job.workers + job.mains if job.mean([p]).runnable >= _THREADED]
    pooled = job.total(threaded).runnable > busy / 2
    if busy < max(job.cores, 2) * (_POOL_THREADS if pooled else _PLAIN_THREADS):
        return
    evidence = f"On average {busy:.0f} threads wanted to run, on {counted(job.cores, 'core')}. "
    if pooled:
        cause, remedy = _blame_pools(job, threaded)
    else:
        cause = f"The job has {counted(round(job.total(job.processes).time), 'process')}."
        remedy = (
            "Not a job for dlstore: lower `num_workers` until all loaders and ranks together "
            f"have about {counted(max(round(job.cores), 1), 'worker')}."
        )
    summary = "far more busy threads than cores"
    yield Finding("oversubscription", summary, evidence + cause, remedy, 1 - job.cores / busy)


def _blame_pools(job: Job, threaded: list[Process]) -> tuple[str, str]:
    each = job.mean(threaded).runnable
    verb = "has" if len(threaded) == 1 else "each have"
    cause = f"{counted(len(threaded), 'process')} {verb} {each:.1f} of them"
    names = [name for name in POOLS if any(name in process.pools for process in threaded)]
    if names:
        others = f" (also in use: {joined_with_and(names[1:])})" if names[1:] else ""
        cause += f", most likely from the {names[0]} pool{others}"
    pools = [POOLS[name] for name in names or POOLS]
    remedy = "Not a job for dlstore: start the job with " + joined_with_and(
        [f"`{pool.variable}=1`" for pool in pools]
    )
    if calls := [f"`{pool.call}`" for pool in pools if pool.call]:
        remedy += (
            f". If the code sets a thread count itself, change that to {joined_with_and(calls)}"
        )
    return f"{cause}.", f"{remedy}."
