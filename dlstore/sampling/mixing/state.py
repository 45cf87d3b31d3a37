"""A mixture's saved state. It holds each source's place by name, so it fits a changed mixture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from dlstore.sampling import state
from dlstore.sampling.mixing.course import ENDLESS, WHOLE_WEIGHT, Course, Phase, new_phase
from dlstore.sampling.mixing.plan import MixItems, MixPlan
from dlstore.sampling.plan import Place, Plan
from dlstore.support.arguments import whole_number

Weights = tuple[int, ...]


class Loaded(NamedTuple):
    plan: MixPlan
    place: Place
    finished: bool
    #: The saved entries of sources that this mixture lacks, in case they come back.
    absent: dict[str, Any]


def encode(now: Loaded, items: MixItems, given: Weights) -> dict[str, Any]:
    """`given` has the weights that the mixture was made with."""
    plan, place, finished, absent = now
    where = (place.epoch + 1, 0) if finished else (place.epoch, plan.position(place))
    course = plan.course.covering(*where)
    # There are several if a DataLoader had drawn ahead of the place when the weights changed.
    phases = course.planned(*where)
    sources = {name: entry | {"weight": None} for name, entry in absent.items()}
    for n, (name, own) in enumerate(zip(course.names, phases[0].places, strict=True)):
        sources[name] = {
            "dataset": items.sources[n].digest.hex(),
            "records": items.sources[n].count,
            "epoch": own.epoch,
            "consumed": own.consumed,
            "earlier": [list(job) for job in own.earlier],
            "lanes": course.lanes,
            "window": course.plans[n].window,
            "weight": course.weights[n],
            "given": given[n],
        }
    return state.encode(plan, items.digest, place, finished) | {
        "sources": sources,
        "exhausted": course.exhausted,
        "infinite": course.infinite,
        "phases": [
            [p.start, p.key, p.offset, dict(zip(course.names, p.weights, strict=True))]
            for p in phases
        ],
    }


def decode(saved: Any, plan: MixPlan, items: MixItems, given: Weights | None) -> Loaded:
    """`given` is None where the plan's present weights are to hold, whatever was saved."""
    if not isinstance(saved, Mapping):
        raise TypeError(f"the state must be a dict from state_dict(), not {type(saved).__name__}")
    try:
        return _decode(saved, plan, items, given)
    except KeyError as missing:
        raise ValueError(f"this is not the state of a Mix: it has no {missing}") from None


def _decode(
    saved: Mapping[str, Any], plan: MixPlan, items: MixItems, given: Weights | None
) -> Loaded:
    entries, course = saved["sources"], plan.course
    # Sources are compared one by one, and each keeps its own window.
    alike = {**saved, "dataset": items.digest.hex(), "window": plan.window}
    old, place, finished = state.decode(alike, plan, items.digest)
    _check_form(entries, saved["phases"])
    if not entries.keys() & set(course.names):
        raise ValueError("the state was saved for a mixture that has none of these sources")
    plans, places = zip(
        *(_source(entries, course, items, n) for n in range(len(course.names))), strict=True
    )

    is_same = {name for name in entries if entries[name]["weight"] is not None} == set(course.names)
    weights = given or course.weights
    if is_same:
        last = tuple(entries[name]["weight"] for name in course.names)
        # The same script, run again, goes on as set_weights had left it.
        if given == tuple(entries[name]["given"] for name in course.names):
            weights = last
        is_same = weights == last
    is_same &= (saved["exhausted"], saved["infinite"]) == (course.exhausted, course.infinite)

    epoch, start = place.epoch + finished, saved["phases"][0][0]
    is_resized = old.world_size != plan.world_size
    if course.infinite != saved["infinite"]:
        epoch, start, finished = 0 if course.infinite else epoch, 0, False
        place = Place(epoch)
    elif is_resized and not finished:
        place = Place(epoch, 0, ((1, start),) if start else ())
    base = 0 if finished else plan.position(place._replace(consumed=0))
    first = new_phase(epoch, start, places, weights)
    course = replace(course, plans=plans, weights=weights, epoch=epoch, base=base, phases=(first,))
    if is_same and not (is_resized and len(saved["phases"]) > 1):
        course = _with_phases(course, saved["phases"])
    absent = {name: entry for name, entry in entries.items() if name not in course.names}
    return Loaded(replace(plan, seed=old.seed, course=course), place, finished, absent)


def _check_form(entries: Any, phases: Any) -> None:
    if not isinstance(entries, Mapping) or not all(
        isinstance(e, Mapping) for e in entries.values()
    ):
        raise ValueError("the state's sources must be a dict of dicts")
    if not state.rows("phases", phases, 4):
        raise ValueError("the state has no phases")
    last = {name: entry["weight"] for name, entry in entries.items() if entry["weight"] is not None}
    for weights in last, *(phase[3] for phase in phases):
        if not isinstance(weights, Mapping) or not sum(
            state.number("weight", weight, 0, WHOLE_WEIGHT) for weight in weights.values()
        ):
            raise ValueError(f"the state's weights must give a source a share, not {weights!r:.80}")
    position = 0
    for start, key, offset, _ in phases:
        position = state.number("position", start, position, ENDLESS)
        state.number("key", key)
        state.number("offset", offset, 0, ENDLESS)


def _source(
    entries: Mapping[str, Any], course: Course, items: MixItems, number: int
) -> tuple[Plan, Place]:
    name, plan, source = course.names[number], course.plans[number], items.sources[number]
    if not (entry := entries.get(name)):
        return plan, Place(0)
    if entry["dataset"] != source.digest.hex():
        records = state.number("records", entry["records"])
        raise ValueError(
            f"the state's source {name!r} is another dataset, of {records:,} records "
            f"where this has {source.count:,}; under a new name it would start afresh"
        )
    plan = replace(plan, window=whole_number("a source's window", entry["window"], 1))
    saved = replace(plan, world_size=state.rank_count("lanes", entry["lanes"]))
    return plan, state.hand_over(state.place_in(entry), saved, plan)


def _with_phases(course: Course, saved: list[Any]) -> Course:
    """The very sequence that would have gone on."""
    phases: list[Phase] = []
    for start, key, offset, weights in saved:
        before = course.in_epoch(course.epoch)[0] if phases else []
        phases = [phase for phase in before if phase.start < start]
        places = course.at(course.epoch, start)[0].places
        phases.append(Phase(start, places, tuple(weights[n] for n in course.names), key, offset))
        course = replace(course, phases=tuple(phases))
    return course
