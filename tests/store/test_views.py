"""Who owns the memory of a sample, and for how long."""

import gc
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from dlstore import ArenaDataset, Writer
from tests.store.helpers import assert_same, is_mapped, open_files, write

ARRAY = np.arange(5000.0)
RECORDS = [(ARRAY, i) for i in range(4)]


def is_view(read):
    """Whether reading gives a read-only view. Otherwise it must give a private, writable copy."""
    first, second = read(), read()
    assert np.shares_memory(first, second) != first.flags.writeable
    return not first.flags.writeable


def test_arrays_are_aligned_read_only_views(dataset_of):
    records = [
        (b"x" * i, np.ones(i + 1, "u1"), "y" * i, [np.ones(i + 1, "c16")]) for i in range(20)
    ]
    dataset = dataset_of(records)
    for i in range(20):
        assert is_view(lambda i=i: dataset[i][1])
        assert is_view(lambda i=i: dataset[i][3][0])
        assert dataset[i][3][0].flags.aligned
    with pytest.raises(ValueError):
        dataset[0][1].setflags(write=True)


def test_a_buffer_is_the_same_memory(dataset_of):
    dataset = dataset_of(RECORDS)
    assert np.shares_memory(np.frombuffer(dataset.buffer(2, 0), np.uint8), dataset[2][0])


def test_data_that_does_not_shrink_stays_zero_copy(dataset_of):
    noise = np.random.default_rng(0).integers(256, size=20_000, dtype=np.uint8)
    dataset = dataset_of([(noise, 1)], compression="lz4")
    assert is_view(lambda: dataset[0][0])


@pytest.mark.parametrize(
    ("writable", "plain_view", "transformed_view"),
    [(None, True, False), (True, False, False), (False, True, True)],
)
def test_writable(dataset_of, writable, plain_view, transformed_view):
    plain = dataset_of(RECORDS, writable=writable)
    transformed = dataset_of(RECORDS, writable=writable, transform=lambda x: x)
    assert is_view(lambda: plain[0][0]) == plain_view
    assert is_view(lambda: transformed[0][0]) == transformed_view
    assert not is_view(lambda: plain.__getitems__([0])[0][0])


def test_stand_ins_for_a_list_give_copies(path):
    in_memory = ArenaDataset.from_records(RECORDS)
    cached = ArenaDataset.cached(path, lambda: RECORDS, depends_on=[])
    viewed = ArenaDataset.from_records(RECORDS, writable=False)
    assert not is_view(lambda: in_memory[0][0])
    assert not is_view(lambda: in_memory[1:][0][0])
    assert not is_view(lambda: cached[0][0])
    assert is_view(lambda: viewed[0][0])


def test_a_transform_may_work_in_place(dataset_of, compression):
    dataset = dataset_of(
        RECORDS, compression=compression, transform=lambda x: torch.from_numpy(x).add_(1).numpy()
    )
    assert_same([dataset[0][0], dataset[0][0]], [ARRAY + 1] * 2)


@pytest.mark.filterwarnings("ignore:The given .* is not writable")
@pytest.mark.parametrize(
    "take",
    [
        lambda dataset: dataset[1][0],
        lambda dataset: dataset[1][0][::1],
        lambda dataset: dataset.buffer(1, 0),
        lambda dataset: torch.from_numpy(dataset[1][0]),
        lambda dataset: torch.frombuffer(dataset.buffer(1, 0), dtype=torch.float64),
    ],
    ids=["array", "slice", "buffer", "from_numpy", "frombuffer"],
)
def test_a_view_outlives_the_dataset_and_the_file(path, take):
    dataset = ArenaDataset(write(path, RECORDS))
    view = take(dataset)
    dataset.close()
    del dataset
    gc.collect()
    write(path, ["something else"], overwrite=True).unlink()
    assert np.asarray(view).tobytes() == ARRAY.tobytes()
    assert is_mapped(path)
    del view
    assert not is_mapped(path)


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_closing_or_dropping_a_dataset_frees_the_file(path, io):
    ArenaDataset(write(path, RECORDS), io=io).batch([0, 1])
    closed, dropped = ArenaDataset(path, io=io), ArenaDataset(path, io=io)
    batches = [closed.batch([0, 1]), dropped.batch([0, 1])]
    assert str(path) in dict(open_files()).values()
    closed.close()
    del dropped
    assert not is_mapped(path)
    assert str(path) not in dict(open_files()).values()
    assert_same(*batches)


def test_a_cycle_through_a_transform_is_collected(dataset_of):
    class Owner:
        def __call__(self, sample):
            return sample

    owner = Owner()
    owner.dataset = dataset_of(RECORDS, transform=owner)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_closing_during_reads_on_other_threads(dataset_of, compression, io):
    dataset = dataset_of(RECORDS, compression=compression, io=io)
    reading, endings = threading.Barrier(4), []

    def read():
        reading.wait()
        try:
            while (dataset.batch([0, 1, 2, 3] * 20)[0] == ARRAY).all():
                pass
        except ValueError as error:
            endings.append(str(error))

    threads = [threading.Thread(target=read) for _ in range(3)]
    for thread in threads:
        thread.start()
    reading.wait()
    dataset.batch([0] * 200)
    dataset.close()
    for thread in threads:
        thread.join()
    assert len(endings) == 3 and all("closed" in ending for ending in endings)


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_reading_leaks_no_objects_or_references(dataset_of, compression, io):
    records = [
        {"the key": ARRAY[: 600 + i], "even": ARRAY[:4], "rest": [None, 1.5, "text", b"raw", 2**80]}
        for i in range(4)
    ]
    dataset = dataset_of(records, compression=compression, io=io)
    shared = [dataset, next(iter(dataset[0])), ARRAY.dtype]

    def read_in_every_way(times):
        for _ in range(times):
            dataset[1], dataset[1:][0], dataset.batch([0, 3]), dataset.__getitems__([2])
            dataset.buffer(0, "even"), dataset.read(0, "the key", np.s_[2:9])
            list(dataset.column("rest"))
            with pytest.raises(IndexError):
                dataset.batch([0, 99])
        gc.collect()
        return [sys.getrefcount(each) for each in shared], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        references, memory = zip(*map(read_in_every_way, [200] * 5), strict=True)
    finally:
        tracemalloc.stop()
    assert references[-1] == references[0]
    # A leak shows in every round; the interpreter's own tables grow now and then.
    assert min(np.diff(memory)) < 200 * 8


def test_writing_keeps_no_reference_to_a_record(path):
    parts = [np.arange(6).reshape(2, 3).T, np.ones(2), [1.5], "some text" * 9, b"some bytes" * 9]
    before = [sys.getrefcount(part) for part in parts]
    with Writer(path) as writer:
        writer.add(parts)
        with pytest.raises(TypeError):
            writer.add([parts, object()])
        assert [sys.getrefcount(part) for part in parts] == before
