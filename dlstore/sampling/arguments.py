"""Checks for the arguments that all samplers share."""

import operator
import os
import sys
from typing import Any

from dlstore.support.text import size_in_bytes


def whole_number(name: str, value: Any, least: int | None = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def one_of(name: str, value: Any, *choices: Any) -> Any:
    for choice in choices:
        if value == choice:
            return choice
    raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def window_bytes(window: int | str) -> int:
    if not isinstance(window, str):
        return whole_number("window", window, 1)
    if size := size_in_bytes(window):
        return size
    raise ValueError(f"window must be a positive size, such as '512MiB', not {window!r}")


def job_ranks() -> tuple[int, int] | None:
    """This process's rank and the job's size, if it is part of a distributed job."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not world_size:
        return None
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ValueError(
            f"the environment has RANK={rank!r} and WORLD_SIZE={world_size!r}, which name no "
            "rank: correct them, or pass rank and world_size"
        )
    return int(rank), int(world_size)


def resolve_ranks(
    rank: int | None, world_size: int | None, job: tuple[int, int] | None
) -> tuple[int, int]:
    """Completes the caller's `rank` and `world_size` from the job's."""
    if world_size is None:
        world_size = job[1] if job else 1
    world_size = whole_number("world_size", world_size, 1)
    if rank is None:
        if world_size > 1 and not job:
            raise ValueError(
                f"world_size is {world_size}, but this process has no rank: pass rank too, or "
                "start it with torchrun"
            )
        rank = job[0] if job and world_size > 1 else 0
    rank = whole_number("rank", rank)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size, which is {world_size}, not {rank}")
    return rank, world_size
