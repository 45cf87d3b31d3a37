"""Stores each side's copy of the records, and runs a side's trials against a fresh bucket."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.bucket.rows import Data, Job
from benchmarks.bucket.trial import Epoch, Setting
from benchmarks.harness import Bench
from benchmarks.peers.entrants import noting_failure
from benchmarks.peers.race import described, read_into_cache
from benchmarks.peers.roster import Side
from benchmarks.peers.server import Server
from benchmarks.peers.speed import CONTENDING
from benchmarks.scenarios._photos import cache_name
from benchmarks.simulated_bucket import SimulatedBucket, simulated_bucket

T = TypeVar("T")


@dataclass
class Attempt:
    """One side with a job, a bucket and a cache that is empty at first."""

    server: Server
    job: Job
    setting: Setting
    bucket: SimulatedBucket

    def call(self, trial: str, *arguments: Any) -> Any:
        return self.server.call(trial, self.job, self.setting, self.bucket, *arguments)

    def epochs(self, count: int = 1) -> list[Epoch]:
        epochs = self.call("epochs", count)
        for epoch in epochs:
            check_epoch(self.job, epoch)
        return epochs

    def empty_cache(self) -> None:
        shutil.rmtree(self.job.cache)
        self.job.cache.mkdir()


@contextmanager
def attempt(
    server: Server, job: Job, setting: Setting, options: dict[str, float]
) -> Iterator[Attempt]:
    job.cache.mkdir(parents=True)
    try:
        read_into_cache(job.folder)
        os.sync()
        with simulated_bucket(job.folder.parent, **options) as bucket:
            yield Attempt(server, job, setting, bucket)
    finally:
        shutil.rmtree(job.cache.parent)


def far_behind(
    runs: dict[str, list[T]], rate: Callable[[T], float], sides: Iterable[Side]
) -> list[Side]:
    """The peers that are not worth another round."""
    peers = [side for side in sides if side.name in runs and not side.is_ours]
    rates = {side: rate(runs[side.name][0]) for side in peers}
    return [side for side in peers if rates[side] < CONTENDING * max(rates.values())]


def check_epoch(job: Job, epoch: Epoch) -> None:
    numbers, wanted = set(epoch.numbers), set(job.selection or range(job.count))
    if not numbers:
        raise AssertionError(f"no batch in {job.seconds:g} s")
    if len(numbers) < len(epoch.numbers) or not numbers <= wanted:
        raise AssertionError("a record came twice, or was not asked for")
    if numbers != wanted and not epoch.is_cut_off:
        raise AssertionError(f"an epoch had {len(numbers):,} of {len(wanted):,} records")
    if epoch.numbers == sorted(numbers) and not job.selection:
        raise AssertionError("the records were not shuffled")


class Race:
    def __init__(self, bench: Bench, servers: dict[Side, Server]) -> None:
        self.bench, self.servers = bench, servers
        self.settings: dict[str, str] = {}  # of each side in the last run

    def run(
        self,
        title: str,
        data: Data,
        work: Callable[[Attempt], T],
        *,
        rounds: int = 1,
        peers_once: bool = False,
        rate: Callable[[T], float] | None = None,
        cache_share: float = 1 / 4,
        bucket: dict[str, float] | None = None,
        **details: Any,
    ) -> dict[str, list[T]]:
        """The sides take turns at `work`. `details` are `Job`'s, and `bucket` is for `slowbucket`.

        With `rate`, the first round tries each of a side's settings, and the rest use its fastest.
        """
        runs: dict[str, list[T]] = {}
        with tempfile.TemporaryDirectory(dir=self.bench.cache, prefix=".racing-") as scratch:
            cache, room = Path(scratch, "attempt", "cache"), int(data.size * cache_share)
            jobs, settings = {}, {}
            for side, server in self.servers.items():
                jobs[side] = Job(data, self.stored(side, data), cache, room, **details)
                settings[side] = server.call("settings", jobs[side])[: None if rate else 1]
                if not settings[side]:
                    self.bench.notes.append(f"{side.name} has no way to do '{title}'")
            for _ in range(self.bench.size(rounds, quick=1)):
                for side, job in jobs.items():
                    tried = []
                    for setting in settings[side]:
                        what = f"'{title}', {described(setting)}"
                        print(f"({side.name}: {what})", file=sys.stderr)
                        with (
                            noting_failure(self.bench, side, what),
                            attempt(self.servers[side], job, setting, bucket or {}) as ready,
                        ):
                            tried.append((work(ready), setting))
                    tried.sort(key=lambda each: -rate(each[0]) if rate else 0)
                    settings[side] = [setting for _, setting in tried[:1]]
                    for outcome, setting in tried[:1]:
                        runs.setdefault(side.name, []).append(outcome)
                        self.settings[side.name] = described(setting)
                behind = far_behind(runs, rate, jobs) if rate else []
                for side in jobs:
                    if side in behind or (peers_once and not side.is_ours):
                        settings[side] = []
        return runs

    def stored(self, side: Side, data: Data) -> Path:
        server = self.servers[side]
        data = replace(data, shard_bytes=server.call("shard_bytes", data))
        name = f"{data.count}-{side.module}-{data.shard_bytes >> 10}k"
        name = cache_name(data.photos, name) if data.photos else f"{data.name}-{name}"
        return self.bench.cached(f"bucket-{name}", lambda to: server.call("build", data, to))
