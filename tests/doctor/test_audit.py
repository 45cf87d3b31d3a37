import collections
import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

import dlstore
from dlstore import audit

COUNT = 12_000
Pair = collections.namedtuple("Pair", ["path", "label"])


class Holder(Dataset):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        raise AssertionError("audit loaded a sample")

    @property
    def costly(self):
        raise AssertionError("audit evaluated a property")


@dataclasses.dataclass
class Box:
    path: str
    area: float


@dataclasses.dataclass(slots=True)
class SlottedBox:
    path: str
    area: float


def paths():
    return [f"{i}.jpg" for i in range(COUNT)]


def names(dataset):
    return [attribute.name for attribute in audit(dataset).attributes]


def follow_advice(dataset):
    scope = {"dataset": dataset, "dlstore": dlstore, "np": np, "dataclasses": dataclasses}
    advice = audit(dataset).attributes
    assert advice
    for attribute in advice:
        exec(attribute.replacement, scope)
    assert names(scope["dataset"]) == []
    return scope


@pytest.mark.parametrize(
    ("make", "seventh"),
    [
        (paths, "7.jpg"),
        (lambda: tuple(paths()), "7.jpg"),
        (lambda: collections.deque(paths()), "7.jpg"),
        (lambda: np.array(paths(), dtype=object), "7.jpg"),
        (lambda: dict(enumerate(paths())), "7.jpg"),
        (lambda: [i / 2 for i in range(COUNT)], 3.5),
        (lambda: set(range(COUNT)), 7),
        (lambda: [{"path": p, "box": [1.0]} for p in paths()], {"path": "7.jpg", "box": [1.0]}),
        (lambda: [Pair(p, 1) for p in paths()], {"path": "7.jpg", "label": 1}),
        (lambda: [Box(p, 0.5) for p in paths()], {"path": "7.jpg", "area": 0.5}),
        (lambda: [SlottedBox(p, 0.5) for p in paths()], {"path": "7.jpg", "area": 0.5}),
        (lambda: [torch.tensor(i) for i in range(COUNT)], 7),
        (lambda: [[f"{v}/{f}" for f in range(200)] for v in range(100)], None),
    ],
)
def test_the_replacement_runs_and_keeps_the_data(make, seventh):
    dataset = Holder(items=make(), root="photos", classes=["cat", "dog"])
    expected = dataset.items[7] if seventh is None else seventh
    assert names(dataset) == ["dataset.items"]
    follow_advice(dataset)
    assert dataset.items[7] == expected


def test_a_dict_with_other_keys_can_still_be_looked_up():
    dataset = Holder(captions={path: path.upper() for path in paths()})
    keys = follow_advice(dataset)["captions_keys"]
    assert dataset.captions[np.searchsorted(keys, "77.jpg")] == "77.JPG"


def test_records_that_an_index_also_holds_are_counted_once():
    records = [{"path": path, "box": [i / 2, i / 3]} for i, path in enumerate(paths())]
    by_image = {i: records[i : i + 4] for i in range(0, COUNT, 4)}
    alone = audit(Holder(records=records)).bytes_per_worker
    assert alone <= audit(Holder(by_image=by_image, records=records)).bytes_per_worker < 1.2 * alone


def test_nested_datasets_and_aliases_are_followed():
    samples = [(path, 0) for path in paths()]
    folder = Holder(samples=samples, imgs=samples, coco=Holder(splits={"it's\x1b": paths()}))
    dataset = Subset(ConcatDataset([Holder() for _ in range(20)] + [folder]), range(COUNT))
    assert names(dataset) == [
        "dataset.dataset.datasets[20].samples",
        'dataset.dataset.datasets[20].coco.splits["it\'s\\x1b"]',
    ]
    follow_advice(dataset)
    assert folder.imgs is folder.samples


def test_many_small_datasets_add_up():
    parts = [Holder(items=[f"{part}/{i}" for i in range(2000)]) for part in range(30)]
    assert names(parts[0]) == []
    assert len(names(ConcatDataset(parts))) == 30
    assert "20 smaller ones" in str(audit(ConcatDataset(parts)))


def test_a_bare_list_and_an_odd_attribute_name():
    assert follow_advice(paths())["dataset"][7] == "7.jpg"
    assert follow_advice(Holder(**{"two words": paths()}))["dataset"]


def test_arrays_and_shared_objects_are_harmless():
    labels = ["cat", "dog"]
    dataset = Holder(
        pixels=np.zeros((COUNT, 8)),
        tensor=torch.zeros(COUNT),
        targets=[i % 10 for i in range(100 * COUNT)],
        labels=[labels[i % 2] for i in range(100 * COUNT)],
        arena=dlstore.ArenaDataset.from_records(paths()),
        library=np,
    )
    dataset.itself = dataset
    assert str(audit(dataset)).startswith("No attribute")


def test_records_that_point_back_or_nest_without_end():
    dataset = Holder()
    chain = None
    for _ in range(5000):
        chain = [chain]
    dataset.items = [Holder(owner=dataset, path=path, chain=chain) for path in paths()]
    [found] = audit(dataset).attributes
    assert found.objects == pytest.approx(2 * COUNT, rel=0.05)


def test_what_a_store_cannot_hold_is_named():
    [found] = audit([(path, Box(path, 0.5)) for path in paths()]).attributes
    assert found.replacement.endswith("# first turn each Box into plain values")


@pytest.mark.parametrize("wrong", [Holder, "data.dls", None])
def test_what_is_no_dataset_is_refused(wrong):
    with pytest.raises(TypeError, match="needs a Dataset instance"):
        audit(wrong)


def test_the_estimate_is_near_what_a_forked_worker_copies():
    code = """if True:
        import os, psutil
        from dlstore import audit
        records = [{"file": f"{i}.jpg", "box": [i / 2, i / 3], "id": i} for i in range(200_000)]
        estimate = audit(records).bytes_per_worker
        if os.fork() == 0:
            before = psutil.Process().memory_full_info().uss
            for record in records:
                record["file"], record["id"], [*record["box"]]
            print(estimate / (psutil.Process().memory_full_info().uss - before))
        else:
            os.wait()
    """
    assert 0.7 < float(subprocess.check_output([sys.executable, "-c", code])) < 1.3
