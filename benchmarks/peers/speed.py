"""A race that reports only speed and CPU time, and does not repeat peers that are far behind."""

from typing import Any

from benchmarks.peers.metrics import METRICS
from benchmarks.peers.race import Entrant, Race, described
from benchmarks.peers.roster import Side
from benchmarks.peers.workloads import Workload
from benchmarks.results import Result

#: A peer with less than this share of the best peer's first rate runs only once, to save time.
CONTENDING = 2 / 3


class SpeedRace(Race):
    build_rounds = 1  # building is not reported

    def going_on(
        self, work: Workload, entrants: list[Entrant], runs: dict[Side, list[dict[str, float]]]
    ) -> list[Entrant]:
        rates = {side: run[0]["rate"] for side, run in runs.items() if run and not side.is_ours}
        behind = {side for side in rates if rates[side] < CONTENDING * max(rates.values())}
        return [entrant for entrant in entrants if entrant.side not in behind]

    def report(
        self,
        work: Workload,
        entrants: list[Entrant],
        runs: dict[Side, list[dict[str, float]]],
        settings: dict[Side, list[dict[str, Any]]],
    ) -> None:
        sides = [entrant.side for entrant in entrants]
        speed = self.bench.result(f"{work.name}: {METRICS['rate'].name}", METRICS["rate"].unit)
        speed.headline = f"`{work.name}`: {work.description}"
        cpu = self.bench.result(f"{work.name}: {METRICS['cpu'].name}", METRICS["cpu"].unit)
        for side in sides:
            speed.samples[side.name] = [run["rate"] for run in runs[side]]
            speed.settings[side.name] = described(*settings[side])
            cpu.samples[side.name] = [run["cpu"] for run in runs[side]]
        self.judge(work, sides, speed)

    def judge(self, work: Workload, sides: list[Side], speed: Result) -> None:
        """Adds the verdicts."""
        raise NotImplementedError
