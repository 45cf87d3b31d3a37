"""Where a loader's time goes."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

from dlstore.remote.session import RemoteStats, stats_of
from dlstore.wrappers import remote_views

# Below this share of the time, waiting for batches is not worth acting on.
_NEGLIGIBLE_WAIT = 0.05

#: Begins the name under which the time of a callable among the ops is added.
CALLABLE = "callable "

_ADVICE = {
    "io": "reading from disk is the bottleneck: try shuffle='block' on a disk that seeks",
    "decode": "decoding is the bottleneck: give it more cores, or store smaller images",
    "ops": "gathering and ops are the bottleneck: give them more cores, or keep batches uint8",
    "python": "Python code is the bottleneck: replace it with ops, or raise num_workers",
}
_REMOTE_ADVICE = "fetching is the bottleneck: try shuffle='block', or a cache that holds all"


class Stats(RemoteStats):
    batches: int
    samples: int
    bytes_read: int
    elapsed_seconds: float
    wait_seconds: float
    io_seconds: float
    decode_seconds: float
    ops_seconds: float
    python_seconds: float
    callable_seconds: dict[str, float]
    bottleneck: str


class Meter:
    """Totals since the loader was made. The times of stages are summed over their threads."""

    def __init__(self, dataset: Any = None) -> None:
        sessions = {session for view in remote_views(dataset) for session in view.sessions}
        self._sessions, self._fetched_before = sessions, stats_of(sessions)
        self.batches = self.samples = 0
        self._totals: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._passes, self._since = 0, 0

    def add(self, **amounts: int) -> None:
        """Takes nanoseconds, and `bytes_read`."""
        with self._lock:
            for name, amount in amounts.items():
                self._totals[name] += amount

    def renew_lock(self) -> None:
        """For a forked child, in which a thread that is gone may seem to hold it."""
        self._lock = threading.Lock()

    def take(self) -> dict[str, int]:
        """What has been added since the last call, for a worker to send."""
        totals, self._totals = self._totals, Counter()
        return dict(totals)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """For as long as a pass is open."""
        self._count_pass(+1)
        try:
            yield
        finally:
            self._count_pass(-1)

    def _count_pass(self, change: int) -> None:
        now = time.perf_counter_ns()
        self._totals["elapsed"] += now - self._since if self._passes else 0
        self._passes, self._since = self._passes + change, now

    def report(self) -> Stats:
        self._count_pass(0)
        totals = self._totals
        now, before = cast(Any, stats_of(self._sessions)), cast(Any, self._fetched_before)
        return Stats(
            **cast(RemoteStats, {name: now[name] - before[name] for name in now}),
            batches=self.batches,
            samples=self.samples,
            bytes_read=totals["bytes_read"],
            elapsed_seconds=totals["elapsed"] / 1e9,
            wait_seconds=totals["wait"] / 1e9,
            io_seconds=totals["io"] / 1e9,
            decode_seconds=totals["decode"] / 1e9,
            ops_seconds=totals["ops"] / 1e9,
            python_seconds=totals["python"] / 1e9,
            callable_seconds=self._callables(),
            bottleneck=self._verdict(),
        )

    def _callables(self) -> dict[str, float]:
        """The costliest first."""
        with self._lock:
            totals = self._totals.most_common()
        return {k.removeprefix(CALLABLE): ns / 1e9 for k, ns in totals if k.startswith(CALLABLE)}

    def _verdict(self) -> str:
        if not self.batches:
            return "No batch has been loaded yet."
        totals = self._totals
        share = totals["wait"] / max(totals["elapsed"], 1)
        waited = f"The caller waited for batches {share:.0%} of the time"
        name = next(iter(self._callables()), None)
        costliest = f" The callable that costs most is {name}." if name else ""
        if share < _NEGLIGIBLE_WAIT:
            return f"{waited}, so the bottleneck is the code that uses them.{costliest}"
        # A wait for the disk holds up all threads at once, so it outweighs their summed times.
        is_starved = totals["starved"] > totals["wait"] / 2
        stage = "io" if is_starved else max(_ADVICE, key=totals.__getitem__)
        advice = _REMOTE_ADVICE if stage == "io" and self._sessions else _ADVICE[stage]
        return f"{waited}, and {advice}.{costliest}"
