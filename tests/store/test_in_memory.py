"""`from_records` and `cached`, which stand in for a list."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dlstore import ArenaDataset, FormatError
from tests.store.helpers import (
    assert_same,
    labelled_images,
    open_files,
    start_python,
)

RECORDS = labelled_images(10)
LARGE = bytes(5 << 20)


def test_from_records_takes_any_iterable_and_both_kinds_of_option(compression):
    dataset = ArenaDataset.from_records(
        iter(RECORDS), compression=compression, names=("image", "label"), target_transform=str
    )
    assert_same(list(dataset), [(image, str(label)) for image, label in RECORDS])
    assert list(dataset.column("label")) == list(range(10))
    assert len(ArenaDataset.from_records([])) == 0


def stores_in_memory():
    """Their descriptors and mappings. Other threads open and close files at any time."""
    gc.collect()
    maps = Path("/proc/self/maps").read_text().splitlines()
    return {item for item in (*open_files(), *maps) if "/memfd:dlstore (" in str(item)}


def test_from_records_frees_its_memory_even_when_it_fails():
    before = stores_in_memory()
    dataset = ArenaDataset.from_records(RECORDS)
    assert dataset[0] and stores_in_memory() - before
    del dataset
    with pytest.raises(TypeError, match="record 1"):
        ArenaDataset.from_records([1, object()])
    assert stores_in_memory() <= before


def test_a_small_dataset_is_in_its_pickle():
    before = stores_in_memory()
    pickled = pickle.dumps(ArenaDataset.from_records(RECORDS))
    assert stores_in_memory() <= before
    assert_same(list(pickle.loads(pickled)), RECORDS)


def test_a_large_dataset_is_shared_until_it_is_closed():
    before = stores_in_memory()
    with ArenaDataset.from_records([LARGE]) as dataset:
        pickled = pickle.dumps(dataset[:1])
        assert len(pickled) < 2000 and list(pickle.loads(pickled)) == [LARGE]
    assert stores_in_memory() <= before
    with pytest.raises(FormatError, match="has closed it"):
        pickle.loads(pickled)


LOAD = """
import multiprocessing, pickle, sys
from dlstore import ArenaDataset

def size(dataset):
    return len((pickle.loads(dataset) if type(dataset) is bytes else dataset)[0])

if __name__ == "__main__":
    pickled = pickle.dumps(ArenaDataset.from_records([bytes(5 << 20)]))
    assert size(pickled) == 5 << 20
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        given = [pickled, pickled, ArenaDataset.from_records([bytes(6 << 20)])]
        assert pool.map(size, given) == [5 << 20, 5 << 20, 6 << 20]
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_large_datasets_pickle_outlives_the_object(tmp_path, method):
    (tmp_path / "load.py").write_text(LOAD)
    subprocess.run([sys.executable, tmp_path / "load.py", method], check=True)


def large_dataset():
    return ArenaDataset.from_records([LARGE])


def test_a_large_dataset_may_be_dropped_once_it_is_sent():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert list(pool.apply(large_dataset)) == [LARGE]


MANY = """
import multiprocessing, os, pickle, resource, sys
from dlstore import ArenaDataset, Loader

def check(parts, large):
    assert [part[0] for part in parts] == list(range(2000)) and len(large[0]) == 5 << 20
    assert len(os.listdir("/proc/self/fd")) < 256 + 20

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    parts = [ArenaDataset.from_records([n], io=("auto", "read")[n % 2]) for n in range(2000)]
    large = [ArenaDataset.from_records([bytes(5 << 20)]) for _ in range(34)]
    check(parts, large[-1])
    check(*pickle.loads(pickle.dumps((parts, large[-1]))))
    assert len(pickle.dumps(large[0])) < 2000
    for method in ("spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=check, args=(parts, large[0]))
        child.start(), child.join()
        assert child.exitcode == 0
    whole = ArenaDataset(parts, transform=abs)
    loader = Loader(whole, 500, num_workers=1, multiprocessing_context="spawn", output="numpy")
    assert [n for batch in loader for n in batch] == list(range(2000))
"""


def test_thousands_of_datasets_need_few_descriptors(tmp_path):
    (tmp_path / "many.py").write_text(MANY)
    subprocess.run([sys.executable, tmp_path / "many.py"], check=True)


