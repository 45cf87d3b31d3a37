"""A fork is safe at any moment, and finds no thread that is there merely because of a read."""

import itertools
import os
import sys
import threading
import time
import warnings

import numpy as np
import pytest

from dlstore import ArenaDataset, Loader
from dlstore.store import plans, storage
from tests.guarantees.helpers import assert_same_values, exit_code, in_child, isolated
from tests.guarantees.ways import (
    through_workers,
    ways_through_ops,
    ways_through_views,
    write_varied,
)
from tests.store.helpers import IS_LONG, write

COUNT, BATCH = 512, 16
ENGINES = pytest.mark.parametrize("engine", ["", "threads"], ids=["io_uring", "threads"])


@pytest.fixture
def store(disk_folder):
    return write(disk_folder / "a.dls", [(np.full(2000, i, np.int32), i) for i in range(COUNT)])


def drop_from_cache(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check(batch, indices):
    arrays, labels = batch
    assert labels.tolist() == list(indices) and (labels == arrays.T).all()


def fork_again_and_again(path):
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    sys.setswitchinterval(1e-4)  # so that a fork can find the other thread anywhere
    ds, stop = ArenaDataset(path, io="read"), threading.Event()
    batches = iter(Loader(ds, BATCH, infinite=True, output="numpy", threads=2))
    scattered = range(3, COUNT, 61)

    def read_on(step):
        first = step * BATCH % COUNT
        check(next(batches), range(first, first + BATCH))
        check(ds.batch(scattered), scattered)

    def read_afresh():
        with ArenaDataset(path, io="read") as own:
            own.prefetch(range(0, COUNT, 50))
            check(own.batch(scattered), scattered)

    def keep_reading():
        while not stop.is_set():
            drop_from_cache(path)
            read_afresh()

    read_on(0), read_afresh()
    (reader := threading.Thread(target=keep_reading, daemon=True)).start()
    for step in range(1, 5001 if IS_LONG else 501):
        child = in_child(lambda step=step: (read_on(step), read_afresh()))
        read_on(step)
        assert exit_code(child) == 0, f"fork {step}"
    stop.set()
    reader.join()


@ENGINES
def test_both_sides_read_on(store, engine):
    """A thousand forks between the two engines, with reads in flight and a Loader running."""
    isolated(fork_again_and_again, store, DLSTORE_IO=engine)


def fork_beside_views_and_ops(path):
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    sys.setswitchinterval(1e-4)
    plans.SMALLEST_SHARED = 0
    ds, stop = ArenaDataset(path, io="read"), threading.Event()
    reads = [*ways_through_views().values(), *ways_through_ops().values(), through_workers]
    ways = [(read, read(ds)) for read in reads]

    def read_on(step):
        read, expected = ways[step % len(ways)]
        assert_same_values(read(ds), expected)

    def keep_reading():
        for step in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            read_on(step)

    (reader := threading.Thread(target=keep_reading, daemon=True)).start()
    for step in range(len(ways) * (100 if IS_LONG else 2)):
        assert exit_code(in_child(read_on, step)) == 0, f"fork {step}"
    stop.set()
    reader.join()


@pytest.mark.parametrize("is_remote", [False, True], ids=["local", "remote"])
def test_both_sides_read_on_through_views_ops_and_workers(web, is_remote):
    os.utime(path := write_varied(web.root / "a.dls"), (1e9, 1e9))
    isolated(fork_beside_views_and_ops, web.url + path.name if is_remote else path)


def fork_during_a_first_batch(path):
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    parse, meeting = storage.parse_schema, threading.Barrier(2)

    def pause(rows):
        storage.parse_schema = parse
        meeting.wait()
        threading.Event().wait()

    def read():
        check(ArenaDataset(path).batch([1, 2]), [1, 2])

    storage.parse_schema = pause
    threading.Thread(target=read, daemon=True).start()
    meeting.wait()
    assert exit_code(in_child(read)) == 0


def test_a_child_inherits_no_lock_from_a_reader(store):
    isolated(fork_during_a_first_batch, store)


def count_threads_after_reading(path):
    """Python 3.12 and later warn if the kernel counts other threads just after a fork."""
    warnings.simplefilter("always")  # to stderr, which fails the test
    everything, seeds = range(0, COUNT, 2), itertools.count()
    reads = {
        "index": lambda ds: ds[7],
        "batch": lambda ds: ds.batch(everything),
        "getitems": lambda ds: ds.__getitems__(everything),
        "column": lambda ds: ds.column(0),
        "iter": list,
        "peek": lambda ds: next(iter(ds)),
        "loader": lambda ds: list(Loader(ds, 64, True, next(seeds), output="numpy", threads=2)),
    }

    def count_after(read, io):
        drop_from_cache(path)
        with ArenaDataset(path, io=io) as ds:
            began = time.monotonic()
            read(ds)
            if (child := os.fork()) == 0:
                os._exit(0)
            threads, took = len(os.listdir("/proc/self/task")), time.monotonic() - began
            assert exit_code(child) == 0
        return threads, took

    for _, io, name in itertools.product(range(20 if IS_LONG else 2), ("mmap", "read"), reads):
        # A fork waits only so long for threads, so a try that a busy machine held up shows nothing.
        tries = (count_after(reads[name], io) for _ in range(100))
        assert next(count for count, took in tries if count == 1 or took < 0.25) == 1, (io, name)


@ENGINES
def test_reading_leaves_no_thread_to_warn_of(store, engine):
    isolated(count_threads_after_reading, store, DLSTORE_IO=engine)
