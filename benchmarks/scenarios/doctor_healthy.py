"""Healthy jobs: does `doctor` raise a false alarm, and what does watching cost them?"""

import resource
import signal
import subprocess
import sys
import time

import psutil

from benchmarks.data import fashion_mnist_store
from benchmarks.harness import HERE, Bench
from benchmarks.scenarios._doctor import Run, Running, examine, sparse_file, start


def run(bench: Bench) -> None:
    result = bench.result("false alarms of a fault")
    store = {"store": str(fashion_mnist_store(bench))}
    with sparse_file(bench.size(2 << 30, quick=1 << 28)) as path:
        jobs = {
            "plain": Run("healthy"),
            "mapped-file": Run("mapped_file", {"path": path}),
            "dlstore": Run("healthy_on_dlstore", store),
            "loader": Run("healthy_on_loader", store),
        }
        for name, job in jobs.items():
            findings, _ = examine(job, f"healthy-{name}")
            result.figure(name, sum(f.severity == "fault" for f in findings), at_most=0)

    for workers in (2,) if bench.quick else (2, 96):
        with start(Run("heavy_samples", {"workers": workers})) as job:
            cost_in_cpu(bench, job, workers)
            if workers == 2:
                cost_in_speed(bench, job)


def watch(job: Running, seconds: float) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "dlstore", "doctor", str(job.pid), "--seconds", str(seconds)]
    return subprocess.Popen(command, cwd=HERE.parent, stdout=subprocess.DEVNULL)


def cost_in_cpu(bench: Bench, job: Running, workers: int) -> None:
    """The job fills its two cores, so at worst it loses whatever CPU time `doctor` takes."""
    seconds = bench.size(10, quick=2)
    before = children_cpu()
    with watch(job, seconds + 2) as doctor:
        time.sleep(1.5)
        starting = cpu_seconds(doctor.pid)
        time.sleep(seconds)
        watching = cpu_seconds(doctor.pid) - starting
    result = bench.result(f"the CPU time of `doctor`, beside {workers} workers that fill two cores")
    result.figure("while it watches", 100 * watching / (2 * seconds), "%", at_most=2)
    result.figure("once, to start and to report", children_cpu() - before - watching, "s")


def cost_in_speed(bench: Bench, job: Running) -> None:
    with watch(job, 600) as doctor:
        time.sleep(1.5)

        def rate(after: signal.Signals) -> float:
            doctor.send_signal(after)
            job.rate()
            time.sleep(0.5)
            return job.rate()

        sides = {"watched": lambda: rate(signal.SIGCONT), "alone": lambda: rate(signal.SIGSTOP)}
        try:
            result = bench.measure("a job that fills two cores", sides, unit="samples/s", rounds=15)
        finally:
            doctor.kill()
    result.ratio("watched", "alone")  # a check on the figure above: runs differ by more than 2%


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def children_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
