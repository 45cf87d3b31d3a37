"""Workers that are made again and again."""

from collections.abc import Iterator
from statistics import median

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.support.text import counted

_LEAST_ROUNDS = 2
_SHORT_LIFE = 10.0  # seconds; a restart costs little beside a longer epoch


def worker_restarts(job: Job) -> Iterator[Finding]:
    ended = [worker for worker in job.workers if worker.ended]
    if not ended:
        return
    first_end = min(worker.samples[-1].time for worker in ended)
    later = [worker for worker in job.workers if worker.samples[0].time >= first_end]
    rounds = len(later) / job.workers_at_once
    if rounds < _LEAST_ROUNDS or job.seconds / rounds > _SHORT_LIFE:
        return
    life = median(worker.samples[-1].time - worker.samples[0].time for worker in ended)
    yield Finding(
        "worker-restarts",
        "workers are made again and again",
        f"At least {counted(len(later), 'worker')} started in {job.seconds:.1f} s to replace "
        f"others, and the typical one was seen for {life:.2f} s. A DataLoader starts new workers "
        "for every pass over the data, and the loop waits for them.",
        "Without dlstore: pass `persistent_workers=True`, and call `iter(loader)` once an epoch, "
        "not once a step. `dlstore.Loader(dataset, batch_size, infinite=True)` never "
        "restarts its workers.",
        weight=1 / (1 + life),
    )
