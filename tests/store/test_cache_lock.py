"""`cached` inside `cached`, and from several threads."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dlstore import ArenaDataset


def cached(path, make_records):
    return ArenaDataset.cached(path, make_records, depends_on=None)


def directly(function):
    return function()


def on_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def on_a_joined_thread(function):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function)
    return future.result()


def in_a_fork(function):
    global _task
    _task = function
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(_run_task)


def _run_task():
    return _task()


WAYS = pytest.mark.parametrize("call", [directly, on_a_thread, on_a_joined_thread, in_a_fork])


@WAYS
def test_a_cache_that_needs_itself_is_an_error(tmp_path, call):
    path = tmp_path / "a.dls"
    (tmp_path / "alias").symlink_to(tmp_path)
    with pytest.raises(RuntimeError, match=r"a\.dls.*another path"):
        cached(path, lambda: call(lambda: list(cached(tmp_path / "alias/a.dls", lambda: [1]))))
    assert list(cached(path, lambda: [2])) == [2]


@WAYS
@pytest.mark.parametrize("stem", ["a", "long" * 30])
def test_a_cache_may_be_made_from_another(tmp_path, call, stem):
    def inner():
        return list(cached(tmp_path / f"{stem}1.dls", lambda: [1, 2]))

    assert list(cached(tmp_path / f"{stem}2.dls", lambda: call(inner))) == [1, 2]
    assert len(list(tmp_path.iterdir())) == 2


def test_threads_build_once(tmp_path):
    calls, ready = [], threading.Barrier(4)

    def make_records():
        calls.append(on_a_thread(lambda: threading.Event().wait(0.5)))
        return [1]

    def open_it(_):
        ready.wait()
        return list(cached(tmp_path / "a.dls", make_records))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_it, range(4))) == [[1]] * 4
    assert len(calls) == 1
