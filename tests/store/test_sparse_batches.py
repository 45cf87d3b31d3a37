"""A dict that is keyed by data batches as any other does, at a cost that follows the batch."""

import copy
import json
import pickle

import pytest
from PIL import Image
from torch.utils.data import DataLoader

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader, ops
from dlstore.dataset import reader_of
from tests.building.helpers import encoded, picture
from tests.guarantees.test_growth import peak
from tests.store.helpers import write


def counts(n):
    return {f"w{n}": n, f"w{n + 1}": -n}


def columns(numbers, keys=301):
    return {f"w{k}": [counts(n).get(f"w{k}") for n in numbers] for k in range(keys)}


@pytest.fixture(scope="module")
def ds():
    return ArenaDataset.from_records({"id": n, "counts": counts(n)} for n in range(300))


def changed(batch):
    batch["new"], batch["w5"] = 1, 2
    sizes = [len(batch), batch.pop("w7"), len(batch), batch.setdefault("w8"), "w7" in batch]
    return sizes, list(batch.items())


@pytest.mark.parametrize(
    "use",
    [
        *(len, list, dict, repr, json.dumps, copy.copy, copy.deepcopy, changed),
        lambda batch: (batch["w4"], batch["w300"], batch.get("w9"), batch.get("x", 5)),
        lambda batch: ("w200" in batch, "x" in batch, isinstance(batch, dict)),
        lambda batch: (list(batch.values()), list(reversed(batch))),
        lambda batch: {**batch},
        lambda batch: {"x": 1} | batch,
        lambda batch: columns([3, 4, 200]) == batch,
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: type(batch)({"a": 1}),  # as Accelerate and Lightning rebuild a batch
    ],
)
def test_it_is_the_dict_of_lists_that_optional_keys_give(ds, use):
    assert use(ds.batch([3, 4, 200])["counts"]) == use(columns([3, 4, 200]))


def test_an_unknown_key_is_an_error(ds):
    with pytest.raises(KeyError):
        ds.batch([0])["counts"]["x"]


@pytest.mark.parametrize(
    "first",
    [
        lambda ds: next(iter(Loader(ds, 2, device="cpu"))),
        lambda ds: next(iter(Loader(ds, 2, ops={"id": [abs]}, num_workers=1))),
        lambda ds: next(iter(DataLoader(ds, 2, collate_fn=lambda s: dlstore.collate(s)))),
        lambda ds: ds.with_columns(extra=range(300)).batch([0, 1]),
        lambda ds: ArenaDataset([ds[:1], ds[1:]]).batch([0, 1]),
    ],
)
def test_every_way_to_a_batch_leaves_the_lists_unmade(ds, first):
    batch = first(ds)["counts"]
    assert dict.__len__(batch) == 1
    assert batch.optional == [counts(0), counts(1)] and batch == columns([0, 1])


def test_a_sample_for_a_collate_fn(ds):
    (sample,) = next(iter(Loader(ds, 1, ops={"id": [abs]}, collate_fn=list)))
    assert sample["counts"] == {key: column[0] for key, column in columns([0]).items()}


def test_the_memory_of_a_batch_does_not_follow_the_keys_of_the_store(tmp_path):
    def cost(shards):
        paths = [
            write(
                tmp_path / f"{shards}-{s}.dls",
                ({"a": {"b": counts(500 * s + n)}} for n in range(500)),
            )
            for s in range(shards)
        ]
        ds = ArenaDataset(paths)
        ds.batch([0])
        return peak(lambda: (ds.batch(range(256)), ds[:256].column("a")))

    assert cost(10) < 1.2 * cost(1) < 1 << 20


@pytest.mark.parametrize("is_joined", [False, True])
def test_fields_beside_such_keys_are_stacked_and_read_once(monkeypatch, is_joined):
    image = ImageFile(encoded(picture()))
    ds = ArenaDataset.from_records({"image": image, "id": n, **counts(n)} for n in range(300))
    ds = ds.with_columns(id=ds.column("id")) if is_joined else ds
    loader = Loader(ds, 2, ops={"image": [ops.CenterCrop(8)]}, output="numpy")
    monkeypatch.delattr(Image, "open")
    batch = next(iter(loader))
    assert (batch["image"].shape, batch["id"].tolist()) == ((2, 8, 8, 3), [0, 1])
    assert (batch["w1"], batch.optional) == ([0, 1], [counts(0), counts(1)])


def test_a_dict_past_the_limit_costs_the_others_nothing():
    words = dict.fromkeys(range(70_000), 1)
    ds = ArenaDataset.from_records([{"words": words, "id": 0}, {"words": {}, "id": 1, "late": 2}])
    batch = ds.batch([1])
    assert (batch["words"], batch["id"].tolist(), batch["late"]) == ([{}], [1], [2])
    assert len(reader_of(ds).view.core.document(0, "schema")) == 4
    assert ds.column(("words", 69_999)) == [1, None]
