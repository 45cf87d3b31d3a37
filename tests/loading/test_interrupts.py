"""A Ctrl-C reaches the loop, wherever it lands."""

import gc
import itertools
import signal
import sys
import time

import numpy as np
import pytest

from dlstore import ArenaDataset, Loader
from dlstore.loader.runner import Runner
from dlstore.loader.workers.slots import LoaderSlots


@pytest.fixture
def ds():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield ArenaDataset.from_records(np.zeros(1 << 16, np.uint8) for _ in range(8))
    signal.signal(signal.SIGINT, before)


class Finalized:
    def __init__(self, act=lambda: signal.raise_signal(signal.SIGINT)):
        self.act = act

    def __del__(self):
        self.act()


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "collate_fn": np.stack}])
def test_no_python_code_runs_when_a_batch_is_dropped(ds, options):
    batches, calls = iter(Loader(ds, 2, output="numpy", **options)), []
    kept = [next(batches) for _ in range(3)]
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    kept.clear()
    sys.setprofile(None)
    assert calls == []


@pytest.mark.parametrize("at", [0, 3])
def test_one_in_a_finalizer_comes_before_the_next_batch_or_the_end(ds, at):
    steps = 0
    with pytest.raises(KeyboardInterrupt):
        for _ in Loader(ds, 2):
            if (steps := steps + 1) > at:
                Finalized()
    assert steps == at + 1


def test_one_that_lands_while_a_dropped_pass_ends_is_raised(ds, monkeypatch):
    def interrupted(*given):
        monkeypatch.undo()  # the collector may yet end other tests' passes
        Runner.close(*given)
        signal.raise_signal(signal.SIGINT)

    gc.collect()
    monkeypatch.setattr(Runner, "close", interrupted)
    with pytest.raises(KeyboardInterrupt):
        for _ in Loader(ds, 2):
            break
        time.sleep(60)


def test_other_errors_in_finalizers_reach_the_hook_that_was_there(ds, monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: seen.append(unraisable.exc_type))
    for _ in range(2):
        for _ in Loader(ds, 8):
            Finalized(lambda: 1 / 0)
    assert seen == [ZeroDivisionError] * 2


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("step", ["receive", "returned"])
def test_one_in_the_middle_of_a_workers_message_mixes_up_no_batches(monkeypatch, step, goes_on):
    real, calls = getattr(LoaderSlots, step), itertools.count()

    def interrupted(*arguments):
        result = real(*arguments)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(LoaderSlots, step, interrupted)
    loader = Loader(
        range(40), 2, num_workers=1, persistent_workers=True, collate_fn=list, timeout=60
    )
    batches, seen = iter(loader), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(batches)
    if not goes_on:
        batches.close()
        batches, seen = loader, []
    assert [*seen, *batches] == [[n, n + 1] for n in range(0, 40, 2)]


def test_one_as_a_worker_starts_does_not_block_the_next(monkeypatch):
    real = signal.pthread_sigmask

    def interrupted(how, signals):
        before = real(how, signals)
        if how == signal.SIG_BLOCK and signals:
            raise KeyboardInterrupt
        return before

    monkeypatch.setattr(signal, "pthread_sigmask", interrupted)
    with pytest.raises(KeyboardInterrupt):
        list(Loader(range(4), num_workers=1))
    assert signal.SIGINT not in real(signal.SIG_UNBLOCK, [signal.SIGINT])
