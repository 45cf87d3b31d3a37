"""A mixture's records at a rank's coming positions, with their reads under way."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dlstore import _core
from dlstore.sampling.mixing.course import Course, Phase
from dlstore.sampling.mixing.plan import MixItems, MixPlan
from dlstore.sampling.pace import Pace
from dlstore.sampling.plan import Place
from dlstore.sampling.read_ahead import Chunk, chunks, pace_for
from dlstore.values.indices import Indices, as_indices

#: For each phase that some positions lie in: it, and what `Course.sources` gives.
Draws = list[tuple[Phase, Indices, Indices]]


def mixed_chunks(plan: MixPlan, items: MixItems, place: Place, pace: Pace) -> Iterator[Chunk]:
    kind = _Lanes if plan.shuffle == "block" else _OneLane
    reader = kind(plan, items, place, pace)
    while True:
        runs = plan.positions(place)
        for left, run in zip(reversed(range(len(runs))), runs, strict=True):
            while run:
                length = pace.next_chunk()
                positions, run = run[:length], run[length:]
                indices, tickets = reader.read(_draws(plan.course, place.epoch, positions))
                yield Chunk(place.epoch, positions, indices, tickets, not run and not left)
        place = Place(place.epoch + 1)
        if plan.course.exhausted != "repeat":
            reader = kind(plan, items, place, pace)


def _draws(course: Course, epoch: int, positions: range) -> Draws:
    phases, length = course.in_epoch(epoch)
    found = as_indices(positions)
    if positions.start >= length:  # padding repeats the earliest that are known
        found = phases[0].start + (found - length) % (length - phases[0].start)
    parts = np.split(found, np.searchsorted(found, [phase.start for phase in phases[1:]]))
    pairs = zip(phases, parts, strict=True)
    return [(phase, *course.sources(phase, part)) for phase, part in pairs if len(part)]


class _OneLane:
    """Any sample's record follows from its source and its number there."""

    def __init__(self, plan: MixPlan, items: MixItems, place: Place, pace: Pace) -> None:
        self._items, self._pace, self._shuffles = items, pace, plan.shuffle
        self._counts, self._starts = plan.extents()
        self._keys = np.array([plan.of_source(n).seed for n in range(len(self._counts))], np.int64)

    def read(self, draws: Draws) -> tuple[Indices, list[_core.Ticket]]:
        parts = []
        for phase, sources, taken in draws:
            epochs, consumed = np.array([place[:2] for place in phase.places], np.int64).T
            numbers = (epochs * self._counts + consumed)[sources] + taken
            counts = self._counts[sources]
            if self._shuffles:
                numbers = _core.shuffle_each(self._keys[sources], counts, numbers)
            parts.append(self._starts[sources] + numbers % counts)
        indices, pace = np.concatenate(parts), self._pace
        return indices, [self._items.prefetch(indices, 0, pace.keep)] if pace.reads else []


class _Lanes:
    """This rank goes through its share of each source, as it would through that source alone."""

    def __init__(self, plan: MixPlan, items: MixItems, place: Place, pace: Pace) -> None:
        self._plan, self._items, self._pace = plan, items, pace
        self._places = plan.course.at(place.epoch, plan.position(place))[0].places
        self._starts = plan.extents()[1]
        self._chunks: dict[int, Iterator[Chunk]] = {}
        self._rests: dict[int, Indices] = {}

    def read(self, draws: Draws) -> tuple[Indices, list[_core.Ticket]]:
        sources = np.concatenate([sources for _, sources, _ in draws])
        indices, tickets = np.empty_like(sources), list[_core.Ticket]()
        for number in np.unique(sources).tolist():
            if number not in self._chunks:
                self._begin(number)
            rows, parts = np.flatnonzero(sources == number), [self._rests[number]]
            lacking = len(rows) - len(parts[0])
            while lacking > 0:
                chunk = next(self._chunks[number])
                parts.append(chunk.indices)
                tickets += chunk.tickets
                lacking -= len(chunk.indices)
            records, self._rests[number] = np.split(np.concatenate(parts), [len(rows)])
            indices[rows] = self._starts[number] + records
        return indices, tickets

    def _begin(self, number: int) -> None:
        plan, items = self._plan.of_source(number), self._items.sources[number]
        pace = pace_for(plan, items, self._pace.reads)
        pace.whole = self._pace
        self._chunks[number] = chunks(plan, items, plan.carry(self._places[number]), pace)
        self._rests[number] = np.empty(0, np.int64)
