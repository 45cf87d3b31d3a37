"""Mixing and packing tokens, against Grain, Megatron Core, litdata and Zephon."""

from pathlib import Path

import numpy as np

import dlstore
from benchmarks.harness import Bench, check_same
from benchmarks.peers.entrants import noting_failure, serving
from benchmarks.peers.race import described, read_into_cache
from benchmarks.tokens.checks import check_rows
from benchmarks.tokens.corpus import ROW, Corpus, log_normal
from benchmarks.tokens.race import Race
from benchmarks.tokens.roster import OURS, ROWS, SIDES
from benchmarks.tokens.trial import Figures

MEDIAN = 600
COSTS = (
    ("seconds", "time", "s", 1),
    ("private", "growth of private memory", "MiB", 64),
    ("rss", "growth of the peak RSS, with mapped files", "MiB", None),
)


def run(bench: Bench) -> None:
    rows = [row for row in ROWS if row in bench.only] or ROWS
    chosen = [side for side in SIDES if side.module in bench.only] or SIDES
    usual = Corpus(bench.size(100_000, quick=20_000), MEDIAN)
    tiny = Corpus(bench.size(100_000_000, quick=500_000), 2)
    sides = [s for s in SIDES if (s.is_ours or s in chosen) and s.workloads & set(rows)]
    with serving(bench, sides, "benchmarks.tokens.trial") as servers:
        race = Race(bench, servers)
        for row in rows:
            if row == "plan":
                plan(race, usual)
            elif row == "start":
                start(race, tiny)
            elif row == "windows":
                windows(race, tiny)
            else:
                speed(race, usual, row)


def speed(race: Race, corpus: Corpus, strategy: str) -> None:
    found = race.speeds(strategy, race.sides(strategy), corpus, strategy, race.rounds)
    result = race.bench.result(f"{strategy}: three sources, mixed and packed", "million tokens/s")
    result.headline = f"`{strategy}`: three sources, mixed and packed"
    for name, (setting, runs) in found.items():
        result.samples[name] = [run["tokens"] / 1e6 for run in runs]
        result.settings[name] = described(setting)
        if strategy == "best_fit":
            result.settings[name] += f"; {runs[0]['padding']:.2%} padding"
    for bounds in "own", "numpy":
        peers = [
            name for name, (setting, _) in found.items() if setting.get("bounds", "own") == bounds
        ]
        if peers := [name for name in peers if name != OURS.name]:
            result.ratio(OURS.name, *peers, target=20)


def plan(race: Race, corpus: Corpus) -> None:
    """The peers have no plan, so theirs is the rate at which they pack a smaller corpus."""
    bench, count = race.bench, race.bench.size(10_000_000, quick=1_100_000)
    lengths = log_normal(count, MEDIAN, 0)

    def make(folder: Path) -> None:
        # The plan reads only the lengths, so the tokens are zeros, which take no room.
        zeros = [np.zeros(length, np.uint8) for length in range(ROW + 1)]
        folder.mkdir()
        with dlstore.Writer(folder / "a.dls", compression="lz4") as writer:
            writer.extend(map(zeros.__getitem__, lengths))

    folder = bench.cached(f"tokens-{count}-lengths", make)
    read_into_cache(folder)
    first, second = [], []
    for _ in range(race.rounds):
        with race.job(folder / "a.dls", "best_fit") as job:
            for runs in first, second:
                figures, report = race.servers[OURS].call("plan", job)
                check_same((count, int(lengths.sum())), (report["documents"], report["tokens"]))
                runs.append(figures)
    rate = bench.result(f"plan: best fit of {count:,} documents", "documents/s")
    padding = bench.result("plan: padding", "%")
    rate.samples[OURS.name] = [count / run["seconds"] for run in first]
    padding.samples[OURS.name] = [100 * report["padding"] / (report["padding"] + report["tokens"])]
    peers = [side for side in race.sides("plan") if not side.is_ours]
    for name, (setting, runs) in race.speeds("plan", peers, corpus, "best_fit", 1).items():
        rate.samples[name] = [run["documents"] for run in runs]
        rate.settings[name] = f"{described(setting)}; it also reads and copies the tokens"
        padding.samples[name] = [100 * run["padding"] for run in runs]
    rate.figure(OURS.name, rate[OURS.name] / 1e6, "million a second", at_least=10)
    padding.figure(OURS.name, padding[OURS.name], padding.unit, at_most=1)
    costs(bench, "plan", {"the first process": first, "the second process": second})


def start(race: Race, corpus: Corpus) -> None:
    fresh, resumed = {}, {}
    for side in race.sides("start"):
        with noting_failure(race.bench, side, "starting"):
            fresh[side.name], resumed[side.name] = race.starts(side, corpus)
    costs(race.bench, f"start: the first batch from {corpus.documents:,} documents", fresh)
    costs(race.bench, "start: the first batch after a resume", resumed)


def windows(race: Race, corpus: Corpus) -> None:
    folder, runs = race.stored(OURS, corpus), []
    for _ in range(race.rounds):
        with race.job(folder) as job:
            figures, rows = race.servers[OURS].call("windows", job)
        check_rows(corpus, "concat", rows)
        runs.append(figures)
    costs(
        race.bench,
        f"windows: the first batch from {corpus.documents:,} documents",
        {OURS.name: runs},
    )


def costs(bench: Bench, title: str, sides: dict[str, list[Figures]]) -> None:
    for key, what, unit, target in COSTS:
        result = bench.result(f"{title}, {what}", unit)
        result.samples = {name: [run[key] for run in runs] for name, runs in sides.items() if runs}
        if target and OURS.name in sides:
            result.figure(OURS.name, result[OURS.name], unit, at_most=target)
