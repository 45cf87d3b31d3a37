"""It runs where people run it. tests/store/test_engines.py has the seccomp filters."""

import os
import resource
from pathlib import Path

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, Loader
from tests.guarantees.helpers import (
    comparable,
    exit_code,
    in_child,
    is_intact,
    isolated,
    labelled,
    noise,
)
from tests.guarantees.ways import ways_to_read
from tests.store.helpers import assert_same, write

RECORDS = labelled(noise(i, 100, 100) for i in range(40))
NOBODY = 65534


def read_cold(path):
    results = []
    for io in ("mmap", "read"):
        for read in ways_to_read(ArenaDataset(path, io="read")).values():
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            results.append(comparable(read(ArenaDataset(path, io=io, writable=True))))
    return results


def cached(folder, make_records=lambda: RECORDS, key=None):
    return ArenaDataset.cached(folder / "cache.dls", make_records, depends_on=[], key=key)


def do_everything(folder):
    dlstore.build(RECORDS, folder / "shards", shard_size=200_000, shuffle=True, quiet=True)
    for ds in (cached(folder), ArenaDataset.from_records(RECORDS)):
        assert_same(list(ds), RECORDS)
    assert is_intact(folder / "shards")
    return read_cold(write(folder / "a.dls", RECORDS, overwrite=True))


def in_an_own_folder(folder, expected):
    assert_same(do_everything(folder / "own"), expected)


def without_locked_memory(folder, expected):
    """Root is exempt from this limit, which some kernels count io_uring's rings against."""
    for limit in (8192, 0):
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
        assert exit_code(in_child(lambda: assert_same(read_cold(folder / "a.dls"), expected))) == 0


def in_a_read_only_folder(folder, expected):
    assert_same(read_cold(folder / "a.dls"), expected)
    assert_same(list(cached(folder, pytest.fail)), RECORDS)
    assert is_intact(folder / "shards")
    for attempt in (
        lambda: dlstore.Writer(folder / "a.dls", overwrite=True),
        lambda: dlstore.build(RECORDS, folder / "b.dls", quiet=True),
        lambda: cached(folder, key="outdated"),
    ):
        with pytest.raises(PermissionError, match=folder.name):
            attempt()


def in_a_folder_that_cannot_be_listed(folder, _):
    (folder / "own").chmod(0o300)
    assert_same(list(ArenaDataset(write(folder / "own" / "a.dls", RECORDS))), RECORDS)


def as_an_ordinary_user(folder, name):
    """The first run imports all that is needed, since Python may lie in root's home."""
    folder = Path(folder)
    expected = do_everything(folder)
    (folder / "own").mkdir()
    folder.chmod(0o555)

    def run():
        if os.getuid() == 0:
            os.chown(folder / "own", NOBODY, NOBODY)
            os.setgroups([]), os.setgid(NOBODY), os.setuid(NOBODY)
        globals()[name](folder, expected)

    assert exit_code(in_child(run)) == 0


@pytest.mark.parametrize(
    "place",
    [
        in_an_own_folder,
        without_locked_memory,
        in_a_read_only_folder,
        in_a_folder_that_cannot_be_listed,
    ],
)
def test_not_as_root(disk_folder, place):
    isolated(as_an_ordinary_user, disk_folder, place.__name__)


def keep_batches(path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    ds = ArenaDataset(write(path, [(np.full(8, i), i) for i in range(10_000)]))
    batches, views = list(Loader(ds, 2, shuffle=True)), list(ds)
    assert len(batches) == 5000 and all((labels == x.T).all() for x, labels in batches)
    assert sorted(label for _, labels in batches for label in labels.tolist()) == [
        x[0] for x, _ in views
    ]


def test_five_thousand_batches_are_kept_with_few_descriptors(tmp_path):
    isolated(keep_batches, tmp_path / "a.dls")
