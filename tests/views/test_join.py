import copy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader, TokenBatchSampler
from tests.ops.helpers import encode, photo
from tests.store.helpers import assert_same
from tests.views.helpers import pairs, plain, samples

of = ArenaDataset.from_records


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"a": 1}, {"b": 2}], [{"a": 1, "new": 8}, {"b": 2, "new": 9}]),
        ([{"new": 1, "a": 3}, {"a": 4}], [{"new": 8, "a": 3}, {"new": 9, "a": 4}]),
        ([(1, 2), (3,)], [(1, 2, 8), (3, None, 9)]),
        (["a", "b"], [("a", 8), ("b", 9)]),
        ([{"a": 1}, None], [({"a": 1}, 8), (None, 9)]),
    ],
)
def test_each_kind_of_record_gains_the_field(dataset_of, records, expected):
    ds = dataset_of(records).with_columns(new=[8, 9])
    assert list(ds) == list(copy.deepcopy(ds)) == expected


def test_a_dataset_adds_its_fields_or_its_whole_records():
    ds, other = pairs([1]), of([{"label": 5, "text": "x"}])
    assert samples(ds.with_columns(other)) == [([1, 1], 5, "x")]
    assert ds.with_columns(other).targets.tolist() == [5]
    assert samples(ds.with_columns(more=other)) == [([1, 1], 1, {"label": 5, "text": "x"})]


@pytest.mark.parametrize("fields", [("label",), (1,), (-1,)])
def test_chosen_fields_gain_the_new_ones_once(fields):
    ds = pairs([1], fields=fields).with_columns(label=[5], weight=[6])
    assert (ds.fields, ds[0]) == (("label", "weight"), (5, 6))


def test_fields_chosen_from_mixed_records_gain_the_new_ones():
    assert list(of([{"a": 1}, None], fields=["a"]).with_columns(b=[8, 9])) == [(1, 8), (None, 9)]


def test_transforms_decode_and_the_subclass_stay():
    class Own(ArenaDataset):
        def __getitem__(self, index):
            return "own", *super().__getitem__(index)

    ds = Own.from_records([(photo(4, 4), 1)], decode={0: "L"}, transform=lambda image: image.mode)
    assert ds.with_columns(weight=[2])[0] == ("own", "L", 1, 2)


@pytest.mark.parametrize(
    "column",
    [
        np.arange(3, dtype=">i4"),
        np.arange(12.0).reshape(3, 4)[:, ::-2],
        np.zeros((3, 0)),
        np.array(["a", "bc", ""]),
        torch.arange(3.0, requires_grad=True).bfloat16(),
        range(3),
        [None, {"a": 1}, b"x"],
    ],
    ids=lambda column: str(getattr(column, "dtype", type(column).__name__)),
)
def test_columns_of_every_kind_reach_the_batch(column):
    ((_, batch),) = Loader(of(range(3)).with_columns(new=column), 3)
    assert list(plain(batch)) == list(plain(column))


def test_an_array_is_copied_and_a_mapped_file_is_not(dataset_of, tmp_path):
    array, mapped = np.zeros((1, 2)), np.memmap(tmp_path / "m", np.float64, "w+", shape=(1, 2))
    ds = dataset_of([{}]).with_columns(array=array, mapped=mapped)
    assert not np.shares_memory(ds[0]["array"], array)
    assert np.shares_memory(ds[0]["mapped"], mapped)
    assert not ds[0]["mapped"].flags.writeable


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        ([1], ValueError, "'new' has 1 items, for 2 records"),
        (np.zeros(3), ValueError, "'new' has 3 items, for 2 records"),
        ("ab", TypeError, "an item for each record, not one str"),
        (np.float32(1), TypeError, "an item for each record"),
        ([1, object()], TypeError, "'new': record 1: type object"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "would lose its mask"),
    ],
)
def test_a_bad_column_is_refused(column, error, message):
    with pytest.raises(error, match=message):
        pairs([0, 1]).with_columns(new=column)


def test_a_dataset_that_cannot_be_added_is_refused():
    with pytest.raises(ValueError, match="has a transform"):
        pairs([0]).with_columns(pairs([0], transform=sum))
    with pytest.raises(TypeError, match="have no names"):
        of([{"a": 1}]).with_columns(pairs([0], names=None))


def test_adding_latents_copies_no_photo(dataset_of, tmp_path):
    files = [encode(photo(16, 16, seed)) for seed in range(3)]
    photos = dataset_of([(ImageFile(file), 7) for file in files], names=("image", "label"))
    ds = photos.with_columns(dataset_of([{"latent": np.full(4, i)} for i in range(3)]))
    for index in range(3):
        here, there = (np.asarray(each.buffer(index, "image")) for each in (ds, photos))
        assert here.ctypes.data == there.ctypes.data

    built = dlstore.build(ds[::-1], tmp_path / "built.dls")
    assert built.fields == ("image", "label", "latent")
    assert [bytes(built.buffer(i, "image")) for i in range(3)] == files[::-1]
    assert_same(built.column("latent"), ds.column("latent")[::-1])


@pytest.mark.parametrize(
    ("context", "collate_fn"), [("fork", None), ("fork", dlstore.collate), ("spawn", None)]
)
def test_workers_get_every_kind_of_part(dataset_of, context, collate_fn):
    ds = ArenaDataset([dataset_of([{"id": 0}, {"id": 1}])[::-1], of([{"id": 2}])])
    ds = ds.with_columns(row=np.arange(3) * 2, text=list("abc"))
    options = {"multiprocessing_context": context, "collate_fn": collate_fn}
    (batch,) = DataLoader(ds, 3, num_workers=1, **options)
    assert plain(batch) == {"id": [1, 0, 2], "row": [0, 2, 4], "text": ["a", "b", "c"]}


def test_a_state_resumes_although_a_column_was_computed_again():
    base = pairs(range(20))
    loader = Loader(base.with_columns(score=np.zeros(20)), 4, shuffle=True)
    batches = iter(loader)
    next(batches)
    resumed = Loader(base.with_columns(score=np.full(20, 1e-9)), 4, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert [plain(batch[1]) for batch in resumed] == [plain(batch[1]) for batch in batches]


def test_token_batches_take_their_lengths_from_a_new_column():
    ds = pairs(range(8)).with_columns(ids=[[0] * (i + 1) for i in range(8)])
    batches = list(TokenBatchSampler(ds, 8, "ids", seed=0))
    assert sorted(index for batch in batches for index in batch) == list(range(8))
    assert all(len(batch) * (max(batch) + 1) <= 8 for batch in batches)
