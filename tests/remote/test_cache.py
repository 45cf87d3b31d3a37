"""The disk cache: shared, bounded, private, and never trusted."""

import contextlib
import itertools
import os
import random
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

from dlstore import ArenaDataset, Loader, Sampler, Writer
from tests.remote.stores import SIZE, is_right, labels_of, used_on_disk, write

EPOCH = """
import sys, dlstore
from tests.remote.stores import labels_of
url, size, shuffle, rank, ranks = sys.argv[1], sys.argv[2], *map(eval, sys.argv[3:6])
ds = dlstore.ArenaDataset(url, cache_size=size)
print(flush=True)
input()
options = dict(rank=rank, world_size=ranks, seed=0, window="2MiB", output="numpy")
print(len(labels_of(dlstore.Loader(ds, 4, shuffle, **options))))
"""


@contextlib.contextmanager
def epochs(*jobs):
    """Starts them at the same moment."""
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        commands = [[sys.executable, "-c", EPOCH, *map(str, job)] for job in jobs]
        started = [stack.enter_context(subprocess.Popen(c, **pipes)) for c in commands]
        for process in started:
            stack.callback(process.kill)
            process.stdout.readline()
        for process in started:
            print(file=process.stdin, flush=True)
        yield started


def samples_of(*jobs):
    with epochs(*jobs) as processes:
        return [int(process.stdout.readline()) for process in processes]


