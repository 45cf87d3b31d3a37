"""Results as Markdown."""

import itertools
from collections.abc import Iterable, Iterator

from benchmarks.results import Result, rounded

OURS = "dlstore"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def race_table(races: list[Result]) -> str:
    return table(["work", OURS, "the best peer", "lead", "target"], map(race_row, races))


def race_row(race: Result) -> list[str]:
    targets = {each.what: each.at_least for each in race.verdicts}
    peers = [side for side in race.ranking() if not side.startswith(OURS)]
    # Where some peers are judged, a faster one does only a part of the work.
    peer = next((side for side in peers if f"{OURS} / {side}" in targets), peers[0])
    lead = (race[OURS] / race[peer]) ** (-1 if race.less_is_better else 1)
    target, unit = targets.get(f"{OURS} / {peer}") or 1, race.unit.removeprefix("samples")
    return [
        race.headline,
        f"{rounded(race[OURS])}{'' if unit.startswith('/') else ' '}{unit}",
        f"{peer}, {rounded(race[peer])}",
        f"{rounded(lead)}x" if lead >= target else f"**{rounded(lead)}x**",
        f"{target:g}x",
    ]


def details(results: list[Result]) -> Iterator[str]:
    """Neighbours that are named "title: column", and have the same sides, share a table."""
    for (title, _), group in itertools.groupby(results, lambda r: (named(r)[0], {*r.samples})):
        columns = list(group)
        yield f"**{title if columns[1:] else columns[0].work}**\n"
        if columns[0].samples:
            yield sides_table(columns)
        if verdicts := [str(verdict) for result in columns for verdict in result.verdicts]:
            yield "".join(f"- {line.replace('MISSED', '**missed**')}\n" for line in verdicts)


def named(result: Result) -> tuple[str, str]:
    """Its title, with the label of a simulated disk, and its column."""
    work, bracket, label = result.work.partition(" [")
    title, _, column = work.partition(": ")
    return title + bracket + label, column


def heading(name: str, unit: str) -> str:
    return name if name == unit else ", ".join(filter(None, [name, unit]))


def sides_table(columns: list[Result]) -> str:
    names = [named(result)[1] if columns[1:] else "" for result in columns]
    header = [heading(name, result.unit) for name, result in zip(names, columns, strict=True)]
    settings = columns[0].settings
    rows = (
        [side, *(with_spread(result, side) for result in columns)]
        + [settings.get(side, "")] * bool(settings)
        for side in columns[0].samples
    )
    return table(["", *header] + ["setting"] * bool(settings), rows)


def with_spread(result: Result, side: str) -> str:
    median, runs = result[side], result.samples[side]
    spread = f" ±{(max(runs) - min(runs)) / 2 / abs(median):.0%}" if runs[1:] and median else ""
    return rounded(median) + spread
