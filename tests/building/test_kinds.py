"""The kinds of a built store."""

import itertools
import json

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

import dlstore
from dlstore import ArenaDataset, SourceError
from tests.building.helpers import build, encoded, picture, run

KINDS = {"bands": "CHW", "boxes": "xywh"}
RECORDS = [{"bands": np.zeros((5, 6, 7)), "boxes": np.ones((n, 4)), "id": n} for n in range(6)]


@pytest.fixture
def ds(tmp_path):
    return build(RECORDS, tmp_path / "source.dls", kinds=KINDS)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "shards", [[{}], [{"shard_size": 1}], [{"shard": "0/2"}, {"shard": "1/2"}]]
)
def test_kinds_survive_shuffles_and_shards(ds, tmp_path, shuffle, shards):
    for options in shards:
        build(RECORDS, tmp_path / "a", kinds=KINDS, shuffle=shuffle, **options)
        build(tmp_path / "source.dls", tmp_path / "b", shuffle=shuffle, **options)
    for path in [tmp_path / "a", tmp_path / "b", *([file] for file in tmp_path.glob("[ab]/*.dls"))]:
        assert ArenaDataset(path).kinds == KINDS


def test_a_shard_with_other_kinds_is_not_reused(ds, tmp_path):
    build(tmp_path / "source.dls", tmp_path / "set", shard="0/2")
    with pytest.raises(FileExistsError):
        build(tmp_path / "source.dls", tmp_path / "set", shard="0/2", kinds={"boxes": "xyxy"})


def test_a_dataset_keeps_its_kinds(ds, tmp_path):
    def kinds(source, **options):
        return build(source, tmp_path / "a.dls", overwrite=True, **options).kinds

    path = tmp_path / "source.dls"
    assert kinds(ds[::2]) == kinds(ConcatDataset([Subset(ds, [1]), ds])) == KINDS
    assert kinds(ArenaDataset(path, decode=False)) == KINDS
    changed = KINDS | {"boxes": "xyxy"}
    assert kinds(ArenaDataset(path, kinds={"boxes": "xyxy"})) == changed
    assert kinds(ds, kinds={"boxes": "xyxy"}) == changed
    chosen = ArenaDataset(path, fields=("id", "boxes"))
    assert kinds(chosen) == {1: "xywh"}
    assert kinds(chosen, names=("n", "b")) == {"b": "xywh"}
    assert kinds(ds.with_columns(score=np.arange(6))) == KINDS


def test_a_transform_may_change_what_fields_are_so_their_kinds_go(ds, tmp_path, capsys):
    changed = ArenaDataset(tmp_path / "source.dls", transform=lambda record: record)
    assert dlstore.build(changed, tmp_path / "a.dls").kinds == {}
    assert "kinds are not kept" in capsys.readouterr().err


def test_the_flag_and_info(tmp_path, capsys):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 3, 4, 5)), y=np.zeros((2, 4, 5)))
    run(capsys, "build", tmp_path / "a.npz", tmp_path / "a.dls", "--kinds", "x=CHW", "y=mask")
    assert (
        "Kinds        x  CHW\n             y  mask\n" in run(capsys, "info", tmp_path / "a.dls").out
    )
    facts = json.loads(run(capsys, "info", tmp_path / "a.dls", "--json").out)
    assert facts["kinds"] == [{"field": "x", "kind": "CHW"}, {"field": "y", "kind": "mask"}]

    np.save(tmp_path / "b.npy", np.zeros((2, 3, 4)))
    run(capsys, "build", tmp_path / "b.npy", tmp_path / "b.dls", "--kinds", "CT")
    assert "Kinds        CT\n" in run(capsys, "info", tmp_path / "b.dls").out

    build([(1, np.zeros((3, 4)))], tmp_path / "c.dls")
    run(capsys, "build", tmp_path / "c.dls", tmp_path / "d.dls", "--kinds", "1=xyxy")
    assert ArenaDataset(tmp_path / "d.dls").kinds == {1: "xyxy"}


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ("boxes=box", "--kinds: 'box' is no kind"),
        ("bands=CHW xyxy", "--kinds takes FIELD=KIND, not 'xyxy'"),
        ("CHW", "say which field is 'CHW'; the fields are 'bands', 'boxes', 'id'"),
        ("box=xyxy", "no field 'box'; the fields are 'bands', 'boxes', 'id'"),
        (
            "bands=xyxy",
            "record 0: kinds: field 'bands' cannot be 'xyxy', as its arrays are 5 x 6 x 7",
        ),
        ("id=labels", "field 'id' cannot be 'labels', as it holds int"),
    ],
)
def test_bad_kinds_leave_no_store(ds, tmp_path, capsys, kinds, message):
    done = run(
        capsys, "build", tmp_path / "source.dls", tmp_path / "a.dls", "--kinds", *kinds.split()
    )
    assert done.status and message in done.err and not (tmp_path / "a.dls").exists()


def test_a_kind_that_names_no_field_stops_a_long_build_early(tmp_path):
    endless = itertools.cycle(RECORDS)
    with pytest.raises(ValueError, match="no field 'box' in the first 1,000 records"):
        build(endless, tmp_path / "a.dls", kinds={"box": "xyxy"}, shuffle=True, on_error="skip")


def test_a_later_record_may_be_skipped_and_a_field_may_be_optional(tmp_path):
    records = [{"id": 0}, {"boxes": None}, *RECORDS, {"boxes": np.ones((2, 5))}]
    with pytest.raises(SourceError, match=r"list\[8\]: kinds: .* 2 x 5"):
        build(records, tmp_path / "a.dls", kinds=KINDS)
    assert len(build(records, tmp_path / "a.dls", kinds=KINDS, on_error="skip")) == 8


@pytest.mark.parametrize("kind", ["xyxy", "keypoints", "mask"])
def test_images_are_not_shrunk_away_from_what_lies_on_them(tmp_path, kind):
    records = [{"image": picture(), "on": np.ones((2, 2 if kind == "keypoints" else 4))}]
    store = build(records, tmp_path / "a.dls", kinds={"on": kind})
    with pytest.raises(ValueError, match=f"not 'on', whose kind is '{kind}'"):
        build(store, tmp_path / "b.dls", short_side=10)


def test_kinds_decide_what_is_reencoded(tmp_path):
    data = encoded(picture(), "PNG")
    records = [{"a": dlstore.ImageFile(data), "target": dlstore.ImageFile(data)}]
    build(records, tmp_path / "a.dls", kinds={"a": "mask", "target": "image"}, quality=50)
    record = ArenaDataset(tmp_path / "a.dls", decode=False)[0]
    assert record["a"] == data and record["target"].startswith(b"\xff\xd8")
