"""A mixture's sequence of sources, over its epochs and through changes of its weights.

An epoch is a run of *phases*, each with fixed weights. A phase counts in *steps*. With a block
shuffle each rank reads its own share of every source, and a step is a sample for each rank: there
are that many *lanes*. Otherwise there is one lane, which the ranks take turns at.

Saved states depend on all of it.
"""

from __future__ import annotations

import bisect
import functools
import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dlstore import _core
from dlstore.sampling import state
from dlstore.sampling.plan import Place, Plan, as_seed
from dlstore.values.indices import Indices
from dlstore.views.base import hash_of

ENDLESS = 1 << 62
WHOLE_WEIGHT = 1 << 40
_MOST_PHASES = 256  # a state may be asked for at a place that lies some changes back


class Phase(NamedTuple):
    #: Its first position in the epoch.
    start: int
    #: Where each source is then.
    places: tuple[Place, ...]
    weights: tuple[int, ...]
    key: int
    #: The steps of this same pattern that lie before its start.
    offset: int = 0


def new_phase(epoch: int, start: int, places: tuple[Place, ...], weights: tuple[int, ...]) -> Phase:
    return Phase(start, places, weights, as_seed(hash_of(epoch, start)))


def whole_weights(weights: Sequence[float]) -> tuple[int, ...]:
    scaled = [weight / max(weights) for weight in weights]
    total = sum(sorted(scaled))
    return tuple(max(round(w / total * WHOLE_WEIGHT), 1) if w else 0 for w in scaled)


