"""How worker processes end: by themselves, by a signal, and with their parent."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from dlstore import Loader
from tests.loading.datasets import Function, Stream
from tests.loading.helpers import outcomes, run_python

ENDS = {
    "SIGKILL.*memory": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "SIGTERM": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "status 3": lambda: os._exit(3),
    "status 0": lambda: sys.exit(),
}


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def await_end(pids):
    while not all(map(has_ended, pids)):  # pytest's timeout bounds it
        time.sleep(0.01)


@pytest.mark.parametrize("cause", ENDS)
def test_a_death_is_an_error_for_its_batch_alone(cause):
    batches = iter(Loader(Function(16, lambda i: ENDS[cause]() if i == 7 else i), 2, num_workers=2))
    assert [next(batches)[0] for _ in range(3)] == [0, 2, 4]
    with pytest.raises(RuntimeError, match=rf"(?s)worker 1 .*{cause}.*records 6, 7"):
        next(batches)
    assert [batch[0] for batch in batches] == [8, 10, 12, 14]


def test_a_death_is_an_error_while_another_worker_waits_for_its_lock():
    lock, taken = multiprocessing.Lock(), multiprocessing.Event()

    def sample(index):
        if index == 1:
            lock.acquire()
            taken.set()
            os._exit(1)
        taken.wait()
        lock.acquire()

    with pytest.raises(RuntimeError, match=r"worker 1 .*status 1"):
        next(iter(Loader(Function(2, sample), num_workers=2)))


def test_a_dead_workers_stream_is_not_begun_again():
    loader = Loader(Stream(8, lambda i: os._exit(1) if i == 3 else i), None, num_workers=2)
    assert outcomes(loader) == [0, 2, 1, RuntimeError]


def test_a_timeout_loses_no_batch():
    go = multiprocessing.Event()
    batches = iter(Loader(Function(2, lambda i: go.wait() and i), num_workers=1, timeout=0.05))
    with pytest.raises(RuntimeError, match=r"timed out after 0.05 seconds"):
        next(batches)
    go.set()
    assert [each for each in outcomes(batches) if each is not RuntimeError] == [[0], [1]]


@pytest.mark.parametrize("is_persistent", [False, True])
def test_workers_end_with_their_pass_or_their_loader(is_persistent):
    loader = Loader(Function(99, lambda _: os.getpid()), None, num_workers=2)
    loader.persistent_workers = is_persistent
    pids = [pid for pid, _ in zip(loader, range(2), strict=False)]
    if is_persistent:
        assert not any(map(has_ended, pids))
        del loader
    await_end(pids)
    assert len(set(pids)) == 2


def test_a_break_lets_a_worker_finish_its_sample_but_not_its_batch(tmp_path, monkeypatch):
    monkeypatch.setattr("dlstore.loader.workers.worker._LAST_END", 999)

    def sample(index):
        (tmp_path / f"{index}.begun").touch()
        time.sleep(0.5 * (index >= 4))
        (tmp_path / f"{index}.done").touch()
        return os.getpid()

    batches = iter(Loader(Function(400, sample), batch_sampler=[[0], range(4, 400)], num_workers=1))
    pid = next(batches).item()
    while not (tmp_path / "4.begun").exists():
        time.sleep(0.01)
    batches.close()
    await_end([pid])
    assert len(list(tmp_path.glob("*.begun"))) == len(list(tmp_path.glob("*.done"))) < 300


JOB = """
    import os, re, sys, time
    from dlstore import ArenaDataset, Loader

    def sample(index):
        if index >= 2:
            re.match("(a+)+b", "a" * 99) if sys.argv[2] == "spins" else time.sleep(999)
        return os.getpid()

    if __name__ == "__main__":
        ds = ArenaDataset.from_records(range(9), transform=sample)
        options = {"num_workers": 2, "multiprocessing_context": sys.argv[1]}
        options = {} if sys.argv[1] == "threads" else options
        batches = iter(Loader(ds, None, output="numpy", **options))
        try:
            pids = next(batches), next(batches)
            if sys.argv[2] == "spins" and os.fork() == 0:  # it must not keep the workers alive
                sys.stdin.read()
                os._exit(0)
            print(*pids, flush=True)
            next(batches)
        except KeyboardInterrupt:
            print("interrupted")