def test_from_records_leaves_no_file_after_sigkill(tmp_path):
    program = """
        import dlstore
        print("imported", flush=True)
        input()
        dataset = dlstore.ArenaDataset.from_records([bytes(2**20)] * 8)
        print(len(dataset[7]), flush=True)
        input()
    """

    def named_files(pid):
        links = [os.readlink(entry) for entry in os.scandir(f"/proc/{pid}/fd")]
        with open(f"/proc/{pid}/maps") as maps:
            names = {*links, *(line.split(maxsplit=5)[-1].strip() for line in maps)}
        return {name for name in names if os.path.isfile(name) and ".so" not in name}

    with start_python(program, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)}) as child:
        child.stdout.readline()
        before = named_files(child.pid)
        print(file=child.stdin, flush=True)
        assert child.stdout.readline() == f"{2**20}\n"
        assert named_files(child.pid) == before
        child.send_signal(signal.SIGKILL)
    assert os.listdir(tmp_path) == []


class Cache:
    """Calls `cached`, and tells whether that built the store."""

    def __init__(self, folder):
        self.path, self.source = folder / "cache.dls", folder / "source"
        (self.source / "inner").mkdir(parents=True)
        self.file = self.source / "inner" / "labels.txt"
        self.file.write_text("a b")

    def builds(self, **options):
        calls = []

        def make_records():
            calls.append(1)
            return self.file.read_text().split()

        options = {"depends_on": self.source, **options}
        with ArenaDataset.cached(self.path, make_records, **options) as dataset:
            assert list(dataset) == self.file.read_text().split()
        return bool(calls)


@pytest.fixture
def cache(tmp_path):
    cache = Cache(tmp_path)
    assert cache.builds()
    return cache


def test_cached_builds_once_whatever_the_reading_options(cache):
    assert not cache.builds()
    assert not cache.builds(depends_on=[str(cache.source)], transform=str, verify=False)


@pytest.mark.parametrize("options", [{"key": "v2"}, {"compression": "lz4"}, {"metadata": {"a": 1}}])
def test_cached_rebuilds_when_the_key_or_options_change(cache, options):
    assert [cache.builds(**options), cache.builds(**options), cache.builds()] == [True, False, True]


def test_cached_notices_a_size_an_mtime_and_a_new_or_renamed_file(cache):
    mtime = cache.file.stat().st_mtime_ns
    cache.file.write_text("a b c")
    os.utime(cache.file, ns=(mtime, mtime))
    assert cache.builds()
    os.utime(cache.file, ns=(mtime, mtime - 10**9))
    assert cache.builds()
    (cache.source / "new").touch()
    assert cache.builds()
    (cache.source / "new").rename(cache.source / "renamed")
    assert cache.builds()
    assert not cache.builds()


def test_a_cache_inside_what_it_depends_on_does_not_outdate_itself(cache):
    cache.path = cache.source / "cache.dls"
    assert [cache.builds(), cache.builds()] == [True, False]


def test_cached_rebuilds_a_truncated_store(cache):
    os.truncate(cache.path, cache.path.stat().st_size // 2)
    assert cache.builds()


def test_cached_does_not_replace_a_file_that_is_not_a_store(cache):
    cache.path.write_text("my annotations")
    with pytest.raises(Exception, match=cache.path.name):
        cache.builds()
    assert cache.path.read_text() == "my annotations"


def test_cached_names_a_dependency_that_is_missing(cache):
    with pytest.raises(FileNotFoundError, match="typo"):
        cache.builds(depends_on=cache.source / "typo")


def test_a_failed_rebuild_keeps_the_old_cache(cache):
    with pytest.raises(ZeroDivisionError):
        ArenaDataset.cached(cache.path, lambda: (1 / i for i in (1, 0)), depends_on=[], key=2)
    assert not cache.builds()


RANK = """
    import sys, dlstore

    def make_records():
        print("building", flush=True)
        yield from range(1000)
        input()

    print("ready", flush=True)
    print(sum(dlstore.ArenaDataset.cached(sys.argv[1], make_records, depends_on=[])))
"""


def start_builder_and_waiters(path, waiters):
    builder = start_python(RANK, path)
    assert [builder.stdout.readline(), builder.stdout.readline()] == ["ready\n", "building\n"]
    others = [start_python(RANK, path) for _ in range(waiters)]
    assert [other.stdout.readline() for other in others] == ["ready\n"] * waiters
    return builder, others


def test_eight_processes_build_once(path):
    builder, others = start_builder_and_waiters(path, 7)
    assert [rank.communicate("\n")[0] for rank in [builder, *others]] == ["499500\n"] * 8


def test_another_process_takes_over_from_a_builder_that_dies(path):
    builder, others = start_builder_and_waiters(path, 3)
    for other in others:
        print(file=other.stdin, flush=True)
    builder.send_signal(signal.SIGKILL)
    builder.communicate()
    outputs = sorted(other.communicate()[0] for other in others)
    assert outputs == ["499500\n", "499500\n", "building\n499500\n"]
