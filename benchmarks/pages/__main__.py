"""Write results into docs/: the races' tables and plots, and a section for each scenario."""

import argparse
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import HERE
from benchmarks.pages.plots import draw
from benchmarks.pages.tables import details, race_table
from benchmarks.results import Result

PLOTTED = ("recipes", "jobs", "peers")


@dataclass
class Outcome:
    machine: str
    results: dict[str, Result]
    notes: list[str]


def read_outcomes(files: Iterable[Path]) -> dict[str, Outcome]:
    """By scenario. A result in a later file replaces the same in an earlier one."""
    outcomes: dict[str, Outcome] = {}
    for file in files:
        report = json.loads(file.read_text())
        if report["quick"]:
            raise SystemExit(f"{file} holds a quick run, whose data is too small")
        machine = "{cpu}; Python {python}".format_map(report["machine"])
        for name, found in report["scenarios"].items():
            if found["status"] == "done":
                outcome = outcomes.setdefault(name, Outcome(machine, {}, []))
                outcome.results |= {each["work"]: Result.of_json(each) for each in found["results"]}
                outcome.notes += found["notes"]
    return outcomes


def fill(page: Path, marker: str, content: str) -> None:
    between = re.compile(f"(?<=<!-- {marker} -->\n).*(?=<!-- end of {marker} -->)", re.DOTALL)
    text, found = between.subn(lambda _: f"\n{content}\n", page.read_text())
    if not found:
        raise SystemExit(f"{page} lacks <!-- {marker} --> and <!-- end of {marker} -->")
    page.write_text(text)


def write_section(page: Path, scenario: str, content: str) -> None:
    introduction, *sections = re.split(r"^(?=## )", page.read_text(), flags=re.MULTILINE)
    by_name = {section.split()[1]: section.rstrip() for section in sections}
    by_name[scenario] = f"## {scenario}\n\n{content.rstrip()}"
    page.write_text(introduction + "\n\n".join(map(by_name.__getitem__, sorted(by_name))) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="from python -m benchmarks --json")
    parser.add_argument("--docs", type=Path, default=HERE.parent / "docs", metavar="DIR")
    arguments = parser.parse_args()
    for name, outcome in read_outcomes(arguments.results).items():
        results, plot = list(outcome.results.values()), []
        if races := [result for result in results if result.headline]:
            fill(arguments.docs / "benchmarks.md", name, race_table(races))
        if name in PLOTTED:
            draw(races, arguments.docs / "plots" / f"{name}.png")
            plot = [f"![Each side's figure in {name}](plots/{name}.png)\n"]
        notes = [f"{note.partition(chr(10))[0]}\n" for note in dict.fromkeys(outcome.notes)]
        parts = [f"{outcome.machine}.\n", *plot, *details(results), *notes]
        write_section(arguments.docs / "results.md", name, "\n".join(parts))


if __name__ == "__main__":
    main()
