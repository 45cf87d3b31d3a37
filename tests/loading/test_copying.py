"""The gather copies a row some samples after it has opened it, in ways that depend on its size."""

import itertools

import numpy as np
import pytest

from dlstore import ArenaDataset, CorruptError, Loader, ops
from tests.store.helpers import flip_bit, write


@pytest.mark.parametrize("size", [1, 8, 240, 256, 784, 790, 6 << 10, (6 << 10) + 16, 200 << 10])
@pytest.mark.parametrize("batch_size", [1, 17, 64])
def test_rows_of_any_size_reach_their_place(tmp_path, size, batch_size):
    rows = np.random.default_rng(size).integers(0, 256, (70, size), np.uint8)
    # A record with text has no fixed layout, so it interrupts those that wait to be copied.
    records = [
        {"x": row, "id": i, "note": None if i % 23 else "text"} for i, row in enumerate(rows)
    ]
    ds = ArenaDataset(write(tmp_path / "a.dls", records), fields=("x", "id"))
    batches = list(Loader(ds, batch_size, shuffle=True, output="numpy", threads=2))
    got, ids = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(ids) == list(range(len(rows)))
    assert np.array_equal(got, rows[ids])
    assert np.array_equal(ds.batch(ids)[0], rows[ids])


def test_every_window_of_a_large_record_is_checked(tmp_path):
    tokens = np.arange(1 << 18, dtype=np.int32).reshape(2, -1)
    path = write(tmp_path / "a.dls", [{"x": half} for half in tokens])
    flip_bit(path, path.read_bytes().index(tokens[1, -9000:-8990].tobytes()))
    windows = ArenaDataset(path).windows("x", 1024)
    sound = np.arange(240)
    assert np.array_equal(windows.batch(sound), tokens.reshape(-1, 1024)[sound])
    with pytest.raises(CorruptError, match="record 1"):
        windows[247]


def test_keys_that_begin_alike_are_told_apart():
    keys = ["", "\0", "\0a", "a", "a\0", *("annotations"[:n] for n in range(6, 12)), "annotatioms"]
    ds = ArenaDataset.from_records([{key: i for i, key in enumerate(keys)}])
    assert ArenaDataset(ds, fields=keys[::-1])[0] == tuple(reversed(range(len(keys))))


@pytest.mark.parametrize("case", ["batch_sampler", "grown by ops", "long records of a selection"])
def test_large_batches_are_not_grouped_like_small_ones(case):
    """Each batch is of 8 MiB, which the store's mean record does not tell."""
    recipe, size = None, 8
    if case == "batch_sampler":
        ds, size = ArenaDataset.from_records([np.zeros(2048, np.uint8)] * 8), 4096
    elif case == "grown by ops":
        ds = ArenaDataset.from_records(np.zeros((8 + i % 2, 8, 1), np.uint8) for i in range(8))
        recipe = [ops.Resize(512), ops.ToTensor()]
    else:
        records = (np.zeros(1 << 20 if i < 8 else 1, np.uint8) for i in range(20000))
        ds, recipe = ArenaDataset.from_records(records)[:8], [ops.PadSequence()]
    drawn = itertools.count()
    indices = (next(drawn) % 8 for _ in itertools.count())
    order = {"batch_size": size, "sampler": indices}
    if case == "batch_sampler":
        order = {"batch_sampler": (list(itertools.islice(indices, size)) for _ in range(500))}
    taken = len(list(zip(range(10), Loader(ds, ops=recipe, **order), strict=False)))
    assert next(drawn) / size - taken <= 5