@pytest.mark.parametrize(
    ("size", "shuffle", "ranks"), [("1GiB", False, 1), ("1GiB", True, 4), ("20MiB", "'block'", 4)]
)
def test_processes_fetch_nothing_twice(simulated, fresh_cache, size, shuffle, ranks):
    server = simulated(latency=10)
    write(server.root / "data/a.dls", 400, shuffle=True)
    jobs = [("s3://data/a.dls", size, shuffle, rank % ranks, ranks) for rank in range(4)]
    assert samples_of(*jobs) == [400 // ranks] * 4
    if size == "1GiB":
        assert (fetched := server.stats()["bytes"]) < 1.1 * 400 * SIZE
        assert samples_of(jobs[0]) == [400 // ranks]
        assert server.stats()["bytes"] - fetched == 4096  # the header
    else:  # one that falls behind loses pages to the others, so the bytes vary
        assert used_on_disk(fresh_cache) <= 20 << 20


def test_a_read_takes_its_middle_from_the_cache(web):
    # A record of under a megabyte would be read ahead, and the reader would find all of it cached.
    array = np.random.default_rng(0).integers(0, 256, 1_500_000, np.uint8)
    with Writer(web.root / "a.dls") as writer:
        writer.extend([array])
    ds = ArenaDataset(web.url + "a.dls")
    for part in (np.s_[200_000:400_000], np.s_[500_000:]):
        assert np.array_equal(ds.read(0, part), array[part])
    assert np.array_equal(ds[0], array)
    assert ds.stats()["bytes_fetched"] < 1.1 * array.nbytes


@pytest.mark.parametrize("kind", [np.asarray, bytes])
def test_what_a_batch_loses_from_the_cache_is_fetched_together(moody, fresh_cache, kind):
    def lose_all(_):
        moody.script = lambda _: None
        os.truncate(next(fresh_cache.iterdir()), 0)

    rows = np.random.default_rng().integers(256, size=(100, 20_000), dtype=np.uint8)
    with Writer(moody.root / "a.dls") as writer:
        writer.extend(map(kind, rows))
    ds = ArenaDataset(moody.url + "a.dls")
    ds.batch(range(90))
    moody.script = lose_all  # while the last ten are fetched
    assert [bytes(np.asarray(row)) for row in ds.batch(range(100))] == list(map(bytes, rows))
    assert 0 < ds.stats()["cache_misses"] < 10


def test_a_rank_that_lags_keeps_its_pages(web):
    size, speeds = 40_000, [5, 8, 8, 8]
    write(web.root / "a.dls", 1600, size)
    ds = ArenaDataset(web.url + "a.dls", cache_size="16MiB")
    options = {"seed": 0, "window": "2MiB", "world_size": 4}
    ranks = [iter(Sampler(ds, "block", rank=rank, **options)) for rank in range(4)]
    for _ in range(80):
        for rank, speed in zip(ranks, speeds, strict=True):
            assert all(is_right(ds[index], size) for index in itertools.islice(rank, speed))
    assert ds.stats()["bytes_fetched"] < 1.06 * 1600 * size


def test_a_cache_just_large_enough_holds_all(web):
    write(web.root / "a.dls", 200)
    ds = ArenaDataset(web.url + "a.dls", cache_size=int(200 * SIZE * 1.05))
    loader = Loader(ds, 8, shuffle=True)
    assert len(labels_of(loader)) == 200
    fetched = ds.stats()["bytes_fetched"]
    assert len(labels_of(loader)) == 200 and ds.stats()["bytes_fetched"] == fetched


@pytest.mark.parametrize("size", [SIZE, 3_000_000])
def test_a_cache_smaller_than_a_batch_or_a_record(web, fresh_cache, size):
    write(web.root / "a.dls", count := 12_000_000 // size, size)
    ds = ArenaDataset(web.url + "a.dls", cache_size="1MiB")
    assert sorted(labels_of(Loader(ds, 32, shuffle=True), size)) == list(range(count))
    assert used_on_disk(fresh_cache) <= 1 << 20


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_stopped_process_holds_nobody_up(simulated, fresh_cache, ending):
    server = simulated(latency=20, link=100)
    write(server.root / "data/a.dls", 200)
    job = "s3://data/a.dls", "64MiB", False, 0, 1
    with epochs(job) as (process,):
        while server.stats()["bytes"] < 20 * SIZE:
            assert process.poll() is None
        process.send_signal(ending)
        assert samples_of(job) == [200]
    assert len(list(fresh_cache.iterdir())) == 1


def scribble(file, generator):
    with open(file, "r+b") as opened:
        for _ in range(300):
            opened.seek(generator.randrange(file.stat().st_size))
            opened.write(generator.randbytes(generator.choice([1, 16, 5000])))


def shift(file, generator):
    """Whole pages, sound in themselves, in the wrong places."""
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2] + data[len(data) // 2 + 4096 :])


DAMAGE = {
    "scribbled": scribble,
    "shifted": shift,
    "noise": lambda file, generator: file.write_bytes(generator.randbytes(file.stat().st_size)),
    "cut": lambda file, _: os.truncate(file, file.stat().st_size // 3),
    "emptied": lambda file, _: os.truncate(file, 0),
    "removed": lambda file, _: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_fetched_again(web, fresh_cache, damage):
    write(web.root / "a.dls", 100)
    ds = ArenaDataset(web.url + "a.dls", cache_size="32MiB")
    labels_of(Loader(ds, 8))
    DAMAGE[damage](next(fresh_cache.iterdir()), random.Random(0))
    assert labels_of(Loader(ds, 8)) == list(range(100))
    ds.close()
    again = ArenaDataset(web.url + "a.dls", cache_size="32MiB")
    fetched = []
    for _ in range(4):
        assert labels_of(Loader(again, 8)) == list(range(100))
        fetched.append(again.stats()["bytes_fetched"])
    # Sound pages are given up with the damaged ones, yet may serve a reader until they are fetched.
    late = 10 * SIZE if damage in ("scribbled", "shifted", "cut") else 0
    assert fetched[-1] < 1.1 * 100 * SIZE and fetched[-1] - fetched[0] <= late


FULL_DISK = """
import resource, sys, warnings, dlstore
from tests.remote.stores import labels_of
resource.setrlimit(resource.RLIMIT_FSIZE, (40 << 20,) * 2)
with warnings.catch_warnings(record=True) as warned:
    ds = dlstore.ArenaDataset(sys.argv[1], cache_size=sys.argv[2])
    assert len(labels_of(dlstore.Loader(ds, 8, shuffle=True, output="numpy"))) == 100
print(ds.stats()["bytes_fetched"], *(warning.message for warning in warned))
"""


def test_a_disk_that_takes_no_more_does_not_stop_a_job(web):
    write(web.root / "a.dls", 100)
    # The tables of so large a cache put all of its pages past the limit.
    command = [sys.executable, "-c", FULL_DISK.replace("40 << 20", "300 << 20"), web.url + "a.dls"]
    fetched, warning = subprocess.check_output([*command, "100GiB"], text=True).split(" ", 1)
    assert int(fetched) < 1.1 * 100 * SIZE and "cannot be written (File too large)" in warning


def test_it_is_private(web, tmp_path):
    write(web.root / "a.dls", 1)
    assert is_right(ArenaDataset(web.url + "a.dls", cache=tmp_path / "new")[0])
    (file,) = (tmp_path / "new").iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file.parent, file)] == [0o700, 0o600]
    file.rename(tmp_path / "precious")
    file.symlink_to(tmp_path / "precious")
    with pytest.raises(OSError, match="cannot keep the cache here"):
        ArenaDataset(web.url + "a.dls", cache=tmp_path / "new")


def test_the_size_stays_until_another_is_given(web, fresh_cache):
    write(web.root / "a.dls", 100)
    first = ArenaDataset(web.url + "a.dls", cache_size="8MiB")
    labels_of(Loader(ArenaDataset(web.url + "a.dls"), 8))
    assert 7 << 20 < used_on_disk(fresh_cache) <= 8 << 20
    with pytest.warns(UserWarning, match="had another size"):
        ArenaDataset(web.url + "a.dls", cache_size="2MiB")
    assert labels_of(Loader(first, 2)) == list(range(100))
    assert used_on_disk(fresh_cache) <= 2 << 20


def test_memory_alone(web, fresh_cache):
    write(web.root / "a.dls", 20)
    ds = ArenaDataset(web.url + "a.dls", cache=False)
    assert labels_of(Loader(ds, 8)) == labels_of(Loader(ds, 8)) == list(range(20))
    assert ds.stats()["bytes_fetched"] < 1.1 * 20 * SIZE and not list(fresh_cache.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": "s3://bucket/cache"}, "local folder"),
        ({"cache": True}, "local folder"),
        ({"cache_size": 200}, "at least 1MiB"),
        ({"cache_size": "much"}, "cache_size must be"),
        ({"storage_options": {"timeout": -1}}, "timeout"),
    ],
)
def test_bad_settings(moody, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ArenaDataset(moody.url + "a.dls", **options)
