"""One measurement of one side. Each runs in a fresh process that has already done its imports."""

import ctypes
import itertools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.tokens.checks import Rows
from benchmarks.tokens.corpus import BATCH, END, PADDING, ROW, WEIGHTS, Corpus, Job

Setting = dict[str, Any]
Figures = dict[str, float]
SETTLING_SECONDS, CHECKED_BATCHES, BATCHES_BEFORE_RESUMING = 0.3, 64, 20


def settings(side: ModuleType, row: str) -> list[Setting]:
    return side.SETTINGS[row]


def build(side: ModuleType, corpus: Corpus, folder: Path) -> None:
    for source in WEIGHTS:
        (folder / source).mkdir(parents=True)
        side.build(corpus, source, folder / source)


def speed(side: ModuleType, job: Job, setting: Setting, seconds: float) -> tuple[Figures, Rows]:
    """Padding and documents are counted in the batches that follow the timed ones."""
    batches, _ = begin(side, job, setting)
    next(batches)
    rate_of(batches, SETTLING_SECONDS)
    rate = rate_of(batches, seconds)
    rows = copied(itertools.islice(batches, CHECKED_BATCHES))
    padding, ends = (np.mean(rows["tokens"] == token) for token in (PADDING, END))
    return {"tokens": rate * (1 - padding), "documents": rate * ends, "padding": padding}, rows


def rate_of(batches: Iterable[Any], seconds: float) -> float:
    start = time.perf_counter()
    for count, _ in enumerate(batches, 1):
        if (elapsed := time.perf_counter() - start) > seconds:
            return count * BATCH * ROW / elapsed
    raise AssertionError("the batches ended")


def first_batch(side: ModuleType, job: Job, setting: Setting, state: Any) -> tuple[Figures, Rows]:
    figures, batch = cost_of(lambda: next(begin(side, job, setting, state)[0]))
    return figures, copied([batch])


def checkpoint(side: ModuleType, job: Job, setting: Setting) -> tuple[Any, Rows]:
    """A state, and the batch that follows it."""
    batches, state = begin(side, job, setting)
    for _ in range(BATCHES_BEFORE_RESUMING):
        next(batches)
    return state(), copied([next(batches)])


def plan(side: ModuleType, job: Job) -> tuple[Figures, dict[str, int]]:
    return cost_of(lambda: side.plan(job))


def windows(side: ModuleType, job: Job) -> tuple[Figures, Rows]:
    figures, batch = cost_of(lambda: next(kept(side.windows(job))))
    return figures, copied([{"tokens": batch}])


#: A loader that is dropped would free its memory and wait for its workers. The process is killed.
_KEPT: list[Any] = []


def kept(loader: Any) -> Any:
    _KEPT.append(loader)
    return loader


def begin(side: ModuleType, job: Job, setting: Setting, state: Any = None) -> Any:
    return kept(side.begin(job, state, **setting))


def cost_of(work: Callable[[], Any]) -> tuple[Figures, Any]:
    """Seconds, and the growth in MiB of private memory and of the peak RSS."""
    ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse free memory that is resident
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = memory(), time.perf_counter()
    result = work()
    seconds, after = time.perf_counter() - start, memory()
    private = sum(after[name] - before[name] for name in ("RssAnon", "RssShmem"))
    return {"seconds": seconds, "private": private, "rss": after["VmHWM"] - before["VmRSS"]}, result


def memory() -> Figures:
    lines = Path("/proc/self/status").read_text().splitlines()
    return {line.split(":")[0]: int(line.split()[1]) / 1024 for line in lines if line[-3:] == " kB"}


def copied(batches: Iterable[dict[str, Any]]) -> Rows:
    copies = [{key: np.asarray(value).copy() for key, value in b.items()} for b in batches]
    return {key: np.concatenate([copy[key] for copy in copies]) for key in copies[0]}
