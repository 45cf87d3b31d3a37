"""A Loader's threads: how many there are, and that they end."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from dlstore import ArenaDataset, Loader
from dlstore.support import cgroups
from tests.loading.helpers import run_python


def loading_threads():
    """Ids rather than a count, since the idle threads of other tests may leave at any time."""
    threads = {thread.native_id for thread in threading.enumerate()}
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            if (task / "comm").read_text() == "dlstore-loader\n":
                threads.add(int(task.name))
    return threads


@pytest.mark.parametrize("transform", [None, abs])
def test_breaking_out_leaves_no_thread(store_path, transform):
    before = loading_threads()
    loader = Loader(ArenaDataset(store_path, transform=transform), 8, infinite=True, threads=3)
    for step, _ in enumerate(loader):
        if step == 5:
            during = loading_threads()
            break
    assert during - before
    assert loading_threads() <= before


def test_a_loader_outlives_its_closed_dataset_only_with_an_error(ds):
    batches = iter(Loader(ds, 8, infinite=True))
    next(batches)
    ds.close()
    with pytest.raises(ValueError, match="closed"):
        for _ in range(1000):
            next(batches)


@pytest.mark.parametrize("transform", ["None", "abs"])
def test_exit_and_ctrl_c_with_a_loader_alive(store_path, transform):
    code = f"""
        import os, signal, sys, threading
        from dlstore import ArenaDataset, Loader
        ds = ArenaDataset(sys.argv[1], transform={transform})
        left_running = iter(Loader(ds, 8, infinite=True, output="numpy"))
        next(left_running)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            for batch in Loader(ds, 8, infinite=True, output="numpy"):
                pass
        except KeyboardInterrupt:
            print("interrupted")
    """
    result = run_python(code, store_path)
    assert (result.stdout, result.stderr) == ("interrupted\n", "")


@pytest.mark.parametrize("transform", ["None", "abs"])
def test_both_sides_of_a_fork_read_on(store_path, transform):
    code = f"""
        import os, sys
        from dlstore import ArenaDataset, Loader
        ds = ArenaDataset(sys.argv[1], transform={transform})
        batches = iter(Loader(ds, 250, infinite=True, output="numpy", threads=2))

        def check(steps):
            for step in steps:
                first = step % 4 * 250
                assert next(batches)[1].tolist() == list(range(first, first + 250))

        for step in range(20):
            check([step])
            if (child := os.fork()) == 0:
                check(range(step + 1, step + 150 if ds.transform is None else step + 9))
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python(code, store_path).stdout == "done\n"


def test_the_default_follows_affinity_quota_and_ranks(ds, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(24))
    monkeypatch.setattr(cgroups, "own_cpu_quota", lambda: None)
    assert Loader(ds, 1).threads == 24
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert Loader(ds, 1).threads == 6
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(24 if pid else 6))
    assert Loader(ds, 1).threads == 6
    monkeypatch.setattr(cgroups, "own_cpu_quota", lambda: 8.5)
    assert Loader(ds, 1).threads == 2


def test_stats_count_what_was_handed_over(ds):
    loader = Loader(ds, 100)
    assert loader.stats()["bottleneck"] == "No batch has been loaded yet."
    list(loader)
    stats = loader.stats()
    assert (stats["batches"], stats["samples"], stats["bytes_read"]) == (10, 1000, 128_000)
    assert 0 < stats["wait_seconds"] <= stats["elapsed_seconds"]
    assert stats["ops_seconds"] > 0 == stats["python_seconds"]


def test_stats_blame_a_slow_transform(store_path):
    ds = ArenaDataset(store_path, transform=lambda image: time.sleep(0.01) or image)
    loader = Loader(ds[:40], 4, threads=1)
    list(loader)
    assert loader.stats()["python_seconds"] >= 0.4
    assert "Python code is the bottleneck" in loader.stats()["bottleneck"]
