"""Every workload against the rival loaders, each in an environment of its own."""

import itertools
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Bench, Unavailable, in_child
from benchmarks.peers.environments import python_for
from benchmarks.peers.race import Race
from benchmarks.peers.roster import OURS, PEERS, Side
from benchmarks.peers.server import Server, TrialFailed
from benchmarks.peers.sources import write_source
from benchmarks.peers.workloads import WORKLOADS, Workload


def run(bench: Bench) -> None:
    bench.require("torchvision")
    bench.require("numcodecs")
    workloads = [work for work in WORKLOADS if work.name in bench.only] or WORKLOADS
    peers = [peer for peer in PEERS if peer.module in bench.only] or PEERS
    names = {work.name for work in workloads}
    bench.cache.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # It is short, because sockets are made in it.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = {}
        for side in [OURS, *(peer for peer in peers if peer.workloads & names)]:
            try:
                server = Server(python_for(bench, side), side.module, scratch)
                servers[side] = stack.enter_context(closing(server))
            except (Unavailable, TrialFailed) as reason:
                if side == OURS:
                    raise
                bench.notes.append(f"{side.name} is left out: {reason}")
        for _, group in itertools.groupby(workloads, lambda work: work.source):
            race_on_one_source(bench, list(group), servers)


def race_on_one_source(
    bench: Bench, workloads: list[Workload], servers: dict[Side, Server]
) -> None:
    names = {work.name for work in workloads}
    servers = {side: server for side, server in servers.items() if side.workloads & names}
    with tempfile.TemporaryDirectory(dir=bench.cache, prefix=".racing-") as folder:
        source = Path(folder, "records.pickle")
        count = in_child(write_source, bench, workloads[0].source, source)
        share = 0.2 if bench.quick else 1
        workloads = [replace(w, count=count, seconds=w.seconds * share) for w in workloads]
        race = Race(bench, source, servers)
        race.build(workloads[0])
        for work in workloads:
            try:
                race.run(work)
            except Unavailable as reason:
                bench.notes.append(f"{work.title} is left out: {reason}")
