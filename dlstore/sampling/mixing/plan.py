"""What a mixture puts in order, and which of its positions are a rank's."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dlstore.mixture import Mix
from dlstore.sampling.items import Items
from dlstore.sampling.mixing.course import Course
from dlstore.sampling.plan import Place, Plan, as_seed
from dlstore.values.indices import Indices
from dlstore.views.base import hash_of
from dlstore.views.concatenation import Concatenation
from dlstore.wrappers import Ordered


class MixItems(Items):
    def __init__(self, mix: Mix) -> None:
        self.mix, self.sources = mix, [Items(dataset) for dataset in mix.datasets]
        self._check_lengths()
        shares = np.array(list(mix.weights.values())) / sum(mix.weights.values())
        named = sorted(zip(mix.names, (source.digest for source in self.sources), strict=True))
        view = Concatenation([source.view for source in self.sources])
        self._describe(Ordered(view, hash_of(*named), shares @ [s.size for s in self.sources]))
        self.read_size = shares @ [source.read_size for source in self.sources]

    def renewed(self, thoroughly: bool) -> Items:
        self._check_lengths()
        for name, source in zip(self.mix.names, self.sources, strict=True):
            if source.renewed(thoroughly).digest != source.digest:
                raise ValueError(f"the source {name!r} has changed; make a new Mix and loader")
        return self

    def _check_lengths(self) -> None:
        if np.cumsum(list(map(len, self.mix.datasets))).tolist() != self.mix.cumulative_sizes:
            raise ValueError("a source has changed its length; make a new Mix")


@dataclass(frozen=True, eq=False)
class MixPlan(Plan):
    """Ranks take turns at the positions, whatever the shuffle."""

    course: Course

    def position(self, place: Place) -> int:
        """In the epoch, of all ranks together."""
        earlier = sum(ranks * consumed for ranks, consumed in place.earlier)
        return earlier + place.consumed * self.world_size

    def steps(self, place: Place) -> int:
        return self._in_epoch(place).steps(place)

    def length(self, place: Place) -> int:
        return self._in_epoch(place).length(place)

    def positions(self, place: Place) -> list[range]:
        return self._in_epoch(place).positions(place)

    def earliest(self, place: Place) -> Place:
        return Place(place.epoch, 0, ((1, self.course.in_epoch(place.epoch)[0][0].start),))

    def spares(self, key: int, count: int) -> Indices:
        """In the present shares, so that a source that is switched off stays so."""
        generator, weights = np.random.default_rng(key), np.array(self.course.weights)
        sources = generator.choice(len(weights), count, p=weights / weights.sum())
        counts, starts = self.extents()
        return starts[sources] + generator.integers(counts[sources])

    def extents(self) -> tuple[Indices, Indices]:
        """Each source's records, and the index of its first."""
        counts = np.array([plan.count for plan in self.course.plans], np.int64)
        return counts, np.cumsum(counts) - counts

    def of_source(self, number: int) -> Plan:
        seed = as_seed(hash_of(self.seed, self.course.names[number]))
        return replace(self.course.plans[number], seed=seed, rank=self.rank % self.course.lanes)

    def _in_epoch(self, place: Place) -> Plan:
        ranks = self.rank, self.world_size, self.uneven
        return Plan(self.course.in_epoch(place.epoch)[1], 0, True, 0, *ranks, self.window, None)
