"""Fails the first, second, third allocation and system call under Python's interface, until none is
left. tests/c/test_faults*.c do so under LeakSanitizer."""

import errno
import gc
import itertools
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from dlstore import ArenaDataset, Writer
from tests.guarantees.helpers import SHORT_TRANSFER, Faults, comparable, isolated
from tests.guarantees.kinds import KINDS, METADATA, RAGGED, VALUES
from tests.guarantees.ways import ways_to_read
from tests.store.helpers import assert_same

HARMLESS = errno.EINTR, SHORT_TRANSFER


def holdings(watched):
    """A fork sends idle threads away, and with them what they keep."""
    gc.collect()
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
            assert isinstance(error, MemoryError) or (error.errno == fault and error.filename)
            result, failures = expected, failures + 1
        has_struck = faults.disarm()
        assert_same(result, expected, f"the result after fault {fault} at step {nth}")
        if not has_struck:
            return failures


def check(faults, attempts, watched):
    """The first round fills caches, so that the second can be held to leaving nothing behind."""
    expected = [attempt() for attempt in attempts]
    held = []
    for round in ([errno.ENOSPC], [errno.EIO, *HARMLESS]):
        failures = sum(
            fail_each_step(faults, fault, *pair)
            for fault in round
            for pair in zip(attempts, expected, strict=True)
        )
        held.append((holdings(watched), sys.getallocatedblocks()))
    (before, objects_before), (after, objects_after) = held
    assert after == before, (after, before)
    assert objects_after - objects_before < 40, (objects_before, objects_after)
    assert failures > 2 * len(attempts)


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
