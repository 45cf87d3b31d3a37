"""Stores each side's copy of the records, and runs a side's trials against a fresh bucket."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.bucket.rows import Data, Job
from benchmarks.bucket.trial import Epoch, Setting
from benchmarks.harness import Bench
from benchmarks.peers.race import described, read_into_cache
from benchmarks.peers.roster import Side
from benchmarks.peers.server import Server, TrialFailed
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
        self.settings: dict[str, str] = {}  # of each side's last attempt

    def run(
        self,
        title: str,
        data: Data,
        work: Callable[[Attempt], T],
        *,
        rounds: int = 1,
        cache_share: float = 1 / 4,
        server: dict[str, float] | None = None,
        **job: Any,
    ) -> dict[str, list[T]]:
        """The sides take turns at `work`. A peer that fails is left out, and the report says so."""
        runs: dict[Side, list[T]] = {side: [] for side in self.servers}
        for _ in range(self.bench.size(rounds, quick=1)):
            for side in list(runs):
                print(f"({title}: {side.name})", file=sys.stderr)
                try:
                    with self.attempt(side, data, cache_share, server or {}, job) as attempt:
                        self.settings[side.name] = described(attempt.setting)
                        runs[side].append(work(attempt))
                except (TrialFailed, AssertionError, NotImplementedError) as error:
                    if side.is_ours:
                        raise
                    reason = str(error).strip().splitlines()[-1]
                    self.bench.notes.append(f"{side.name} is left out of '{title}': {reason}")
                    del runs[side]
        return {side.name: results for side, results in runs.items()}

    @contextmanager
    def attempt(
        self, side: Side, data: Data, share: float, options: dict[str, float], work: dict[str, Any]
    ) -> Iterator[Attempt]:
        server, folder = self.servers[side], self.stored(side, data)
        with (
            tempfile.TemporaryDirectory(dir=self.bench.cache, prefix=".racing-") as scratch,
            simulated_bucket(folder.parent, **options) as bucket,
        ):
            job = Job(data, folder, Path(scratch, "cache"), int(data.size * share), **work)
            job.cache.mkdir()
            setting = server.call("setting", job)
            if setting is None:
                raise NotImplementedError("it has no way to do this")
            read_into_cache(folder)
            os.sync()
            yield Attempt(server, job, setting, bucket)

    def stored(self, side: Side, data: Data) -> Path:
        server = self.servers[side]
        data = replace(data, shard_bytes=server.call("shard_bytes", data))
        name = f"{data.count}-{side.module}-{data.shard_bytes >> 10}k"
        name = cache_name(data.photos, name) if data.photos else f"{data.name}-{name}"
        return self.bench.cached(f"bucket-{name}", lambda to: server.call("build", data, to))
