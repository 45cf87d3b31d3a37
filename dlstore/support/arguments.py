"""Checks for arguments that several classes take."""

import operator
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


def byte_size(name: str, size: int | str) -> int:
    if not isinstance(size, str):
        return whole_number(name, size, 1)
    if parsed := size_in_bytes(size):
        return parsed
    raise ValueError(f"{name} must be a positive size, such as '512MiB', not {size!r}")


def resolve_ranks(
    rank: int | None, world_size: int | None, job: tuple[int, ...] | None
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
