"""A store is replaced, deleted or changed in place while it is in use."""

import gc
import os
import resource
import shutil
import signal
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pickle import dumps, loads

import numpy as np
import pytest

from dlstore import ArenaDataset, CorruptError, Loader
from tests.guarantees.helpers import comparable, exit_code, in_child, isolated, labelled, noise
from tests.guarantees.ways import ways_to_read
from tests.store.helpers import assert_same, write

OLD, NEW = (labelled(noise((edition, i), 40, 50) for i in range(20)) for edition in range(2))


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.dls", OLD)


def results_of(ds):
    ways = ways_to_read(ds)
    del ways["pickle"]  # it opens the path again
    return {name: comparable(read(ds)) for name, read in ways.items()}


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_a_dataset_and_all_it_gave_outlive_a_rebuild_and_a_delete(path, io):
    expected = results_of(ArenaDataset(path, io="read"))
    ds = ArenaDataset(path, io=io)
    write(path, NEW, overwrite=True)
    after_rebuild = results_of(ds)
    path.unlink()
    after_delete = results_of(ds)
    ds.close()
    gc.collect()
    results_of(ArenaDataset(write(path, NEW), io=io))  # would take over any memory that was freed
    assert_same([after_rebuild, after_delete], [expected, expected])


def test_kept_tensors_never_change(path):
    ds = ArenaDataset(path)
    kept = [batch["x"][1:] for batch in Loader(ds, 4)]
    ds.close()
    for _ in Loader(ArenaDataset(write(path, NEW, overwrite=True)), 4):
        pass
    assert_same(
        [x.numpy() for x in kept],
        [np.stack([r["x"] for r in OLD[i + 1 : i + 4]]) for i in range(0, 20, 4)],
    )


@pytest.mark.parametrize("is_warm", [False, True], ids=["unread", "read before"])
@pytest.mark.parametrize(
    "change",
    [
        lambda path: os.truncate(path, 30_000),
        lambda path: shutil.copyfile(write(path.with_name("b.dls"), NEW), path),
    ],
    ids=["truncated", "copied over"],
)
def test_an_unmapped_reader_raises_after_a_change_in_place(path, change, is_warm):
    ds = ArenaDataset(path, io="read")
    ways = ways_to_read(ArenaDataset(path, io="read"))
    if is_warm:
        results_of(ds)
    change(path)
    for name in (
        "index",
        "iter",
        "batch",
        "getitems",
        "buffer",
        "read",
        "windows",
        "loader",
        "ops",
    ):
        with pytest.raises(CorruptError, match=path.name):
            ways[name](ds)


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_touching_a_store_disturbs_no_reader(path, io):
    ds = ArenaDataset(path, io=io)
    os.utime(path, (1, 1))
    assert_same(list(ds), OLD)


def truncate_a_mapping(path):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ds = ArenaDataset(path, io="mmap")
    os.truncate(path, 4096)
    assert exit_code(in_child(list, ds)) == -signal.SIGBUS


def test_a_truncated_mapping_is_a_bus_error_as_documented(path):
    isolated(truncate_a_mapping, path)


def replace_a_shard_without_a_descriptor(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    paths = [write(f"{folder}/{number:02}.dls", [number]) for number in range(20)]
    ds = ArenaDataset(paths, io="read")
    write(paths[-1], [-1], overwrite=True)
    assert ds[-2] == 18
    with pytest.raises(CorruptError, match=r"19\.dls.*replaced"):
        ds[-1]


def test_a_replaced_shard_is_noticed_when_descriptors_are_short(tmp_path):
    isolated(replace_a_shard_without_a_descriptor, tmp_path)


def test_a_spawned_worker_refuses_a_replaced_store(path):
    ds = ArenaDataset(path)
    handles = [dumps(each) for each in (ds, ds[2:], ds.windows("x", 8))]
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        write(path, OLD, overwrite=True)
        assert_same(list(worker.submit(loads, handles[0]).result()), OLD)
        write(path, NEW, overwrite=True)
        for handle in handles:
            with pytest.raises(CorruptError, match=f"{path.name} was replaced"):
                worker.submit(loads, handle).result()
