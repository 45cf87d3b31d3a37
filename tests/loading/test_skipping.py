"""`on_error="skip"`, and `with_index`, which shows what it did."""

import itertools
import random

import numpy as np
import pytest
import torch

from dlstore import ArenaDataset, Error, Loader, TokenBatchSampler, ops
from tests.loading.datasets import Function
from tests.loading.helpers import png
from tests.store.helpers import flip_bit, write

BAD = [0, 20, 21, 22, 23, 57, 99]

pytestmark = pytest.mark.filterwarnings("ignore:skipped record", "ignore:.*now been skipped")


def picky(value):
    if np.ravel(value)[0] in BAD:
        raise OSError("unreadable")
    return value


class Batched(Function):
    def __getitems__(self, indices):
        return [{"id": picky(index)} for index in indices]


def faulty(kind, folder):
    """A dataset of 100 records with an "id", of which those in BAD fail, and its ops."""
    if kind == "dataset":
        return Function(100, lambda index: {"id": picky(index)}), None
    if kind == "batched dataset":
        return Batched(100), None
    if kind == "transform":
        return ArenaDataset.from_records(range(100), transform=lambda i: {"id": picky(i)}), None
    if kind == "callable":
        records = ({"id": i, "x": np.array([i])} for i in range(100))
        return ArenaDataset.from_records(records), {"x": [picky]}
    if kind in ("image", "listed image"):
        ds = ArenaDataset.from_records({"id": i, "image": png(i in BAD)} for i in range(100))
        return ds, {"image": [ops.Resize((2, 2))]} if kind == "image" else None
    records = [{"id": i, "x": np.full(4096, 1000 + i, np.int32)} for i in range(100)]
    path = write(folder / "a.dls", records)
    for index in BAD:
        flip_bit(path, path.read_bytes().index(records[index]["x"].tobytes()) + 8000)
    return ArenaDataset(path), None


KINDS = ["dataset", "batched dataset", "transform", "callable", "image", "listed image", "damage"]


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_batches_stay_full_and_only_bad_records_are_replaced(kind, workers, tmp_path):
    ds, recipe = faulty(kind, tmp_path)
    loader = Loader(ds, 4, ops=recipe, on_error="skip", with_index=True, num_workers=workers)
    with pytest.warns(UserWarning, match=r"skipped record 0.*loader\.skipped.*Error"):
        batches = list(loader)
    assert all(torch.equal(batch["id"], indices) for batch, indices in batches)
    found = torch.cat([indices for _, indices in batches]).tolist()
    assert [place for place, index in enumerate(found) if place != index] == BAD
    assert len(found) == 100 and not set(found) & set(BAD)
    assert sorted(loader.skipped) == BAD


def test_replacements_hold_after_a_resume_and_keep_ranks_in_step(tmp_path):
    ds, _ = faulty("transform", tmp_path)

    def make(rank):
        return Loader(ds, 8, True, 3, rank=rank, world_size=2, on_error="skip")

    whole = [[batch["id"].tolist() for batch in make(rank)] for rank in range(2)]
    assert [list(map(len, batches)) for batches in whole] == [[8] * 6 + [2]] * 2
    stopped, resumed = make(1), make(1)
    used = list(itertools.islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert [batch["id"].tolist() for batch in (*used, *resumed)] == whole[1]


@pytest.mark.parametrize("order", ["sampler", "batch_sampler", "weights"])
def test_no_record_stands_in_that_the_order_leaves_out(order, tmp_path):
    options = {
        "sampler": {"sampler": range(20, 30)},
        "batch_sampler": {"batch_sampler": [[20, 21], [22, 25], [26]]},
        "weights": {"shuffle": True, "weights": np.arange(100) // 10 == 2},
    }[order]
    loader = Loader(faulty("dataset", tmp_path)[0], on_error="skip", **options)
    assert {i for batch in loader for i in batch["id"].tolist()} <= set(range(24, 30))


def test_a_token_budget_holds(tmp_path):
    lengths = 1 + np.arange(100)
    ds, _ = faulty("transform", tmp_path)
    for batch in Loader(ds, batch_sampler=TokenBatchSampler(ds, 100, lengths), on_error="skip"):
        assert len(batch["id"]) * lengths[batch["id"].numpy()].max() <= 100


def test_code_that_fails_at_random_is_carried_too():
    rng, ds = random.Random(0), ArenaDataset.from_records(np.zeros((600, 1)))
    loader = Loader(ds, 200, ops=[lambda x: x if rng.random() > 0.02 else 1 // 0], threads=1)
    loader.on_error = "skip"
    assert [len(batch) for batch in loader] == [200] * 3 and loader.skipped


@pytest.mark.parametrize("sound", [0, 3])
@pytest.mark.parametrize("is_op", [False, True])
def test_it_gives_up_when_nearly_all_fail(sound, is_op):
    def fail(value):
        return value if value[0] % 100 < sound else {}["label"]

    ds = ArenaDataset.from_records(
        np.arange(5000).reshape(-1, 1), transform=None if is_op else fail
    )
    with pytest.raises(Error, match=r"nearly all records fail.*KeyError: 'label'"):
        list(Loader(ds, 50, ops=[fail] if is_op else None, on_error="skip"))


def test_an_error_of_the_whole_batch_is_not_skipped():
    with pytest.raises(RuntimeError, match="cannot be stacked"):
        list(Loader(Function(8, np.arange), 4, on_error="skip"))


def test_with_index_follows_the_output_and_the_batching(ds):
    batch, indices = next(iter(Loader(ds, 5, True, with_index=True, output="numpy")))
    assert indices.dtype == np.int64 and indices.tolist() == batch[1].tolist()
    assert [index for _, index in Loader(ds[:2], None, with_index=True)] == [0, 1]
    (keyed,) = Loader({"a": 1, "b": 2}, 2, sampler="ba", with_index=True)
    assert (keyed[0].tolist(), keyed[1]) == ([2, 1], ["b", "a"])


def test_a_long_run_of_bad_records_is_not_nearly_all():
    loader = Loader(Function(9000, lambda i: 1 // (i >= 1100)), 64, sampler=range(9000))
    loader.on_error = "skip"
    assert sum(map(len, loader)) == 9000 and sorted(loader.skipped) == list(range(1100))
