"""Fails the first, second, third allocation and system call under Python's interface, until none is
left. tests/c/test_faults*.c do so under LeakSanitizer."""

import errno
import functools
import gc
import itertools
import multiprocessing
import os
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, Writer
from dlstore.errors import is_remote
from dlstore.store import plans
from tests.guarantees.helpers import SHORT_TRANSFER, Faults, comparable, isolated
from tests.guarantees.kinds import KINDS, METADATA, RAGGED, VALUES
from tests.guarantees.ways import (
    through_workers,
    ways_through_ops,
    ways_through_views,
    ways_to_read,
    write_varied,
)
from tests.sources.reading import save
from tests.store.helpers import IS_LONG, assert_same

HARMLESS = errno.EINTR, SHORT_TRANSFER


@pytest.fixture(autouse=True)
def shared_bytecode(monkeypatch):
    """Without a GIL each new thread would copy it, which looks like a leak."""
    monkeypatch.setenv("PYTHON_TLBC", "0")


def holdings(watched):
    """A fork sends idle threads away, and with them what they keep."""
    gc.collect()
    gc.collect()  # without a GIL, the counts of what the first has freed are merged by the next
    sys._clear_type_cache()
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    maps = Path("/proc/self/maps").read_text()
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": [maps.count(name) for name in (".dls", "memfd:", "/dev/zero")],
        "references": [sys.getrefcount(value) for value in watched],
    }


def fail_each_step(faults, fault, attempt, expected):
    failures = 0
    for nth in itertools.count():
        faults.arm(fault, nth)
        try:
            result = attempt()
        except (MemoryError, OSError) as error:
            assert fault not in HARMLESS, error
            is_named = isinstance(error, OSError) and error.errno == fault and error.filename
            assert is_named or isinstance(error, MemoryError) or is_remote(error), error
            result, failures = expected, failures + 1
        has_struck = faults.disarm()
        assert_same(result, expected, f"the result after fault {fault} at step {nth}")
        if not has_struck:
            return failures


def check(faults, attempts, watched):
    """The first round fills caches, so that later ones can be held to leaving nothing behind."""
    expected = [attempt() for attempt in attempts]

    def run_round(*kinds):
        pairs = list(zip(attempts, expected, strict=True))
        failures = sum(fail_each_step(faults, fault, *pair) for fault in kinds for pair in pairs)
        return failures, holdings(watched), sys.getallocatedblocks()

    _, before, blocks = run_round(errno.ENOSPC)
    failures, after, now = run_round(errno.EIO, *HARMLESS)
    assert after == before, (after, before)
    assert failures > 2 * len(attempts)
    assert now - blocks < 40, now - blocks


def fail_reading(hook, folder, name, io):
    os.chdir(folder)
    KINDS[name].make(Path(name))

    def opened():
        return ArenaDataset(name, io=io)[-3:]

    ways = ways_to_read(opened()).values()
    attempts = [lambda read=read: comparable(read(faults.spare(opened))) for read in ways]
    faults = Faults(hook)
    check(
        faults,
        [lambda: len(opened()), *attempts],
        [ArenaDataset, np.dtype("u2"), np.dtype("i2"), np.dtype("i8")],
    )


@pytest.mark.parametrize(
    ("name", "io"),
    [
        ("lz4-chunks.dls", "read"),
        ("shards", "mmap"),
        ("linked.dls", "mmap"),
        ("values.dls", "read"),
    ],
)
def test_reading(fault_hook, tmp_path, name, io):
    isolated(fail_reading, fault_hook, tmp_path, name, io)


def fail_views_and_ops(hook, folder):
    plans.SMALLEST_SHARED = 0
    path, faults = write_varied(Path(folder, "a.dls")), Faults(hook)

    def attempt(read):
        for plan in Path(os.environ["DLSTORE_CACHE"]).glob("plans-*"):
            shutil.rmtree(plan)
        return comparable(
            read(faults.spare(lambda: ArenaDataset(path, io="read" if IS_LONG else "mmap")))
        )

    ways = ways_through_views() | ways_through_ops()
    attempts = [functools.partial(attempt, read) for read in ways.values()]
    check(faults, attempts, [ArenaDataset, np.dtype("i4"), np.dtype("f4"), np.dtype("i8")])


def test_views_and_ops(fault_hook, tmp_path, fresh_cache):
    isolated(fail_views_and_ops, fault_hook, tmp_path)


def fail_fetching(hook, url):
    """Only opening and narrowing: tests/c/test_fetch.c fails each step of a transfer."""

    def attempt():
        with ArenaDataset(url, cache=False) as ds:
            return ways_through_views()["selection"](ds)

    check(Faults(hook), [attempt], [ArenaDataset])


def test_a_remote_store(fault_hook, web):
    os.utime(write_varied(web.root / "a.dls"), (1e9, 1e9))
    isolated(fail_fetching, fault_hook, web.url + "a.dls")


def fail_checking(hook, folder):
    """A lack of memory is no flaw of an image, so it must not be skipped."""
    images, out = Path(folder, "images"), Path(folder, "out.dls")
    for number, (file,) in enumerate(
        ArenaDataset(write_varied(out), fields=["image"], decode=False)
    ):
        save(images / "a" / f"{number}.png", bytes(file))

    def attempt():
        options = {"check_images": "full", "on_error": "skip", "overwrite": True, "workers": 0}
        with dlstore.build(images, out, quiet=True, **options) as ds:
            return len(ds)

    check(Faults(hook), [attempt], [ArenaDataset])


def test_checking_images(fault_hook, tmp_path):
    isolated(fail_checking, fault_hook, tmp_path)


def run_out_of_descriptors(folder):
    ds = ArenaDataset(write_varied(Path(folder, "a.dls")))
    expected, before = through_workers(ds), holdings([])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    for spare in itertools.count():
        resource.setrlimit(resource.RLIMIT_NOFILE, (before["descriptors"] + spare, limits[1]))
        try:
            assert_same(through_workers(ds), expected)
            break
        except OSError as error:
            assert error.errno == errno.EMFILE
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        after = holdings([])
        assert (after["mappings"], multiprocessing.active_children()) == (before["mappings"], [])
        # multiprocessing loses its first pipe if it gets no second one.
        assert after["descriptors"] - before["descriptors"] in (0, 2), spare
        before = after
    assert spare > 4


def test_workers_without_descriptors(tmp_path):
    isolated(run_out_of_descriptors, tmp_path)


def fail_writing(hook, folder, unsupported):
    path, records = Path(folder, "a.dls"), VALUES + RAGGED

    def write():
        with Writer(path, "lz4", metadata=METADATA, overwrite=True) as writer:
            writer.extend(records)
        return path.read_bytes()

    def keep_in_memory():
        return list(ArenaDataset.from_records(RAGGED))

    watched = [value for value in records if isinstance(value, list | dict | np.ndarray)]
    check(
        Faults(hook, unsupported),
        [write, keep_in_memory],
        [*watched, RAGGED[0]["x"], METADATA["mean"]],
    )
    assert os.listdir(folder) == ["a.dls"]


@pytest.mark.parametrize("unsupported", ["", "O_TMPFILE"], ids=["unnamed", "named"])
def test_writing(fault_hook, tmp_path, unsupported):
    isolated(fail_writing, fault_hook, tmp_path, unsupported)
