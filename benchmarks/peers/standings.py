"""The race's figures, read back from the JSON that `python -m benchmarks --json` writes."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.peers.metrics import METRICS
from benchmarks.peers.workloads import WORKLOADS, Workload


@dataclass
class Standing:
    work: Workload
    #: By metric and side: "median", "runs", and for the rate the "setting".
    figures: dict[str, dict[str, dict[str, Any]]]

    @property
    def headline(self) -> str:
        """The metric that the workload is about."""
        return "pss" if self.work.name == "memory" else "rate"

    @property
    def ranking(self) -> list[str]:
        sides = self.figures[self.headline]
        return sorted(
            sides, key=lambda side: sides[side]["median"], reverse=self.headline == "rate"
        )


def read_standings(files: Iterable[Path]) -> list[Standing]:
    """A workload in a later file replaces the same in an earlier one, with all its sides."""
    results = {}
    for file in files:
        report = json.loads(file.read_text())
        if report["quick"] or "peers" not in report["scenarios"]:
            raise SystemExit(f"{file} holds no full run of the peers scenario")
        for result in report["scenarios"]["peers"]["results"]:
            results[result["work"].partition(" [")[0]] = result["sides"]
    return [
        Standing(work, {key: results[f"{work.title}: {m.name}"] for key, m in METRICS.items()})
        for work in WORKLOADS
        if f"{work.title}: {METRICS['rate'].name}" in results
    ]
