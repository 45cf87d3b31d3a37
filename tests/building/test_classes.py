"""`--classes` numbers the labels, and a Hugging Face dataset keeps its own."""

import shutil
import warnings

import datasets
import numpy as np
import pytest
from PIL import Image

import dlstore
from dlstore import ArenaDataset, FormatError, SourceError
from tests.building.helpers import build, run

NATURAL = ["cat", "class2", "class10", "Dog"]


def folder_of(path, names):
    for name in names:
        (path / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(path / name / "a.png")
    return path


@pytest.fixture
def photos(tmp_path):
    return folder_of(tmp_path / "photos", NATURAL)


def labels_of(ds):
    return {name.split("/")[-2]: label for name, label in ds.samples}


def numbered(names):
    return {name: label for label, name in enumerate(names)}


def reviews(labels=(0, 1, -1), feature=None):
    feature = feature or datasets.ClassLabel(names=["neg", "pos"])
    features = datasets.Features(text=datasets.Value("string"), mood=feature)
    return datasets.Dataset.from_dict({"text": ["a"] * len(labels), "mood": labels}, features)


@pytest.mark.parametrize("form", ["folder", "files", "zip", "tar", "store", "linked", "shuffled"])
def test_every_source_of_class_names_is_renumbered(photos, tmp_path, form):
    options = {"files": {"format": "files"}, "linked": {"link": True}}.get(form, {})
    if form == "shuffled":
        options = {"shuffle": True, "shard_size": 1}
    elif form == "store":
        photos = build(photos, tmp_path / "first.dls")
    elif form in ("zip", "tar"):
        photos, options = shutil.make_archive(tmp_path / "a", form, photos), {"format": "archive"}
    out = tmp_path / ("set" if form == "shuffled" else "out.dls")
    ds = build(photos, out, classes=NATURAL, **options)
    assert ds.classes == NATURAL and labels_of(ds) == numbered(NATURAL)


def test_a_split_that_lacks_a_class_takes_those_of_another_store(photos, tmp_path, capsys):
    train, val = build(photos, tmp_path / "train.dls"), folder_of(tmp_path / "val", ["class2"])
    done = run(capsys, "build", val, tmp_path / "val.dls", "--classes", tmp_path / "train.dls")
    assert "3 classes that the source lacks" in done.out
    for ds in (ArenaDataset(tmp_path / "val.dls"), build(val, tmp_path / "b.dls", classes=train)):
        assert ds.classes == train.classes and ds[0][1] == train.class_to_idx["class2"] == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_has_a_name_on_each_line(photos, tmp_path, encoding):
    (file := tmp_path / "map.txt").write_bytes((" \r\n".join(NATURAL) + "\n\n").encode(encoding))
    assert labels_of(build(photos, tmp_path / "a.dls", classes=file)) == numbered(NATURAL)
    file.write_text("cat\n\nDog\n")
    with pytest.raises(SourceError, match="line 2 is blank"):
        build(photos, tmp_path / "b.dls", classes=file)


def test_accents_match_however_they_are_composed(tmp_path):
    photos = folder_of(tmp_path / "photos", ["cafe\u0301", "tea"])
    assert build(photos, tmp_path / "a.dls", classes=["tea", "caf\xe9"]).targets.tolist() == [1, 0]


def test_a_dict_may_leave_indices_unused(photos, tmp_path):
    given = {"Dog": 5, "cat": 0, "class2": 2, "class10": 3}
    ds = build(photos, tmp_path / "a.dls", classes=given)
    assert labels_of(ds) == given
    assert ds.classes == ["cat", "N/A", "class2", "class10", "N/A", "Dog"]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (NATURAL[:3], "does not list: 'Dog'"),
        ([*NATURAL, "cat"], "'cat' more than once"),
        ({"cat": 0, "Dog": 0}, "both 'cat' and 'Dog'"),
        ({0: "cat"}, "names to indices"),
        (set(NATURAL), "takes a list of names"),
        ([], "takes a list of names"),
        (4, "takes a list of names"),
    ],
)
def test_bad_classes_are_refused(photos, tmp_path, classes, message):
    with pytest.raises((ValueError, SourceError), match=message):
        build(photos, tmp_path / "a.dls", classes=classes)
    assert not (tmp_path / "a.dls").exists()


def test_unlisted_classes_can_be_skipped(photos, tmp_path):
    ds = build(photos, tmp_path / "a.dls", classes=["class2", "Dog"], on_error="skip")
    assert labels_of(ds) == {"class2": 0, "Dog": 1}


