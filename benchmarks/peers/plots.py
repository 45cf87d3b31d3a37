"""A panel of bars for each workload."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.peers.metrics import METRICS
from benchmarks.peers.roster import OURS
from benchmarks.peers.standings import Standing
from benchmarks.results import rounded

COLUMNS = 3
OUR_COLOUR, THEIR_COLOUR = "#1f6fb2", "#b4bcc4"


def draw(standings: list[Standing], title: str, path: Path) -> None:
    rows = -(-len(standings) // COLUMNS)
    figure = Figure((4.2 * COLUMNS, 3.1 * rows + 0.3), layout="constrained")
    figure.suptitle(f"{title}. Bars are medians, and lines span the runs.", fontsize=11)
    for number, standing in enumerate(standings, 1):
        draw_panel(figure.add_subplot(rows, COLUMNS, number), standing)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def draw_panel(axes: Axes, standing: Standing) -> None:
    sides = standing.figures[standing.headline]
    for row, name in enumerate(standing.ranking):
        median, runs = sides[name]["median"], sides[name]["runs"]
        axes.barh(row, median, color=OUR_COLOUR if name == OURS.name else THEIR_COLOUR)
        axes.hlines(row, min(runs), max(runs), color="black", linewidth=0.8)
        axes.text(max(runs), row, f" {rounded(median)}", va="center", fontsize=8)
    unit = METRICS[standing.headline].unit
    unit += "" if standing.headline == "rate" else " of PSS, less is better"
    axes.set_title(f"{standing.work.title}: {unit}", loc="left", fontsize=10, weight="bold")
    axes.set_yticks(range(len(sides)), standing.ranking, fontsize=8)
    axes.set(xticks=[], xlim=(0, 1.3 * max(max(side["runs"]) for side in sides.values())))
    axes.set_ylim(len(sides) - 0.4, -0.6)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
