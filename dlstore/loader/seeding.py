"""The global random generators of Python, NumPy and torch, which users' code draws from."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.random as _  # noqa: F401 (a fork during its import on a thread would hang the child)

from dlstore.support.modules import imported
from dlstore.views.base import hash_of


class Seeds(NamedTuple):
    """Of one pass."""

    ops: int
    #: For the global generators, in each batch.
    draws: int
    #: For `get_worker_info()`; None to derive it from `draws`.
    workers: int | None


def draw_seed(generator: Any) -> int:
    """As DataLoader does for each pass. None stands for torch's global generator."""
    import torch

    return int(torch.empty((), dtype=torch.int64).random_(generator=generator).item())


def is_just_seeded(generator: Any) -> bool:
    fresh = type(generator)().manual_seed(generator.initial_seed())
    return bool(fresh.get_state().equal(generator.get_state()))


def was_seeded() -> bool:
    """Whether `torch.manual_seed` seems to have been called: torch's own seeds have 64 bits."""
    torch = imported("torch")
    return torch is not None and torch.initial_seed() < 1 << 32


def seed_all(*key: object) -> None:
    # All three use one algorithm, so with one seed they could give the same numbers.
    digest = hash_of(*key)
    random.seed(int.from_bytes(digest, "little"))
    np.random.seed(int.from_bytes(digest[:4], "little"))
    if torch := imported("torch"):
        torch.default_generator.manual_seed(int.from_bytes(digest[8:], "little"))


def seed_worker(seed: int) -> None:
    """Python's and torch's get the seed itself, as in DataLoader's workers."""
    seed_all(seed)
    random.seed(seed)
    if torch := imported("torch"):
        torch.manual_seed(seed)


def states() -> tuple[Any, ...]:
    torch = imported("torch")
    return random.getstate(), np.random.get_state(legacy=False), torch and torch.get_rng_state()


def have_moved(before: tuple[Any, ...]) -> bool:
    (python, numpy, torch), now = before, states()
    with np.printoptions(threshold=8, edgeitems=4):  # a draw moves the position, or all the words
        has_numpy_moved = repr(numpy) != repr(now[1])
    return python != now[0] or has_numpy_moved or (torch is not None and not torch.equal(now[2]))


@contextlib.contextmanager
def seeded(*key: object, only_if: bool) -> Iterator[None]:
    """Puts the caller's own states back afterwards."""
    if not only_if:
        yield
        return
    python, numpy, torch = states()
    try:
        seed_all(*key)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch is not None:
            sys.modules["torch"].set_rng_state(torch)
