"""Other file systems, kernels and page sizes, which tests/c/other_systems.c stands in for."""

import contextlib
import errno
import mmap
import os
import resource
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, CorruptError, Loader
from dlstore.cli import main
from dlstore.dataset import reader_of
from dlstore.remote.cache import Cache
from dlstore.store import plans
from tests.guarantees.helpers import Faults, isolated, noise
from tests.guarantees.test_places import RECORDS, cached, do_everything
from tests.store.helpers import assert_same, cached_pages, evict, is_mapped, write
from tests.store.test_engines import wait_until

FUSE = 0x65735546
SHARED_FILE_SYSTEMS = {
    **{"WekaFS": 0x18031977, "Lustre": 0x0BD00BD0, "GPFS": 0x47504653, "BeeGFS": 0x19830326},
    **{"PanFS": 0xAAD7AAEA, "GFS2": 0x01161970, "OCFS2": 0x7461636F, "NFS": 0x6969, "FUSE": FUSE},
}


def work_in(folder, hook, unsupported):
    os.chdir(folder)
    Faults(hook, unsupported)
    results = do_everything(Path(folder))
    mapped, unmapped = results[: len(results) // 2], results[len(results) // 2 :]
    assert_same(mapped, unmapped)
    assert_same(list(cached(Path(folder), pytest.fail)), RECORDS)
    assert_same(list(cached(Path(folder), lambda: RECORDS[:2], key=2)), RECORDS[:2])

    dlstore.build(RECORDS[::-1], "shards", shard_size=100_000, overwrite=True, quiet=True)
    for rank in (0, 1):
        dlstore.build(RECORDS, "ranks", shard=(rank, 2), quiet=True)
    dlstore.build(RECORDS[:3], "ranks", append=True, quiet=True)
    assert main(["cp", "shards", "copy", "--quiet"]) == main(["export", "a.dls", "a.tar"]) == 0
    with contextlib.redirect_stderr(StringIO()):
        assert main(["export", "a.dls", "a.dls", "--format=tar", "--overwrite"]) == 1
    assert_same(list(ArenaDataset("copy")), RECORDS[::-1])
    assert_same(list(ArenaDataset("ranks")), RECORDS + RECORDS[:3])
    assert Path("ranks/.shard.index").exists()
    assert sorted(os.listdir()) == ["a.dls", "a.tar", "cache.dls", "copy", "ranks", "shards"]

    assert not list(Path().glob("*/.*ing"))

    os.environ["DLSTORE_CACHE"] = "pages"
    assert Cache.open(None, "1MiB") is Cache.open(None, "1MiB")
    for compute in (lambda: [np.arange(9)], pytest.fail):
        assert_same(plans.shared(b"key", plans.SMALLEST_SHARED, compute), [np.arange(9)])


@pytest.mark.parametrize(
    ("quirks", "refusal", "unsupported"),
    [
        ("no-locks no-sync no-links", errno.ENOSYS, ""),
        ("no-locks no-sync no-links new-inodes", errno.EOPNOTSUPP, "O_TMPFILE"),
        ("no-locks", errno.ENOLCK, "O_TMPFILE"),
        ("no-sync new-inodes", errno.EINVAL, ""),
        ("large-pages", 0, ""),
    ],
)
def test_everything_works(other_systems, fault_hook, disk_folder, quirks, refusal, unsupported):
    environment = {"LD_PRELOAD": other_systems, "QUIRKS": quirks, "REFUSAL": str(refusal)}
    isolated(work_in, disk_folder, fault_hook, unsupported, **environment)


def lose_a_race(folder):
    def make_records():
        if (rival := os.fork()) == 0:
            os._exit(len(cached(Path(folder), lambda: ["first"])))
        assert os.waitstatus_to_exitcode(os.waitpid(rival, 0)[1]) == 1
        return ["second"]

    assert list(cached(Path(folder), make_records)) == ["first"]


def test_without_locks_all_read_the_cache_that_was_built_first(other_systems, tmp_path):
    isolated(lose_a_race, tmp_path, LD_PRELOAD=other_systems, QUIRKS="no-locks")


def reopen_shards(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    paths = [write(Path(folder, f"{number:02}.dls"), [number]) for number in range(30)]
    ds = ArenaDataset(paths, io="read")
    assert list(ds) == list(range(30))
    before = paths[-1].stat()
    os.utime(write(paths[-1], [99], overwrite=True), ns=(0, before.st_mtime_ns))
    assert paths[-1].stat().st_size == before.st_size
    with pytest.raises(CorruptError, match="replaced"):
        ds[-1]


def test_a_shard_without_a_descriptor_is_known_by_its_contents(other_systems, tmp_path):
    isolated(reopen_shards, tmp_path, LD_PRELOAD=other_systems, QUIRKS="new-inodes")


def open_on_each(path):
    for name, magic in {**SHARED_FILE_SYSTEMS, "ext4": 0xEF53}.items():
        os.environ["MAGIC"] = str(magic)
        with ArenaDataset(path) as ds:
            assert (list(ds), is_mapped(path)) == ([1], name == "ext4"), name


def test_a_store_that_other_machines_can_change_is_not_mapped(other_systems, tmp_path):
    isolated(open_on_each, write(tmp_path / "a.dls", [1]), LD_PRELOAD=other_systems)


def large_store(folder):
    return write(folder / "large.dls", [noise(i, 110_000) for i in range(200)])


def read_ahead(path, io):
    evict(path)
    with ArenaDataset(path, io=io) as ds:
        (ticket := reader_of(ds).view.core.prefetch(np.arange(100, 150))).wait()
        assert ticket.bytes_read >= 49 * 110_000
        pages = slice(*(at * 110_100 // mmap.PAGESIZE for at in (101, 149)))
        wait_until(lambda: cached_pages(path)[pages].all())


@pytest.mark.parametrize(
    ("quirks", "io"), [("empty-probes", "read"), ("large-pages", "read"), ("large-pages", "mmap")]
)
def test_cold_records_are_read_ahead(other_systems, disk_folder, quirks, io):
    isolated(read_ahead, large_store(disk_folder), io, LD_PRELOAD=other_systems, QUIRKS=quirks)


def count_an_epoch(path):
    def counts():
        lines = Path("/proc/self/io").read_text().splitlines()
        return np.array([int(lines[at].split()[1]) for at in (0, 4)])  # by read(), and from disk

    ds = ArenaDataset(path, io="read")
    loader = Loader(ds, 8, shuffle=True, window="4MiB", output="numpy")
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = counts()
    assert sum(map(len, loader)) == 200
    print(*(counts() - before) / os.path.getsize(path))


@pytest.mark.parametrize(
    "system",
    [
        {"DLSTORE_IO": "threads"},
        {"DLSTORE_IO": ""},
        {"DLSTORE_IO": "threads", "MAGIC": str(FUSE), "QUIRKS": "direct-io"},
    ],
    ids=["threads", "io_uring", "no page cache"],
)
def test_a_cold_epoch_asks_for_each_byte_about_once(other_systems, disk_folder, system):
    path = large_store(disk_folder)
    asked, fetched = isolated(count_an_epoch, path, LD_PRELOAD=other_systems, **system).split()
    assert 0.99 < float(asked) < 1.2 and 0.9 < float(fetched) < 1.5