@functools.lru_cache(maxsize=16)
def _tree(names: tuple[str, ...], weights: tuple[int, ...]) -> tuple[Indices, int, int]:
    """Huffman's, in which a source strays least from its share. The sources' order is no matter."""
    heap = sorted((w, names[n], ~n) for n, w in enumerate(weights) if w)
    forks: list[int] = []
    while len(heap) > 1:
        light, heavy = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (light[0] + heavy[0], light[1], len(forks) // 4))
        forks += light[0], light[0] + heavy[0], light[2], heavy[2]
    return np.array(forks, np.int64), heap[0][2], len(weights)


@dataclass(frozen=True, eq=False)
class Course:
    names: tuple[str, ...]
    #: Each source's order, with a rank for each lane. Their seeds and ranks are not used here.
    plans: tuple[Plan, ...]
    exhausted: str
    infinite: bool
    world_size: int
    #: Those of the epochs after `epoch`.
    weights: tuple[int, ...]
    #: The epoch that `phases` are of. Later ones follow from the last of them.
    epoch: int = 0
    #: The positions of that epoch that jobs of other sizes took.
    base: int = 0
    phases: tuple[Phase, ...] = ()
    _known: dict[int, tuple[list[Phase], int]] = field(default_factory=dict, init=False)

    @property
    def lanes(self) -> int:
        return self.plans[0].world_size

    def afresh(self) -> Course:
        """From the start of every source, with the present weights."""
        first = new_phase(0, 0, (Place(0),) * len(self.plans), self.weights)
        return replace(self, epoch=0, base=0, phases=(first,))

    def covering(self, epoch: int, position: int) -> Course:
        """Itself, unless that lies before all that it knows."""
        return self if (epoch, position) >= (self.epoch, self.phases[0].start) else self.afresh()

    def in_epoch(self, epoch: int) -> tuple[list[Phase], int]:
        """Its phases and its length."""
        if (found := self._known.get(epoch)) is None:
            if len(self._known) > 4:
                self._known.clear()
            found = self._known[epoch] = self._work_out(epoch)
        return found

    def at(self, epoch: int, position: int) -> list[Phase]:
        """The epoch's phases from there on, the first of them cut to begin there."""
        phases, length = self.in_epoch(epoch)
        position = max(min(position, length), phases[0].start)
        now = bisect.bisect(phases, position, key=lambda phase: phase.start) - 1
        first = self._advanced(phases[now], (position - phases[now].start) // self.lanes)
        return [first, *phases[now + 1 :]]

    def planned(self, epoch: int, position: int) -> list[Phase]:
        """The same, without the phases that follow from sources' being used up."""
        now, *later = self.at(epoch, position)
        return [now, *(p for p in later if epoch == self.epoch and p in self.phases)]

    def sources(self, phase: Phase, positions: Indices) -> tuple[Indices, Indices]:
        """Each position's source, and how many steps that has had since the phase's start."""
        steps = (positions - phase.start) // self.lanes + phase.offset
        sources, before = _core.mixture_sources(self._tree(phase), steps)
        return sources, before - _core.mixture_counts(self._tree(phase), phase.offset)[sources]

    def reweighted(self, epoch: int, position: int, weights: tuple[int, ...]) -> Course:
        now = self.at(epoch, position)[0]
        before = [phase for phase in self.in_epoch(epoch)[0] if phase.start < now.start]
        phases = *before[-_MOST_PHASES:], new_phase(epoch, now.start, now.places, weights)
        base = self.base if epoch == self.epoch else 0
        return replace(self, weights=weights, epoch=epoch, base=base, phases=phases)

    def reweighted_after(self, epoch: int, weights: tuple[int, ...]) -> Course:
        """It keeps that epoch, since a DataLoader may not yet have handed all of it over."""
        if epoch < self.epoch:
            return self.reweighted(epoch + 1, 0, weights)
        if epoch == self.epoch:
            return replace(self, weights=weights)
        first = self.in_epoch(epoch)[0][0]
        return replace(self, weights=weights, epoch=epoch, base=0, phases=(first,))

    def resized(self, epoch: int, position: int, world_size: int) -> Course:
        """For another number of ranks, from there on. A change that was to come comes at once."""
        now, *later = self.planned(epoch, position)
        lanes = world_size if self.plans[0].shuffle == "block" else 1
        plans = tuple(replace(plan, world_size=lanes) for plan in self.plans)
        places = tuple(map(state.hand_over, now.places, self.plans, plans))
        now = (
            new_phase(epoch, now.start, places, self.weights)
            if later
            else now._replace(places=places)
        )
        return replace(
            self, plans=plans, world_size=world_size, epoch=epoch, base=now.start, phases=(now,)
        )

    def _tree(self, phase: Phase) -> tuple[Indices, int, int, int]:
        return *_tree(self.names, phase.weights), phase.key

    def _steps_of_each(self, phase: Phase, steps: int) -> Indices:
        tree = self._tree(phase)
        before = _core.mixture_counts(tree, phase.offset)
        return _core.mixture_counts(tree, phase.offset + steps) - before

    def _advanced(self, phase: Phase, steps: int) -> Phase:
        taken, places = self._steps_of_each(phase, steps).tolist(), []
        for plan, place, count in zip(self.plans, phase.places, taken, strict=True):
            place = place._replace(consumed=place.consumed + count)
            places.append(plan.carry(place) if self.exhausted == "repeat" and plan.count else place)
        start, offset = phase.start + steps * self.lanes, phase.offset + steps
        return phase._replace(start=start, places=tuple(places), offset=offset)

    def _span(self, base: int) -> int:
        """An epoch in which sources repeat has as many samples as they have, and no padding."""
        left = max(sum(plan.count for plan in self.plans) - base, 0)
        return ENDLESS if self.infinite else base + -(-left // self.world_size) * self.world_size

    def _work_out(self, epoch: int) -> tuple[list[Phase], int]:
        if epoch < self.epoch:
            return self.afresh().in_epoch(epoch)
        last, later = self.phases[-1], epoch - self.epoch
        if self.exhausted == "repeat":
            length = max(self._span(self.base), last.start)
            if not later or self.infinite:
                return list(self.phases), length
            last = self._advanced(last, (length - last.start) // self.lanes)
            if last.weights != self.weights:
                last = new_phase(self.epoch + 1, 0, last.places, self.weights)
            steps = (later - 1) * self._span(0) // self.lanes
            return [self._advanced(last, steps)._replace(start=0)], self._span(0)
        fresh = tuple(Place(place.epoch + later) for place in last.places)
        phases = [new_phase(epoch, 0, fresh, self.weights)] if later else list(self.phases)
        while True:
            end = self._until_used_up(phases[-1])
            weights = tuple(
                w if n else 0 for w, n in zip(end.weights, self._left(end), strict=True)
            )
            if self.exhausted == "stop" or not any(weights):
                return phases, end.start
            phases.append(new_phase(epoch, end.start, end.places, weights))

    def _left(self, phase: Phase) -> list[int]:
        pairs = zip(self.plans, phase.places, strict=True)
        return [max(plan.steps(place) - place.consumed, 0) for plan, place in pairs]

    def _until_used_up(self, phase: Phase) -> Phase:
        """Advanced to the first step that needs a source which has nothing left."""
        left = np.array(self._left(phase))

        def is_too_far(steps: int) -> bool:
            return bool((self._steps_of_each(phase, steps) > left).any())

        return self._advanced(
            phase, bisect.bisect(range(left.sum() + 1), False, key=is_too_far) - 1
        )
