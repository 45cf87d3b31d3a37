"""A job's diagnosis as text for 80 columns, and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from statistics import fmean
from typing import Any

from dlstore.doctor.finding import Finding
from dlstore.doctor.job import SHORTEST_WATCH, Job
from dlstore.doctor.recording import Memory, Process
from dlstore.doctor.words import joined_with_and, paragraph
from dlstore.support.text import counted, printable

_ROWS_PER_ROLE = 5
_ROW = "{:>7} {:<6}{:>6}{:>7}{:>7}{:>8}{:>8}{:>7}{:>7}{:>7}{:>8}"
_HEADER = """\
                 CPU    CPU  usual          memory memory   page faults    disk
    pid role    user kernel  state threads private shared tables     /s bytes/s"""


def as_text(job: Job, findings: list[Finding]) -> str:
    root = job.recording.processes[0]
    workers = counted(job.workers_at_once, "worker") if job.workers else "no workers"
    title = (
        f"Process {root.pid} ({printable(root.name)}): {workers} on {counted(job.cores, 'core')}, "
        f"over {job.seconds:.1f} s.{' It has ended.' if root.ended else ''}"
    )
    parts = [paragraph(title), "\n".join(_table(job)), findings_as_text(findings)]
    parts += [paragraph(note, "Note: ") for note in notes(job)]
    return "\n\n".join(parts)


def findings_as_text(findings: list[Finding]) -> str:
    blocks = []
    for number, finding in enumerate(findings, 1):
        kind = "" if finding.severity == "fault" else " (not a fault)"
        lines = [
            paragraph(f"{finding.id}{kind}: {finding.summary}", f"{number}. "),
            paragraph(finding.evidence, "   "),
            paragraph(f"Remedy: {finding.remedy}", "   "),
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) or "No findings."


def as_json(job: Job, findings: list[Finding]) -> dict[str, Any]:
    return {
        "findings": findings_as_json(findings),
        "notes": list(notes(job)),
        "seconds": round(job.seconds, 3),
        "cores": job.cores,
        "processes": [_process_as_json(job, process) for process in job.processes],
    }


def findings_as_json(findings: list[Finding]) -> list[dict[str, str]]:
    return [
        {key: value for key, value in asdict(finding).items() if key != "weight"}
        for finding in findings
    ]


def notes(job: Job) -> Iterator[str]:
    """What the findings could not take into account."""
    root = job.recording.processes[0]
    if job.seconds < SHORTEST_WATCH:
        ended = "The job ended too soon" if root.ended else "That was too short a watch"
        yield f"{ended} to judge how its time is spent."
    elif job.total(job.processes).working < 0.01:
        yield (
            "The job did next to nothing: it is stuck, or waits for a GPU, the network or input. "
            "`py-spy dump --pid PID` shows where a process is."
        )
    if root in job.workers:
        yield f"Process {root.pid} is one worker. For the whole job, watch {root.parent}."
    elif not job.workers:
        yield "No DataLoader workers were seen, so loading cannot be told apart from training."
    hidden = [process for process in job.processes if process.denied]
    if hidden:
        what = joined_with_and(sorted({what for process in hidden for what in process.denied}))
        yield (
            f"Not allowed to see the {what} of {counted(len(hidden), 'process')}, so findings "
            "may be missing. Run doctor as the job's own user."
        )
    elif job.workers and not any(worker.memory for worker in job.workers):
        yield "No worker's memory was measured in time, so copy-on-write would go unnoticed."


def _table(job: Job) -> Iterator[str]:
    yield _HEADER
    for role in ("main", "worker", "other"):
        members = [p for p in job.processes if job.role(p) == role and job.mean([p]).time]
        shown, rest = members, []
        if len(members) > _ROWS_PER_ROLE + 1:
            members.sort(key=lambda p: (p.memory is not None, job.total([p]).working), reverse=True)
            shown, rest = members[:_ROWS_PER_ROLE], members[_ROWS_PER_ROLE:]
        for process in sorted(shown, key=lambda process: process.pid):
            yield _ROW.format(process.pid, role, *_cells(job, [process]))
        if rest:
            yield _ROW.format(f"+{len(rest)}", "(mean)", *_cells(job, rest))


def _cells(job: Job, processes: list[Process]) -> list[str]:
    used = job.mean(processes)
    running = min(used.runnable, 1)
    states = {"R": running, "D": used.blocked, "S": 1 - running - used.blocked}
    state = max(states, key=states.__getitem__)
    denied = {what for process in processes for what in process.denied}

    memory = ["?" if "memory" in denied else "-"] * 3
    if measured := [process.memory for process in processes if process.memory]:
        mean = Memory._make(map(fmean, zip(*measured, strict=True)))
        memory = [_short(size, 1024) for size in (mean.private, mean.shared, mean.page_tables)]
    return [
        f"{used.user:.0%}",
        f"{used.kernel:.0%}",
        f"{state} {states[state]:4.0%}",
        f"{fmean(process.threads for process in processes):.0f}",
        *memory,
        _short(used.minor_faults + used.major_faults, 1000),
        "?" if "reads" in denied else _short(used.disk_bytes, 1024),
    ]


def _short(number: float, base: int) -> str:
    """At most four characters, such as `643M` or `1.2G`."""
    for prefix in ("", "K", "M", "G", "T"):
        if number < 999.5:
            return f"{number:.{1 if prefix and number < 9.95 else 0}f}{prefix}"
        number /= base
    return f"{number:.0f}P"


def _process_as_json(job: Job, process: Process) -> dict[str, Any]:
    used = job.mean([process])
    return {
        "pid": process.pid,
        "parent": process.parent,
        "name": process.name,
        "role": job.role(process),
        "ended": process.ended,
        "threads": process.threads,
        "user_cores": round(used.user, 3),
        "kernel_cores": round(used.kernel, 3),
        "runnable_threads": round(used.runnable, 3),
        "share_in_d_state": round(used.blocked, 3),
        "minor_faults_per_second": round(used.minor_faults),
        "major_faults_per_second": round(used.major_faults),
        "disk_bytes_per_second": None if "reads" in process.denied else round(used.disk_bytes),
        "memory_bytes": process.memory and process.memory._asdict(),
        "open_files": process.open_files and process.open_files._asdict(),
    }
