"""Workers that wait for a busy main process."""

from collections.abc import Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job

_IDLE = 0.25
_BUSY = 0.75


def idle_workers(job: Job) -> Iterator[Finding]:
    if not job.workers or job.total(job.workers).time < 0.5:
        return
    working, main_cpu = job.mean(job.workers).working, job.mean(job.mains).cpu
    # One overworked loader may hide among the idle workers of another.
    busiest = max(job.total([worker]).working for worker in job.workers)
    if working > _IDLE or busiest > _BUSY or main_cpu < _BUSY:
        return
    yield Finding(
        "idle-workers",
        "the main process sets the pace, so more workers will not help",
        f"Workers were at work {working:.0%} of the time, while the main process used "
        f"{main_cpu:.0%} of a core.",
        "Not a job for dlstore: if the loop itself decodes or augments, move that into the "
        "Dataset, and `py-spy top --pid PID` shows whether it does. If it only trains, loading "
        "keeps up, and fewer workers would do.",
        weight=1 - working,
        severity="bottleneck",
    )
