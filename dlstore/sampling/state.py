"""A sampler's saved state: small, JSON-able, and the same on every rank."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlstore.sampling.plan import ORDER_VERSION, Place, Plan
from dlstore.support.arguments import one_of, whole_number

_MOST_RANKS = 1 << 20


def encode(plan: Plan, digest: bytes, place: Place, finished: bool) -> dict[str, Any]:
    return {
        "version": ORDER_VERSION,
        "dataset": digest.hex(),
        "records": plan.count,
        "shuffle": plan.shuffle,
        "window": plan.window,
        "uneven": plan.uneven,
        "seed": plan.seed,
        "world_size": plan.world_size,
        "epoch": place.epoch,
        "consumed": plan.steps(place) if finished else place.consumed,
        "earlier": [list(job) for job in place.earlier],
        "finished": finished,
    }


def decode(state: Mapping[str, Any], plan: Plan, digest: bytes) -> tuple[Plan, Place, bool]:
    """The plan under which `state` was saved, its place, and whether its epoch was finished."""
    if not isinstance(state, Mapping):
        raise TypeError(f"the state must be a dict from state_dict(), not {type(state).__name__}")
    try:
        _check_fits(state, plan, digest)
        saved = replace(
            plan,
            seed=whole_number("the state's seed", state["seed"], None),
            rank=0,
            world_size=rank_count("world_size", state["world_size"]),
            uneven=one_of("the state's uneven", state["uneven"], "pad", "drop", "keep"),
        )
        return saved, place_in(state), bool(state["finished"])
    except KeyError as missing:
        raise ValueError(f"this is not a dlstore sampler's state: it has no {missing}") from None


def number(name: str, value: Any, least: int = 0, most: int = (1 << 63) - 1) -> int:
    if (found := whole_number(f"the state's {name}", value, least)) > most:
        raise ValueError(f"the state's {name} must be at most {most}, not {found}")
    return found


def rank_count(name: str, value: Any) -> int:
    return number(name, value, 1, _MOST_RANKS)


def rows(name: str, value: Any, width: int) -> Sequence[Sequence[Any]]:
    if not isinstance(value, Sequence) or not all(
        isinstance(row, Sequence) and len(row) == width for row in value
    ):
        raise ValueError(f"the state's {name} must be lists of {width} values, not {value!r:.80}")
    return value


def place_in(state: Mapping[str, Any]) -> Place:
    earlier = tuple(
        (rank_count("earlier world size", ranks), number("earlier count", consumed))
        for ranks, consumed in rows("earlier", state["earlier"], 2)
    )
    return Place(number("epoch", state["epoch"]), number("consumed", state["consumed"]), earlier)


def _check_fits(state: Mapping[str, Any], plan: Plan, digest: bytes) -> None:
    if state["version"] != ORDER_VERSION:
        raise ValueError(
            f"the state is for version {state['version']!r} of the order, and this dlstore has "
            f"version {ORDER_VERSION}: use the release that saved it, or start an epoch afresh "
            "with set_epoch"
        )
    if state["dataset"] != digest.hex():
        difference = (
            "its records, weights or batching differ"
            if state["records"] == plan.count
            else f"its length was {state['records']!r}, and this one's is {plan.count}"
        )
        raise ValueError(f"the state was saved for another dataset: {difference}")
    for name in ("shuffle", "window") if plan.shuffle == "block" else ("shuffle",):
        if state[name] != getattr(plan, name):
            raise ValueError(
                f"the state was saved with {name}={state[name]!r}, and the order depends on it: "
                f"pass that instead of {getattr(plan, name)!r}"
            )


def hand_over(place: Place, old: Plan, new: Plan) -> Place:
    """The place from which the ranks of `new` go on with the work of those of `old`."""
    if old.world_size == new.world_size:
        return place
    if place.consumed > old.steps(place):
        place = old.carry(place)
    if not place.consumed:
        return place
    return Place(place.epoch, 0, (*place.earlier, (old.world_size, place.consumed)))