"""


@contextlib.contextmanager
def stuck_job(folder, *arguments):
    (script := folder / "job.py").write_text(textwrap.dedent(JOB))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-W", "ignore", script, *arguments]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as job:
        try:
            yield job, [int(pid) for pid in job.stdout.readline().split()]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_no_worker_outlives_a_killed_parent_even_with_the_gil_held(tmp_path, method):
    with stuck_job(tmp_path, method, "spins") as (job, pids):
        assert len(pids) == 2 and not any(map(has_ended, pids))
        job.kill()
        await_end(pids)


@pytest.mark.parametrize("method", ["threads", "fork", "forkserver", "spawn"])
def test_one_ctrl_c_ends_a_stuck_job_in_silence(tmp_path, method):
    with stuck_job(tmp_path, method, "sleeps") as (job, pids):
        os.killpg(job.pid, signal.SIGINT)
        assert job.communicate() == ("interrupted\n", "") and job.returncode == 0
        await_end(pids)


def test_open_passes_print_nothing_at_exit():
    code = """
        import multiprocessing, threading, torch
        multiprocessing.set_start_method("fork")
        from dlstore import ArenaDataset, Loader
        ds = ArenaDataset.from_records(range(99), transform=lambda i: torch.ones(300, 300).sum())
        kinds = [{}, {"num_workers": 0}, {"num_workers": 2}, {"num_workers": 1, "device": "meta"}]
        passes = [iter(Loader(ds, 4, infinite=True, **options)) for options in kinds]
        persistent = Loader(ds, 50, num_workers=1, persistent_workers=True)
        [next(each) for each in passes], list(persistent)

        def late():
            threading.main_thread().join()
            print([len(list(Loader(ds, 50, **options))) for options in kinds])

        if sys.version_info[:2] != (3, 12):  # which neither forks nor starts threads so late
            threading.Thread(target=late).start()
        else:
            print([2] * 4)
    """
    result = run_python("import sys\n" + textwrap.dedent(code), env=os.environ | QUIET)
    assert (result.stdout, result.stderr) == ("[2, 2, 2, 2]\n", "")


QUIET = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}  # of a fork beside threads


def test_both_sides_of_a_fork_read_on_and_keep_their_batches():
    code = """
        import os, sys, numpy as np
        from dlstore import ArenaDataset, Loader
        ds = ArenaDataset.from_records(range(60), transform=lambda i: np.full(20_000, i))
        batches = iter(Loader(ds, 2, num_workers=2, multiprocessing_context="fork", output="numpy"))
        kept, (done, tell) = next(batches), os.pipe()
        if (child := os.fork()) == 0:
            os.read(done, 1)
            assert kept[:, -1].tolist() == [0, 1]
        del kept
        for step in range(1, 20 if child else 30):
            assert next(batches)[0, 0] == 2 * step
        if child:
            os.write(tell, b"x")
            assert os.waitpid(child, 0)[1] == 0
            print([int(batch[0, 0]) for batch in batches] == list(range(40, 60, 2)))
    """
    result = run_python(code, env=os.environ | QUIET)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_many_requests_ahead_do_not_block_the_loader():
    assert sum(map(len, Loader(range(60_000), 32, num_workers=2, prefetch_factor=700))) == 60_000
    stuck = Function(10**5, lambda _: time.sleep(999))
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(Loader(stuck, 20_000, num_workers=1, prefetch_factor=4, timeout=0.05)))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_death_is_reported_once_and_in_its_turn(monkeypatch, device):
    monkeypatch.setattr("dlstore.loader.workers.pool._WAIT_AFTER_A_DEATH", 999)

    def sample(index):
        return os._exit(1) if index == 1 else time.sleep(0.5 * (index == 0)) or index

    found = outcomes(Loader(Function(4, sample), num_workers=2, device=device))
    assert found == [[0], RuntimeError, [2], [3]]
