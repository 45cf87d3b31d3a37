"""A callable of pure Python on a Loader's threads. It needs a free-threaded Python."""

import itertools
from functools import partial

import numpy as np

from benchmarks.harness import Bench, Unavailable, check_same
from dlstore import ArenaDataset, Loader
from dlstore.support.resources import has_gil


def drop_repeats(tokens: np.ndarray) -> np.ndarray:
    """Leaves out the tokens that begin a pair which came before, and pads."""
    values, seen, kept = tokens.tolist(), set(), []
    for pair in itertools.pairwise(values):
        if pair not in seen:
            seen.add(pair)
            kept.append(pair[0])
    return np.array((kept + [0] * len(values))[: len(values)], tokens.dtype)


def epoch(loader: Loader) -> int:
    return sum(len(batch) for batch in loader)


def run(bench: Bench) -> None:
    if has_gil():
        raise Unavailable("it needs a free-threaded Python, such as the one of `make test-no-gil`")
    rows = np.random.default_rng(0).integers(0, 40, (bench.size(8192, quick=512), 2048), np.uint16)
    ds = ArenaDataset.from_records(rows)
    loaders = {
        f"threads={count}": Loader(ds, 32, ops=[drop_repeats], threads=count, output="numpy")
        for count in (1, 2)
    }
    check_same(
        [drop_repeats(row) for row in rows[:32]], *(list(next(iter(x))) for x in loaders.values())
    )
    sides = {name: partial(epoch, loader) for name, loader in loaders.items()}
    bench.rates("rows of 2,048 tokens", sides).ratio("threads=2", "threads=1", target=1.7)
