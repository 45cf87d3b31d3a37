"""Recordings of real jobs. `benchmarks/scenarios/_doctor.py` says how to renew them."""

import json
from dataclasses import replace
from pathlib import Path

from dlstore.doctor.job import Job
from dlstore.doctor.recording import DiskReads, Level, Memory, Paging, Process, Recording, Usage
from dlstore.doctor.rules import diagnose

RECORDINGS = Path(__file__).parent / "recordings"
NAMES = sorted(path.stem for path in RECORDINGS.glob("*.json"))


def load(name):
    recording = Recording(**json.loads((RECORDINGS / f"{name}.json").read_text()))
    recording.processes = [Process(**process) for process in recording.processes]
    recording.paging = [Paging(*sample) for sample in recording.paging]
    recording.disks = {
        disk: [DiskReads(*sample) for sample in samples]
        for disk, samples in recording.disks.items()
    }
    recording.memory = Level(*recording.memory)
    recording.shared_memory = Level(*recording.shared_memory)
    for process in recording.processes:
        process.samples = [Usage(*sample) for sample in process.samples]
        process.memory = process.memory and Memory(*process.memory)
        process.open_files = process.open_files and Level(*process.open_files)
    return recording


def findings(recording):
    return diagnose(Job(recording))


def ids(recording):
    return [finding.id for finding in findings(recording)]


def with_workers(recording, count, cores):
    """The same job with more of the same workers, on another machine."""
    main, *workers = recording.processes
    recording.processes = [main] + [
        replace(workers[number % len(workers)], pid=4_000_000 + number) for number in range(count)
    ]
    recording.machine_cpus = cores
    for process in recording.processes:
        process.cpus = list(range(cores))
    return recording