def test_labels_that_are_no_class_numbers_are_refused(tmp_path):
    with pytest.raises(ValueError, match="has none"):
        build([("x", 0)], tmp_path / "a.dls", classes=["a"])
    one_hot = ArenaDataset.from_records([("x", np.array([0, 1]))], metadata={"classes": [*"ab"]})
    with pytest.raises(SourceError, match="not the number of one of its classes"):
        build(one_hot, tmp_path / "a.dls", classes=[*"ba"])


def test_a_narrow_label_is_widened_where_it_must_be(tmp_path):
    ds = ArenaDataset.from_records([("x", np.uint8(1))], metadata={"classes": [*"ab"]})
    assert build(ds, tmp_path / "a.dls", classes=[*"ba"]).targets.dtype == np.uint8
    assert build(ds, tmp_path / "b.dls", classes={"b": 300}).targets.tolist() == [300]


def test_shards_with_other_classes_are_not_kept(photos, tmp_path):
    build(photos, tmp_path / "set", shard=(0, 1), classes=NATURAL)
    build(photos, tmp_path / "set", shard=(0, 1), classes=numbered(NATURAL))
    with pytest.raises(FileExistsError):
        build(photos, tmp_path / "set", shard=(0, 1), classes=NATURAL[::-1])


def test_an_append_takes_the_classes_of_the_folder(photos, tmp_path):
    build(photos, out := tmp_path / "set", append=True, classes=NATURAL)
    more = folder_of(tmp_path / "more", ["Dog"])
    with pytest.raises(FormatError, match=f"--classes {out}"):
        build(more, out, append=True)
    assert build(more, out, append=True, classes=out).targets.tolist() == [3, 0, 2, 1, 3]


def test_the_summary_says_where_timm_would_differ(photos, tmp_path, capsys):
    plain = folder_of(tmp_path / "plain", "ab")
    assert "timm sorts" not in run(capsys, "build", plain, tmp_path / "b.dls").out
    assert "timm sorts" in run(capsys, "build", photos, tmp_path / "a.dls").out


def test_classes_in_the_metadata_that_would_be_ignored(photos, tmp_path):
    with pytest.warns(UserWarning, match="pass classes="):
        build(photos, tmp_path / "a.dls", metadata={"classes": NATURAL})
    with warnings.catch_warnings(action="error"):
        build(photos, tmp_path / "b.dls", metadata={"classes": sorted(NATURAL)})


@pytest.mark.parametrize("form", ["object", "stream", "folder", "store"])
def test_a_class_label_keeps_its_names_and_can_be_renumbered(tmp_path, form):
    source = reviews().to_iterable_dataset() if form == "stream" else reviews()
    if form == "folder":
        reviews().save_to_disk(source := tmp_path / "saved")
    own = build(source, tmp_path / "a.dls")
    assert own.classes == ["neg", "pos"] and own.column("mood").tolist() == [0, 1, -1]
    ds = build(own if form == "store" else source, tmp_path / "b.dls", classes=["pos", "neg"])
    assert ds.classes == ds.metadata["class_names"]["mood"] == ["pos", "neg"]
    assert ds.column("mood").tolist() == [1, 0, -1] and "neg" not in str(
        ds.metadata.get("features")
    )


def test_several_class_labels_in_a_record(tmp_path):
    feature = datasets.Sequence(datasets.ClassLabel(names=["neg", "pos"]))
    ds = build(reviews([[0, 0, 1], []], feature), tmp_path / "a.dls", classes=["pos", "neg"])
    assert [list(record["mood"]) for record in ds] == [[1, 1, 0], []]


def test_a_class_label_gives_way_to_the_users_names_and_to_a_folder_without_any(tmp_path):
    assert build(reviews(), tmp_path / "a.dls", metadata={"classes": [*"np"]}).classes == [*"np"]
    build([{"text": "b", "mood": 0}], tmp_path / "set", append=True)
    assert len(build(reviews(), tmp_path / "set", append=True)) == 4


def test_a_dict_of_splits_is_refused_with_a_hint(tmp_path):
    with pytest.raises(SourceError, match=r"'train', 'test'.*splits\['train'\]"):
        build(reviews().train_test_split(1), tmp_path / "a.dls")


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"workers": 1}])
def test_the_summary_names_the_columns_that_a_transform_leaves_out(tmp_path, capsys, options):
    rows = [{"text": "a", "label": 0, "id": 1}] * 3
    dlstore.build(rows, tmp_path / "a.dls", transform=lambda r: {"id": r["id"]}, **options)
    assert "are not stored: 'text', 'label'." in capsys.readouterr().err
    dlstore.build(rows, tmp_path / "b.dls", transform=lambda r: {**r, "n": r["id"]}, **options)
    assert "are not stored" not in capsys.readouterr().err
