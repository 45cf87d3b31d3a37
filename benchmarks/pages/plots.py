"""A panel of bars for each race."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.pages.tables import OURS
from benchmarks.results import Result, rounded

COLUMNS = 3
OUR_COLOUR, THEIR_COLOUR = "#1f6fb2", "#b4bcc4"


def draw(races: list[Result], path: Path) -> None:
    rows = -(-len(races) // COLUMNS)
    figure = Figure((4.2 * COLUMNS, 3.1 * rows + 0.3), layout="constrained")
    figure.suptitle("Bars are medians, and lines span the runs.", fontsize=11)
    for number, race in enumerate(races, 1):
        draw_panel(figure.add_subplot(rows, COLUMNS, number), race)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def draw_panel(axes: Axes, race: Result) -> None:
    sides = race.ranking()
    for row, side in enumerate(sides):
        runs = race.samples[side]
        axes.barh(row, race[side], color=OUR_COLOUR if side.startswith(OURS) else THEIR_COLOUR)
        axes.hlines(row, min(runs), max(runs), color="black", linewidth=0.8)
        axes.text(max(runs), row, f" {rounded(race[side])}", va="center", fontsize=8)
    title = f"{race.work.partition(':')[0]}: {race.unit}" + ", less is better" * race.less_is_better
    axes.set_title(title, loc="left", fontsize=10, weight="bold")
    axes.set_yticks(range(len(sides)), sides, fontsize=8)
    axes.set(xticks=[], xlim=(0, 1.3 * max(map(max, race.samples.values()))))
    axes.set_ylim(len(sides) - 0.4, -0.6)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
