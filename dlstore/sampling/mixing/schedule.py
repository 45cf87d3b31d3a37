"""The schedule of a `Mix`, and the choice between it and that of one dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, cast

from dlstore.mixture import Mix, checked_weights
from dlstore.sampling import labels
from dlstore.sampling.looks import MOST_LOOKS
from dlstore.sampling.mixing import state
from dlstore.sampling.mixing.chunks import mixed_chunks
from dlstore.sampling.mixing.course import Course, whole_weights
from dlstore.sampling.mixing.plan import MixItems, MixPlan
from dlstore.sampling.passes import Pass
from dlstore.sampling.plan import Place, Plan
from dlstore.sampling.read_ahead import ReadAhead
from dlstore.sampling.schedule import Schedule
from dlstore.support.arguments import whole_number


def schedule_for(dataset: Any, *arguments: Any, **keywords: Any) -> Schedule:
    if not isinstance(dataset, Mix):
        return Schedule(dataset, *arguments, **keywords)
    if keywords.get("weights") is not None:
        raise ValueError("a Mix has weights of its own, for its sources; see set_weights")
    return MixSchedule(MixItems(dataset), *arguments, **keywords)


def of_a_mix(schedule: object) -> MixSchedule:
    if not isinstance(schedule, MixSchedule):
        raise TypeError("this needs a dlstore.Mix as the dataset")
    return schedule


class MixSchedule(Schedule):
    items: MixItems
    _plan: MixPlan
    #: The samples that a loader takes from it for each of its batches.
    step = 1
    _is_untouched, _trainers_epoch = True, cast(int | None, None)

    def _first_plan(self, plan: Plan) -> MixPlan:
        mix, shuffle = self.items.mix, plan.shuffle
        if self.infinite and mix.exhausted != "repeat":
            raise ValueError(f"a Mix with exhausted={mix.exhausted!r} ends; it cannot be infinite")
        self._given = whole_weights(list(mix.weights.values()))
        self._is_as_given = True
        self._absent: dict[str, Any] = {}
        lanes, window = plan.world_size if shuffle == "block" else 1, plan.window // len(mix.names)
        plans = tuple(
            Plan(source.count, source.size, shuffle, 0, 0, lanes, "pad", max(window, 1), None)
            for source in self.items.sources
        )
        course = Course(
            mix.names, plans, mix.exhausted, self.infinite, plan.world_size, self._given
        )
        return MixPlan(
            **{f.name: getattr(plan, f.name) for f in fields(plan)}, course=course.afresh()
        )

    def _warn_if_sorted(self) -> None:
        for source, plan in zip(self.items.sources, self._plan.course.plans, strict=True):
            if source.count * source.size > plan.window:
                labels.warn_if_sorted(source)

    def __len__(self) -> int:
        """An endless one gives the length of all its sources together."""
        plan = self.plan
        if self.infinite:
            return -(-plan.count // plan.world_size)
        return plan.length(Place(self.epoch))

    def read_ahead(self, plan: Plan, start: Place, prefetch: bool) -> ReadAhead:
        return ReadAhead(plan, self.items, start, prefetch, mixed_chunks)

    def upcoming(self) -> Place:
        """An endless mixture has one epoch, and each pass goes on from the last."""
        start, latest = super().upcoming(), self._passes.latest
        if latest is None or (latest.is_look and start == latest.start):
            return start
        if self.infinite:
            return latest.place
        # The next epoch would begin in the middle of each source.
        is_first_peek = latest.was_a_peek and latest.start == Place(0)
        return latest.start if is_first_peek and self._restarts < MOST_LOOKS else start

    def set_epoch(self, epoch: int) -> None:
        """For an endless mixture, the epoch is a trainer's. One that resumes without a state names
        it, and then skips the batches of that epoch alone."""
        if not self.infinite:
            return super().set_epoch(epoch)
        epoch, latest = whole_number("epoch", epoch), self._passes.latest
        if self._is_untouched:
            size = -(-len(self) // self.step) * self.step
            self._move_to(Place(0, epoch * size))
        elif latest and not latest.was_a_peek and epoch != self._trainers_epoch is not None:
            self._move_to(latest.place)  # however short it was
        self._named, self._trainers_epoch = self.upcoming(), epoch

    def begin(self, look: int = 0) -> Pass:
        start, plan = self.upcoming(), self._plan
        course = plan.course.covering(start.epoch, plan.position(start))
        if course is not plan.course and start.consumed < plan.steps(start):
            self._plan, self._spare = replace(plan, course=course), None
        self._is_untouched = False
        return super().begin(look)

    def reseed(self, entropy: int) -> None:
        """Sources that are resumed part of the way must keep their orders."""
        has_begun = any(place != Place(0) for place in self._plan.course.phases[0].places)
        if not has_begun or self.upcoming() != self._named:
            super().reseed(entropy)

    def set_weights(self, weights: Mapping[str, float]) -> None:
        found = whole_weights(checked_weights(self.items.mix, weights))
        self._follow_job()
        # Before any pass, it also says which weights a state that is loaded next should get.
        self._is_as_given &= self._passes.newest is not None or self.is_named
        if found == (plan := self._plan).course.weights:
            return
        current, place = self._pass, self.upcoming()
        goes_on = current is not None and current.is_open and not current.exhausted
        if current is None:
            ended = self._start.epoch if self._start_finished else None
        elif current.exhausted:
            ended = current.start.epoch if place.epoch > current.start.epoch else None
        else:
            ended, was_cut_short = None, not (current.is_look or self.infinite or self._repeat_at)
            place = current.place if goes_on or was_cut_short else place
        if ended is None:
            where = place.epoch, plan.position(place)
            course = plan.course.covering(*where).reweighted(*where, found)
        else:
            course = plan.course.reweighted_after(ended, found)
        self._plan = replace(plan, course=course)
        if current and goes_on:
            current.rewind(self._plan, self.read_ahead(self._plan, place, self.reads_ahead))
        elif ended is None:
            self._move_to(place)
        self._keep_read_ahead()
        if self._spare:
            self._spare[1].cancel()
        self._spare = None

    def source_weights(self) -> dict[str, float]:
        course = self._plan.course
        total = sum(course.weights)
        # The course has them as whole numbers, which the last digits would show.
        shares = (round(weight / total, 10) or weight / total for weight in course.weights)
        return dict(zip(course.names, shares, strict=True))

    def source_epochs(self) -> dict[str, float]:
        self._follow_job()
        course, (place, finished), found = self._plan.course, self._saved_place(), {}
        is_past = finished and place.epoch < course.epoch
        where = (place.epoch + 1, 0) if is_past else (place.epoch, self._plan.position(place))
        places = course.at(*where)[0].places
        for name, plan, own in zip(course.names, course.plans, places, strict=True):
            left = (plan.steps(own) - own.consumed) / max(plan.steps(Place(0)), 1)
            found[name] = own.epoch + 1 - left if plan.count else 0.0
        return found

    def state_at(self, place: Place, finished: bool = False) -> dict[str, Any]:
        self._follow_job()
        finished = not self.infinite and (finished or 0 < place.consumed >= self._plan.steps(place))
        now = state.Loaded(self._plan, place, finished, self._absent)
        return state.encode(now, self.items, self._given)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._follow_job()
        self._follow_dataset(thoroughly=True)
        given = self._given if self._is_as_given else None
        self._plan, place, finished, self._absent = state.decode(
            saved, self._plan, self.items, given
        )
        self._seed, self._is_untouched = self._plan.seed, False
        self._move_to(place, finished)
        self._spare, self._named, self._restarts = None, self.upcoming(), 0

    def _follow_job(self) -> None:
        super()._follow_job()
        plan, start = self._plan, self._start
        if plan.course.world_size != plan.world_size:
            where = (
                (start.epoch + 1, 0)
                if self._start_finished
                else (start.epoch, plan.position(start))
            )
            self._plan = replace(plan, course=plan.course.resized(*where, plan.world_size))
