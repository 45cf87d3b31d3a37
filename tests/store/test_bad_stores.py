"""A missing, foreign or damaged store is an error with the path and the cause, never wrong data."""

import os
import pickle

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, CorruptError, FormatError
from tests.store.helpers import assert_same, flip_bit, labelled_images, stacked, write

RECORDS = labelled_images(30, (100, 100))


def test_a_missing_store(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        ArenaDataset(path)


@pytest.mark.parametrize(
    "content", [b"", b"\n", bytes(10_000), b"PK\3\4" * 5000, pickle.dumps(RECORDS)], ids=len
)
def test_a_file_that_is_not_a_store(path, content):
    path.write_bytes(content)
    with pytest.raises(FormatError, match=path.name):
        ArenaDataset(path)


@pytest.mark.timeout(20)
def test_a_pipe_is_refused_without_waiting_for_it(path):
    os.mkfifo(path)
    with pytest.raises((FormatError, OSError), match=path.name):
        ArenaDataset(path)


def test_a_truncated_store_is_refused_when_it_is_opened(path):
    size = write(path, RECORDS).stat().st_size
    for length in (size - 1, size - 4096, size // 2, 4096, 100, 9):
        os.truncate(path, length)
        with pytest.raises(dlstore.Error, match=path.name):
            ArenaDataset(path)


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_a_damaged_record_is_named_and_the_others_stay_readable(path, compression, io):
    content = write(path, RECORDS, compression=compression).read_bytes()
    flip_bit(path, content.index(RECORDS[17][0].tobytes()) + 5000)
    dataset = ArenaDataset(path, io=io)
    for read in 2 * [
        lambda: dataset[17],
        lambda: dataset[10:][7],
        lambda: dataset.batch([1, 17]),
        lambda: dataset.__getitems__([1, 17]),
        lambda: dataset.buffer(17, 0),
        lambda: dataset.read(17, 0, np.s_[50]),
        lambda: list(dataset),
    ]:
        with pytest.raises(CorruptError, match=rf"{path.name}.*record 17\b"):
            read()
    assert_same(list(dataset[:17]) + list(dataset[18:]), RECORDS[:17] + RECORDS[18:])
    assert list(dataset.column(1)) == list(range(30))
    assert ArenaDataset(path, io=io, verify=False)[17][0][50, 0] == RECORDS[17][0][50, 0] ^ 1


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_no_flipped_bit_gives_wrong_data(path, compression, io):
    records = [(np.full(600, i, np.int16), i) for i in range(12)]
    size = write(path, records, compression=compression, metadata={"a": 1}).stat().st_size
    noticed = 0
    for offset in sorted({*range(256), *range(0, size, 13), *range(size - 256, size)}):
        flip_bit(path, offset)
        try:
            with ArenaDataset(path, io=io) as dataset:
                assert_same(dataset.batch(range(12)), stacked(records))
                assert_same(list(dataset), records)
                assert_same(dataset.column(1), np.arange(12))
                assert dataset.metadata == {"a": 1}
        except dlstore.Error as error:
            assert path.name in str(error)
            noticed += 1
        flip_bit(path, offset)
    assert noticed > 256


def test_a_pickled_dataset_refuses_a_store_that_was_replaced(path):
    handle = pickle.dumps(ArenaDataset(write(path, [1, 2])))
    write(path, [1, 3], overwrite=True)
    with pytest.raises(dlstore.Error, match=path.name):
        pickle.loads(handle)[1]


def test_truncation_under_an_unmapped_reader_is_an_error(path):
    dataset = ArenaDataset(write(path, RECORDS), io="read")
    assert_same(dataset[0], RECORDS[0])
    os.truncate(path, 50_000)
    with pytest.raises(CorruptError, match=path.name):
        dataset[20]
