"""Builds each side's copy of a source, finds its best setting, and races the sides in turn."""

import shutil
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Disk, size_of
from benchmarks.peers.checks import check_batch
from benchmarks.peers.entrants import noting_failure
from benchmarks.peers.metrics import METRICS
from benchmarks.peers.roster import OURS, Side
from benchmarks.peers.server import Server
from benchmarks.peers.sources import read_source, write_source
from benchmarks.peers.workloads import Workload

ROUNDS = 3
SLOW_BUILD_SECONDS = 10


@dataclass
class Entrant:
    side: Side
    server: Server
    folder: Path
    builds: list[float] = field(default_factory=list)


class Race:
    """All the workloads of one source."""

    build_rounds = ROUNDS
    write_source = staticmethod(write_source)

    def __init__(self, bench: Bench, source: Path, servers: dict[Side, Server]) -> None:
        self.bench, self.source, self.records = bench, source, read_source(source)
        self.rounds = bench.size(ROUNDS, quick=1)
        self.entrants = [
            Entrant(side, server, source.with_name(side.module)) for side, server in servers.items()
        ]

    def build(self, work: Workload) -> None:
        for _ in range(min(self.rounds, self.build_rounds)):
            for entrant in self.entrants:
                if sum(entrant.builds) < SLOW_BUILD_SECONDS:
                    shutil.rmtree(entrant.folder, ignore_errors=True)
                    with noting_failure(self.bench, entrant.side, f"building {work.source}"):
                        seconds = entrant.server.call("build", work, self.source, entrant.folder)
                        entrant.builds.append(seconds)
            self.entrants = [entrant for entrant in self.entrants if entrant.builds]

    def run(self, work: Workload) -> None:
        entrants = [entrant for entrant in self.entrants if work.name in entrant.side.workloads]
        if not work.disk:
            return self.race(work, entrants, None)
        gigabytes = 2 + sum(size_of(entrant.folder) for entrant in entrants) * 3 // 2 // 10**9
        with self.bench.disk(work.disk, gigabytes) as disk:
            for entrant in entrants:
                disk.copy(entrant.folder)
            self.race(work, entrants, disk)

    def race(self, work: Workload, entrants: list[Entrant], disk: Disk | None) -> None:
        """The first round tries every setting, and the others repeat each side's fastest."""
        settings = {entrant.side: entrant.server.call("settings", work) for entrant in entrants}
        runs: dict[Side, list[dict[str, float]]] = defaultdict(list)
        for number in range(self.rounds):
            for entrant in self.going_on(work, entrants, runs) if number else entrants:
                tried = []
                for setting in settings[entrant.side]:
                    with noting_failure(
                        self.bench, entrant.side, f"{work.title}, {described(setting)}"
                    ):
                        tried.append((self.trial(work, entrant, setting, disk), setting))
                tried.sort(key=lambda each: -each[0]["rate"])
                settings[entrant.side] = [setting for _, setting in tried[:1]]
                runs[entrant.side] += [figures for figures, _ in tried[:1]]
        finished = [entrant for entrant in entrants if settings[entrant.side]]
        self.report(work, finished, runs, settings)

    def going_on(
        self, work: Workload, entrants: list[Entrant], runs: dict[Side, list[dict[str, float]]]
    ) -> list[Entrant]:
        """Who runs in the rounds after the first."""
        return entrants

    def trial(
        self, work: Workload, entrant: Entrant, setting: dict[str, Any], disk: Disk | None
    ) -> dict[str, float]:
        folder = entrant.folder
        if disk:
            disk.cold()
            folder = disk.path / folder.name
        else:
            read_into_cache(folder)
        figures, example = entrant.server.call("load", work, folder, setting)
        self.check(work, entrant.side, example)
        progress = f"{work.title}: {entrant.side.name}, {described(setting)}"
        print(f"({progress}: {figures['rate']:,.0f}/s)", file=sys.stderr)
        return figures

    def check(self, work: Workload, side: Side, batch: dict[str, Any]) -> None:
        check_batch(work, self.records, batch)

    def report(
        self,
        work: Workload,
        entrants: list[Entrant],
        runs: dict[Side, list[dict[str, float]]],
        settings: dict[Side, list[dict[str, Any]]],
    ) -> None:
        for key, metric in METRICS.items():
            result = self.bench.result(f"{work.title}: {metric.name}", metric.unit)
            for entrant in entrants:
                stored = {"build": entrant.builds, "size": [size_of(entrant.folder) / 2**20]}
                figures = stored.get(key) or [run[key] for run in runs[entrant.side]]
                result.samples[entrant.side.name] = figures
            peers = [name for name in result.samples if name != OURS.name]
            result.less_is_better = key != "rate"
            if key == ("pss" if work.name == "memory" else "rate"):
                cold = "the same, cold, from the network disk" * (work.disk == "remote")
                result.headline = cold or f"`{work.name}`: {work.description}"
            if key == "rate":
                result.settings = {e.side.name: described(*settings[e.side]) for e in entrants}
                if peers:
                    result.ratio(OURS.name, *peers, target=work.target)


def read_into_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def described(setting: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items()) or "defaults"
