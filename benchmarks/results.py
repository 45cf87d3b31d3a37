"""What a scenario found, and how it reads as a table and as JSON."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any

_NAMED = ("work", "unit", "headline", "less_is_better")


@dataclass
class Verdict:
    """One figure beside its target, if it has one."""

    what: str
    value: float
    unit: str
    at_least: float | None
    at_most: float | None

    @property
    def met(self) -> bool | None:
        if self.at_least is None and self.at_most is None:
            return None
        high_enough = self.at_least is None or self.value >= self.at_least
        return high_enough and (self.at_most is None or self.value <= self.at_most)

    def __str__(self) -> str:
        unit = self.unit if self.unit in ("", "x", "%") else f" {self.unit}"
        shown = "the peer's is zero" if math.isinf(self.value) else rounded(self.value) + unit
        text = f"{self.what}: {shown}"
        if self.met is None:
            return text
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        target = " and ".join(f"{w} {rounded(at)}{unit}" for w, at in bounds if at is not None)
        return f"{text} (target: {target}) {'met' if self.met else 'MISSED'}"


@dataclass
class Result:
    """Each side's figures for one piece of work, and the verdicts drawn from them."""

    work: str
    unit: str = ""
    samples: dict[str, list[float]] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)  # by side, where they were searched
    headline: str = ""  # its row in the manual's table of races, if it has one
    less_is_better: bool = False

    def __getitem__(self, side: str) -> float:
        """A side's median."""
        return statistics.median(self.samples[side])

    def ranking(self) -> list[str]:
        return sorted(self.samples, key=self.__getitem__, reverse=not self.less_is_better)

    def ratio(
        self, ours: str, *peers: str, target: float | None = None, at_most: float | None = None
    ) -> float:
        """Report `ours` divided by the peer with the highest median. `target` is a lower bound."""
        best = max(peers, key=self.__getitem__)
        value = self[ours] / self[best] if self[best] else math.inf  # a clock may read zero
        self.figure(f"{ours} / {best}", value, "x", at_least=target, at_most=at_most)
        return value

    def figure(
        self,
        what: str,
        value: float,
        unit: str = "",
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Report any other figure, with its target if it has one."""
        self.verdicts.append(Verdict(what, float(value), unit, at_least, at_most))

    def lines(self) -> Iterator[str]:
        yield self.work
        width = max(map(len, self.samples), default=0)
        for side, samples in self.samples.items():
            spread = f"{rounded(min(samples))} to {rounded(max(samples))}, {len(samples)} runs"
            detail = f"({spread})" if len(samples) > 1 else "(1 run)"
            detail += f" {self.settings[side]}" if side in self.settings else ""
            yield f"  {side:{width}}  {rounded(self[side]):>11} {self.unit}  {detail}"
        for verdict in self.verdicts:
            yield f"  -> {verdict}"

    def as_json(self) -> dict[str, Any]:
        sides = {side: {"median": self[side], "runs": runs} for side, runs in self.samples.items()}
        for side, setting in self.settings.items():
            sides[side]["setting"] = setting
        verdicts = [{**asdict(verdict), "met": verdict.met} for verdict in self.verdicts]
        named = {name: getattr(self, name) for name in _NAMED}
        return {**named, "sides": sides, "verdicts": verdicts}

    @classmethod
    def of_json(cls, saved: dict[str, Any]) -> "Result":
        sides = saved["sides"].items()
        return cls(
            **{name: saved[name] for name in _NAMED},
            samples={side: figures["runs"] for side, figures in sides},
            settings={side: figures["setting"] for side, figures in sides if "setting" in figures},
            verdicts=[Verdict(*(v[f.name] for f in fields(Verdict))) for v in saved["verdicts"]],
        )


def rounded(value: float) -> str:
    """Three significant digits, without an exponent for large values."""
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"
