"""Stores each side's copy of a corpus, and runs the sides' trials in turn."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import Bench, check_same
from benchmarks.peers.entrants import noting_failure
from benchmarks.peers.race import described, read_into_cache
from benchmarks.peers.roster import Side
from benchmarks.peers.server import Server
from benchmarks.tokens.checks import check_mixture, check_rows
from benchmarks.tokens.corpus import Corpus, Job
from benchmarks.tokens.trial import Figures, Setting

#: A side that takes longer than this to start runs only once.
SLOW_SECONDS = 3
#: By where a side's positions and segments come from.
SUFFIXES = {"own": "", "numpy": " + NumPy", None: ", tokens only"}


class Race:
    def __init__(self, bench: Bench, servers: dict[Side, Server]) -> None:
        self.bench, self.servers = bench, servers
        self.rounds = bench.size(3, quick=1)

    def sides(self, row: str) -> list[Side]:
        return [side for side in self.servers if row in side.workloads]

    def speeds(
        self, row: str, sides: list[Side], corpus: Corpus, strategy: str, rounds: int
    ) -> dict[str, tuple[Setting, list[Figures]]]:
        """The first round tries every setting, and the others repeat each side's fastest."""
        best: dict[str, tuple[Side, Setting, list[Figures]]] = {}
        for side in sides:
            for setting in self.servers[side].call("settings", row):
                name = side.name + SUFFIXES[setting.get("bounds", "own")]
                with noting_failure(self.bench, side, f"{row}, {described(setting)}"):
                    run = self.speed(side, corpus, strategy, setting)
                    if name not in best or run["tokens"] > best[name][2][0]["tokens"]:
                        best[name] = side, setting, [run]
        for _ in range(rounds - 1):
            for side, setting, runs in best.values():
                with noting_failure(self.bench, side, f"{row}, {described(setting)}"):
                    runs.append(self.speed(side, corpus, strategy, setting))
        return {name: (setting, runs) for name, (_, setting, runs) in best.items()}

    def speed(self, side: Side, corpus: Corpus, strategy: str, setting: Setting) -> Figures:
        with self.job(self.stored(side, corpus), strategy) as job:
            seconds = 0.3 if self.bench.quick else 1.5
            figures, rows = self.servers[side].call("speed", job, setting, seconds)
        check_rows(corpus, strategy, rows)
        check_mixture(rows)
        progress = f"{strategy}: {side.name}, {described(setting)}"
        print(f"({progress}: {figures['tokens']:,.0f}/s)", file=sys.stderr)
        return figures

    def starts(self, side: Side, corpus: Corpus) -> tuple[list[Figures], list[Figures]]:
        """Each first start has an empty cache, and the resume finds what the side left there."""
        server, folder = self.servers[side], self.stored(side, corpus)
        (setting,) = server.call("settings", "start")
        fresh, resumed = [], []
        for _ in range(self.rounds):
            print(f"(start: {side.name})", file=sys.stderr)
            with self.job(folder) as job:
                figures, rows = server.call("first_batch", job, setting, None)
                check_rows(corpus, "concat", rows)
                fresh.append(figures)
                with noting_failure(self.bench, side, "resuming"):
                    state, following = server.call("checkpoint", job, setting)
                    figures, rows = server.call("first_batch", job, setting, state)
                    check_same(following, rows)
                    resumed.append(figures)
            if not resumed or fresh[0]["seconds"] + resumed[0]["seconds"] > SLOW_SECONDS:
                break
        return fresh, resumed

    def stored(self, side: Side, corpus: Corpus) -> Path:
        name = f"tokens-{corpus.documents}-{corpus.median}-{side.module}"
        folder = self.bench.cached(name, lambda to: self.servers[side].call("build", corpus, to))
        read_into_cache(folder)
        return folder

    @contextmanager
    def job(self, folder: Path, strategy: str = "concat") -> Iterator[Job]:
        with tempfile.TemporaryDirectory(dir=self.bench.cache, prefix=".racing-") as cache:
            yield Job(folder, Path(cache), strategy)
