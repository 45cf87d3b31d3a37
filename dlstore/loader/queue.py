"""One pass of a loader: keeping work under way, and handing its batches over in order."""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from dlstore.loader.dealing import DealtPass
from dlstore.loader.indices import Group, IndexPass
from dlstore.loader.iterator import Failure
from dlstore.loader.making import Made, Pending
from dlstore.loader.options import Options
from dlstore.loader.runner import Runner
from dlstore.loader.skipping import Skipped
from dlstore.sampling.read_ahead import NOTHING
from dlstore.values.tensors import to_tensor


@dataclass(slots=True)
class _Entry:
    group: Group
    pending: Pending | None = None


class BatchQueue:
    """The groups that are under way, oldest first."""

    def __init__(
        self, indices: IndexPass, runner: Runner, options: Options, skipped: Skipped
    ) -> None:
        self._indices, self._runner = indices, runner
        self._options, self._skipped = options, skipped
        self._entries: deque[_Entry] = deque()
        self._queued = 0  # batches
        self._started = self._starved = 0
        self._replayed: int = getattr(indices, "replayed", 0)
        self._is_stream = options.is_stream
        #: Whether the batch that was last handed over ended the pass.
        self.is_at_end = False

    def __iter__(self) -> Iterator[Any]:
        """The batches, with a `Failure` in the place of each that cannot be had."""
        indices, entries, meter = self._indices, self._entries, self._runner.meter
        hand_over, rewinds = indices.hand_over, getattr(indices, "rewinds", [])
        while (rewinds and self._drop_all(rewinds)) or entries or indices.has_more:
            group, done = None, 0
            try:
                pending = self._wait()
                group = self._pop()
                batches, samples = self._open(group, pending.result())
                del pending
                is_last = not (entries or self._is_stream or indices.has_more)
                for batch in batches:
                    hand_over(size := group.sizes[done])
                    done += 1
                    meter.batches += 1
                    meter.samples += samples or size
                    if is_last and done == len(group.sizes):
                        self._finish()
                    yield batch
                    if rewinds:
                        break
                batches = batch = None  # their memory can serve again
                continue
            except GeneratorExit:
                raise
            except BaseException as error:
                failure = Failure(error) if self._fail(group, done, error) else None
            if failure:
                yield failure
        indices.finish()

    def _drop_all(self, rewinds: list[None]) -> bool:
        """The order has changed, so what was made ahead is not what comes next. Returns False."""
        rewinds.clear()
        self._stop_all()
        self._runner.cancel()
        if isinstance(self._indices, DealtPass):
            self._indices.forget()
        return False

    def _wait(self) -> Pending:
        """For the oldest group. If it raises, the next call waits for the same one."""
        self._started, self._starved = time.perf_counter_ns(), 0
        if self._runner.has_forked():
            if self._is_stream and self._options.num_workers:
                raise RuntimeError("this pass reads an IterableDataset in the parent's workers")
            for entry in self._entries:
                entry.pending = None
        if not self._entries:
            is_ready = self._indices.ready(size := self._group_size())
            # The first batch should not wait for the disk to deliver a whole group.
            self._take(size if is_ready else 1)
            self._starved = 0 if is_ready else time.perf_counter_ns() - self._started
        self._top_up()
        pending, timeout = self._entries[0].pending, self._options.timeout
        assert pending
        if pending.wait and not pending.wait(timeout or None):
            raise RuntimeError(f"the Loader timed out after {timeout} seconds without a batch")
        return pending

    def _group_size(self) -> int:
        # Pinned memory belongs to one batch, and a copy to the device should start early.
        most = 1 if self._runner.delivery else self._runner.maker.group_size
        return 1 if most == 1 else max(min(most, self._runner.look_ahead.batches // 3), 1)

    def _top_up(self, due: int = 1) -> None:
        """`due` is 1 while the batch that the caller waits for is among the entries."""
        entries, indices, look_ahead = self._entries, self._indices, self._runner.look_ahead
        for entry in entries:
            if entry.pending is None:
                self._start(entry)
        size = self._group_size()
        groups = min(look_ahead.groups, 2) if size > 1 else look_ahead.groups
        while len(entries) < groups + due and self._queued + size <= look_ahead.batches + due:
            # Waiting for the disk here would hold back a batch that is ready.
            if not indices.has_more or not indices.ready(size):
                break
            self._start(self._take(size))

    def _take(self, batches: int) -> _Entry:
        try:
            entry = _Entry(self._indices.take(batches))
        except Exception as error:  # a sampler's, which is raised in its turn
            entry = _Entry(Group(*NOTHING, []), _failing(error))
        self._entries.append(entry)
        self._queued += len(sizes := entry.group.sizes)
        if sizes and (sample_size := self._runner.maker.sample_size):
            self._runner.look_ahead.note(sample_size * max(sizes))
        return entry

    def _start(self, entry: _Entry) -> None:
        group = entry.group
        try:
            if self._options.on_error == "skip" and len(group.sizes) == 1 and len(group.indices):
                group = group._replace(spares=self._indices.spares(group))
            entry.pending = entry.pending or self._runner.start(group)
        except Exception as error:
            entry.pending = _failing(error)

    def _pop(self) -> Group:
        group = self._entries.popleft().group
        self._queued -= len(group.sizes)
        return group

    def _open(self, group: Group, made: Made) -> tuple[Any, int]:
        """The batches as the caller gets them, and for a stream its count of samples."""
        runner, look_ahead = self._runner, self._runner.look_ahead
        waited = time.perf_counter_ns() - self._started
        runner.meter.add(wait=waited, io=self._starved, starved=self._starved)
        if made.is_end:
            if not runner.has_streams:
                self._indices.finish()
            return (), 0
        was_known = look_ahead.size
        look_ahead.note(made.size)
        if not was_known:
            self._top_up(due=0)
        for index, cause in made.skipped:
            self._skipped.add(index, cause)
        if self._replays():
            return (), 0
        batches = map(runner.delivery.receive, made.batches) if runner.delivery else made.batches
        if self._options.with_index:
            chosen = group.indices if made.indices is None else made.indices
            batches = zip(batches, (self._shown(chosen[at]) for at in group.slices()), strict=True)
        return batches, made.samples

    def _replays(self) -> bool:
        """Whether a stream gave this batch before it was resumed."""
        self._replayed -= 1
        if self._replayed == 0:
            self._runner.warn_unless_it_repeats()
        return self._replayed >= 0

    def _shown(self, indices: Any) -> Any:
        if not self._options.is_batched:
            return indices[0] if isinstance(indices, list) else int(indices[0])
        if isinstance(indices, list) and not all(hasattr(i, "__index__") for i in indices):
            return indices
        array = np.array(
            [int(i) for i in indices] if isinstance(indices, list) else indices, np.int64
        )
        return to_tensor(array) if self._options.as_tensors else array

    def _fail(self, group: Group | None, done: int, error: BaseException) -> bool:
        """Returns whether the caller is to see the error."""
        if group is None:
            return True
        is_interrupt = not isinstance(error, Exception)
        # Only the batch with the bad record may fail, and only when it is due.
        if len(group.sizes) > 1 or (is_interrupt and not self._is_stream):
            rest = [_Entry(group.part(at)) for at in group.slices()[done:]]
            self._entries.extendleft(reversed(rest))
            self._queued += len(rest)
            return is_interrupt
        if self._replays():
            return is_interrupt
        for size in group.sizes[done:]:  # so that a resume does not meet it again
            self._indices.hand_over(size)
        if not self._entries and not self._indices.has_more:
            self._finish()
        return True

    def _finish(self) -> None:
        self.is_at_end = True
        self._indices.finish()

    def close(self, is_complete: bool) -> None:
        self._stop_all()
        self._runner.close(is_complete)

    def _stop_all(self) -> None:
        for entry in self._entries:
            if entry.pending and entry.pending.stop:
                entry.pending.stop()
        self._entries.clear()
        self._queued = 0


def _failing(error: Exception) -> Pending:
    return Pending(functools.partial(_raise, Failure(error)))


def _raise(failure: Failure) -> NoReturn:
    raise failure.take()
