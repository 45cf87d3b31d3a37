"""The rules. Each is a pure function from a `Job` to its findings: add one here to add a rule."""

from collections.abc import Callable, Iterator

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import SHORTEST_WATCH, Job
from dlstore.doctor.rules.copy_on_write import copy_on_write
from dlstore.doctor.rules.cpu_bound import cpu_bound
from dlstore.doctor.rules.disk_wait import disk_wait
from dlstore.doctor.rules.idle_workers import idle_workers
from dlstore.doctor.rules.kernel_time import kernel_time
from dlstore.doctor.rules.limits import limits
from dlstore.doctor.rules.oversubscription import oversubscription
from dlstore.doctor.rules.worker_restarts import worker_restarts

Rule = Callable[[Job], Iterator[Finding]]

# One sample is enough for a level, such as memory in use. Rates need a longer watch.
_OF_LEVELS: list[Rule] = [copy_on_write, limits]
_OF_RATES: list[Rule] = [
    kernel_time,
    disk_wait,
    oversubscription,
    worker_restarts,
    idle_workers,
    cpu_bound,
]


def diagnose(job: Job) -> list[Finding]:
    """All findings, worst first."""
    rules = _OF_LEVELS + _OF_RATES if job.seconds >= SHORTEST_WATCH else _OF_LEVELS
    findings = [finding for rule in rules for finding in rule(job)]
    return sorted(findings, key=lambda finding: (finding.severity != "fault", -finding.weight))
