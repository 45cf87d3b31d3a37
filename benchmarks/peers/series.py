"""Starts a process for each side, and holds a race on each source in turn."""

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Bench, Unavailable, in_child
from benchmarks.peers.entrants import serving
from benchmarks.peers.race import Race
from benchmarks.peers.roster import Side
from benchmarks.peers.server import Server
from benchmarks.peers.workloads import Workload


def run_series(
    bench: Bench, workloads: Sequence[Workload], sides: Sequence[Side], kind: type[Race] = Race
) -> None:
    workloads = [work for work in workloads if work.name in bench.only] or workloads
    if any(side.module in bench.only for side in sides):
        sides = [side for side in sides if side.is_ours or side.module in bench.only]
    names = {work.name for work in workloads}
    bench.cache.mkdir(parents=True, exist_ok=True)
    sides = [side for side in sides if side.workloads & names]
    with serving(bench, sides, "benchmarks.peers.trial") as servers:
        for _, group in itertools.groupby(workloads, lambda work: work.source):
            race_on_one_source(bench, list(group), servers, kind)


def race_on_one_source(
    bench: Bench, workloads: list[Workload], servers: dict[Side, Server], kind: type[Race]
) -> None:
    names = {work.name for work in workloads}
    servers = {side: server for side, server in servers.items() if side.workloads & names}
    with tempfile.TemporaryDirectory(dir=bench.cache, prefix=".racing-") as folder:
        source = Path(folder, "records.pickle")
        count = in_child(kind.write_source, bench, workloads[0].source, source)
        share = 0.2 if bench.quick else 1
        workloads = [replace(w, count=count, seconds=w.seconds * share) for w in workloads]
        race = kind(bench, source, servers)
        race.build(workloads[0])
        for work in workloads:
            try:
                race.run(work)
            except Unavailable as reason:
                bench.notes.append(f"{work.title} is left out: {reason}")
