"""Starts the sides of a race. A peer that fails is left out, and the report says so."""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.harness import Bench, Unavailable
from benchmarks.peers.environments import python_for
from benchmarks.peers.roster import Side
from benchmarks.peers.server import Server, TrialFailed


@contextmanager
def serving(bench: Bench, sides: Iterable[Side], trials: str) -> Iterator[dict[Side, Server]]:
    """`trials` is the module of what a server can be asked to run."""
    with ExitStack() as stack:
        # It is short, because sockets are made in it.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = {}
        for side in sides:
            try:
                python, module = python_for(bench, side), f"{side.package}.{side.module}"
                server = Server(python, module, scratch, trials)
                servers[side] = stack.enter_context(closing(server))
            except (Unavailable, TrialFailed) as reason:
                if side.is_ours:
                    raise
                bench.notes.append(f"{side.name} is left out: {reason}")
        yield servers


@contextmanager
def noting_failure(bench: Bench, side: Side, what: str) -> Iterator[None]:
    try:
        yield
    except (TrialFailed, AssertionError) as error:
        if side.is_ours:
            raise
        print(error, file=sys.stderr)
        reason = str(error).strip().splitlines()[-1]
        bench.notes.append(f"{side.name} failed at {what}: {reason}")
