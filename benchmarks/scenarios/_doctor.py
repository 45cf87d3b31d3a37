"""Runs the jobs of `_doctor_jobs` and checks what `doctor` says about them.

With DLSTORE_RECORDINGS=tests/doctor/recordings, it also renews the rules' test data.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import HERE, Bench, Unavailable
from benchmarks.scenarios._cgroup import memory_limit
from dlstore.doctor.finding import Finding
from dlstore.doctor.job import Job
from dlstore.doctor.recording import Recording
from dlstore.doctor.rules import diagnose
from dlstore.doctor.watch import Watch

WATCH_SECONDS = 2


@dataclass(frozen=True)
class Run:
    job: str
    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    memory_limit: int | None = None  # MiB
    shared_memory: int | None = None  # MiB
    before: Callable[[], object] = lambda: None

    def but(self, **changes: Any) -> "Run":
        return replace(self, **changes)


def provoke(bench: Bench, name: str, finding: str, words: str, faulty: Run, remedied: Run) -> None:
    """`finding` is an id, and `words` tell it from the other findings of that id."""
    result = bench.result(f"{finding}: {name}", "samples/s")
    for side, run, target in (("faulty", faulty, "at_least"), ("remedied", remedied, "at_most")):
        try:
            findings, rate = examine(run, f"{name}-{side}")
        except Unavailable as reason:
            bench.notes.append(f"Rows left out: {name}: {reason}")
            bench.results.remove(result)
            return
        named = sum(f.id == finding and words in f"{f.summary} {f.evidence}" for f in findings)
        result.samples[side] = [rate]
        result.figure(f"named in the {side} job", named, **{target: int(side == "faulty")})


def examine(run: Run, name: str) -> tuple[list[Finding], float]:
    """The findings for a job, and its samples a second."""
    with start(run) as job:
        watch = Watch(job.pid)
        watch.run(WATCH_SECONDS)
        rate = job.rate()
    if folder := os.environ.get("DLSTORE_RECORDINGS"):
        Path(folder, f"{name}.json").write_text(_as_fixture(watch.recording))
    return diagnose(Job(watch.recording)), rate


def _as_fixture(recording: Recording) -> str:
    """Compact JSON, a line for each process."""
    fields = asdict(recording)
    fields["disks"] = {
        name: reads for name, reads in recording.disks.items() if reads[0][1:3] != reads[-1][1:3]
    }
    lines = []
    for process in fields.pop("processes"):
        process["samples"][1:-1] = process["samples"][1:-1][7::8]
        lines.append(json.dumps(process, separators=(",", ":")))
    head = json.dumps(fields, separators=(",", ":")).removesuffix("}")
    return head + ',"processes":[\n' + ",\n".join(lines) + "\n]}\n"


class Running:
    """A job that has warmed up."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        self.pid = process.pid
        if process.stdout.readline() != "ready\n":
            raise RuntimeError(f"the job failed: {shlex.join(process.args)}")

    def rate(self) -> float:
        """Samples a second since the last call."""
        print(file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())


@contextmanager
def start(run: Run) -> Iterator[Running]:
    """Start a job on two cores, so that it has the same fault on any machine."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = ["taskset", "-c", cpus, sys.executable, "-m", "benchmarks.scenarios._doctor_jobs"]
    command += [run.job, *(f"{key}={value!r}" for key, value in run.options.items())]
    if (run.memory_limit or run.shared_memory) and os.geteuid() != 0:
        raise Unavailable("limiting a job's memory or its /dev/shm needs root")
    run.before()
    with ExitStack() as stack:
        if run.memory_limit:
            members = stack.enter_context(memory_limit(run.memory_limit << 20)) / "cgroup.procs"
            command = _after(f"echo $$ > {shlex.quote(str(members))}", command)
        if run.shared_memory:
            mount = f"mount -t tmpfs -o size={run.shared_memory}m tmpfs /dev/shm"
            command = ["unshare", "--mount", *_after(mount, command)]
        process = subprocess.Popen(
            command,
            cwd=HERE.parent,
            env=os.environ | run.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(_end, process)
        yield Running(process)


def _after(preparation: str, command: list[str]) -> list[str]:
    return ["sh", "-c", f'{preparation} && exec "$@"', "sh", *command]


def _end(process: subprocess.Popen[str]) -> None:
    workers = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    # A cgroup or a disk cannot be removed while they are still exiting.
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE or worker.num_threads() > 1:
                time.sleep(0.01)


@contextmanager
def sparse_file(size: int) -> Iterator[str]:
    """A large file that no disk has to deliver, and none of which is cached."""
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        file.truncate(size)
        yield file.name
