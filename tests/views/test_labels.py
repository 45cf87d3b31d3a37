"""Labels, `targets` and `classes` do not part without a word; and columns can be removed."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from dlstore import ArenaDataset, Loader, build, ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LABELS = [0, 0, 1, 1, 2, 2]


def labelled(labels=LABELS, classes="abc", **options):
    records = [(np.float32([n]), label) for n, label in enumerate(labels)]
    told = {"names": ("x", "label"), "metadata": {"classes": list(classes)}}
    return ArenaDataset.from_records(records, **told, **options)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_other_targets_get_a_warning_whose_advice_works(kind):
    ds = labelled()
    ds.targets = kind(LABELS)
    with pytest.warns(UserWarning, match=r"with_columns\(label=targets\)"):
        ds.targets = kind([1, *LABELS[1:]])
    assert (ds[0][1], ds.with_columns(label=ds.targets)[0][1]) == (0, 1)
    assert ds.with_columns(label=LABELS).targets.tolist() == LABELS


@pytest.mark.parametrize("loader", [Loader, DataLoader])
def test_targets_changed_in_place_get_one_when_they_are_loaded(loader):
    untouched, changed = labelled(), labelled()
    untouched.targets[0], changed.targets[0] = 0, 2
    list(loader(untouched, 6))
    with pytest.warns(UserWarning, match="differs from the stored labels"):
        list(loader(changed, 6))


def test_targets_may_describe_what_a_target_transform_gives():
    ds = labelled(target_transform=lambda label: label + 1)
    ds.targets = ds.targets + 1
    assert [label for _, label in ds] == ds.targets.tolist()


@pytest.mark.parametrize("labels", [[2, 2, 0, 0, 1, 1], [0, 0, 0, 0, 1, 1], [0, 7, 1, 1, 2, 2]])
@pytest.mark.parametrize("kind", [list, np.array])
def test_renumbered_labels_get_a_warning(labels, kind, tmp_path):
    with pytest.warns(UserWarning, match="Assign ds.classes"):
        ds = labelled().with_columns(label=kind(labels))
    assert ds.class_to_idx["a"] == 0
    ds.classes = [*"bca"]
    assert ds.class_to_idx["a"] == ds[1:].class_to_idx["a"] == 2
    assert build(ds, tmp_path / "a.dls", quiet=True).classes == [*"bca"]


@pytest.mark.parametrize("labels", [LABELS, [0, 1, 1, 1, 2, 2], [-1, -1, 1, 1, 2, 2]])
def test_corrected_labels_keep_their_classes(labels):
    assert labelled().with_columns(label=labels).classes == [*"abc"]


def test_labels_from_a_dataset_bring_its_classes():
    ds = labelled().with_columns(labelled([2, 2, 1, 1, 0, 0], "cba"))
    assert [ds.classes[label] for _, label in ds] == [*"aabbcc"]


def test_the_advice_for_a_target_transform_under_ops_works():
    with pytest.raises(ValueError, match=r"'label': \[target_transform\]"):
        Loader(labelled(target_transform=abs), 6, ops={"x": [ops.ToDtype(torch.float64)]})
    ((_, labels),) = Loader(labelled(), 6, ops={"label": [{0: 5, 1: 6, 2: 7}.__getitem__]})
    assert labels.tolist() == [5, 5, 6, 6, 7, 7]


def test_dicts_stay_dicts_without_a_column():
    ds = ArenaDataset.from_records({"text": "a", "ids": [n], "label": n} for n in range(3))
    less = pickle.loads(pickle.dumps(ds.remove_columns("text")))
    assert less[1] == {"ids": [1], "label": 1} and less.fields == ("ids", "label")
    assert next(iter(Loader(ds.remove_columns(["text", "ids"]), 3))).keys() == {"label"}
    with pytest.raises(KeyError, match="no field 'txt'"):
        ds.remove_columns("txt")
    with pytest.raises(ValueError, match="no field"):
        ds.remove_columns(ds.fields)


def test_tuples_close_up():
    assert labelled().remove_columns("x")[2] == (1,)
    assert labelled(fields=("label", "x")).remove_columns("x").fields == ("label",)
    assert ArenaDataset.from_records([(1, 2, 3)]).remove_columns(1).column(1).tolist() == [3]
