"""Write the race's tables into a page, between its markers, and draw the plots beside it."""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.peers.metrics import METRICS
from benchmarks.peers.plots import draw
from benchmarks.peers.roster import OURS
from benchmarks.peers.standings import Standing, read_standings
from benchmarks.results import rounded


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def with_spread(figure: dict[str, Any]) -> str:
    median, runs = figure["median"], figure["runs"]
    spread = f" ±{(max(runs) - min(runs)) / 2 / median:.0%}" if len(runs) > 1 else ""
    return rounded(median) + spread


def summary_rows(standings: list[Standing]) -> Iterator[list[str]]:
    for standing in standings:
        work, sides = standing.work, standing.figures[standing.headline]
        peer = next(name for name in standing.ranking if name != OURS.name)
        ours, theirs = sides[OURS.name]["median"], sides[peer]["median"]
        is_rate = standing.headline == "rate"
        lead, unit = (ours / theirs, "/s") if is_rate else (theirs / ours, " MiB")
        yield [
            work.title,
            "the same from the network disk" if work.disk == "remote" else work.description,
            rounded(ours) + unit,
            f"{peer}, {rounded(theirs)}{unit}",
            f"{lead:.2f}x" if lead >= work.target else f"**{lead:.2f}x**",
        ]


def summary(standings: list[Standing]) -> str:
    return table(["workload", "work", OURS.name, "the best peer", "lead"], summary_rows(standings))


def details(standing: Standing) -> str:
    # Building does not depend on how the data is read afterwards.
    skipped = ("build", "size") if standing.work.disk == "remote" else ()
    metrics = {key: metric for key, metric in METRICS.items() if key not in skipped}
    header = ["", *(f"{metric.name}, {metric.unit}" for metric in metrics.values()), "setting"]
    rows = [
        [
            name,
            *(with_spread(standing.figures[key][name]) for key in metrics),
            standing.figures["rate"][name]["setting"],
        ]
        for name in standing.ranking
    ]
    heading = f"<summary>{standing.work.title}</summary>"
    return f"<details>\n{heading}\n\n{table(header, rows)}\n</details>\n"


def fill(page: Path, marker: str, content: str) -> None:
    between = re.compile(f"(?<=<!-- {marker} -->\n).*(?=<!-- end of {marker} -->)", re.DOTALL)
    text, found = between.subn(lambda _: f"\n{content}\n", page.read_text())
    if not found:
        raise SystemExit(f"{page} lacks <!-- {marker} --> and <!-- end of {marker} -->")
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.page", description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("results", type=Path, nargs="+", help="from python -m benchmarks --json")
    arguments = parser.parse_args()
    standings, plots = read_standings(arguments.results), arguments.page.parent / "plots"
    fill(arguments.page, "summary", summary(standings))
    fill(arguments.page, "details", "".join(map(details, standings)))
    if warm := [standing for standing in standings if not standing.work.disk]:
        draw(warm, "From the page cache", plots / "warm.png")
    if cold := [standing for standing in standings if standing.work.disk]:
        draw(cold, "The first epoch from a cold, simulated disk", plots / "cold.png")


if __name__ == "__main__":
    main()
