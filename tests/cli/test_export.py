import gzip
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

from dlstore import ArenaDataset, ImageFile, Writer
from tests.building.helpers import (
    build,
    damage,
    encoded,
    image_folder,
    picture,
    read_files,
    run,
    write_files,
)


def test_an_image_folder_comes_back_as_it_was(tmp_path, capsys):
    root = image_folder(tmp_path / "in")
    (root / "cow").mkdir()
    (tmp_path / "out").mkdir()
    build(root, tmp_path / "a.dls", shuffle=True, compress="lz4")
    assert run(capsys, "export", tmp_path / "a.dls", tmp_path / "out").status == 0
    assert read_files(tmp_path / "out") == read_files(root)
    assert sorted(os.listdir(tmp_path / "out")) == ["cat", "cow", "dog"]


def test_other_files_come_back_too(tmp_path, capsys):
    root = write_files(tmp_path / "in", {"a.wav": b"sound", "deep/er/b": b""})
    np.save(root / "c.npy", np.eye(2))
    build(root, tmp_path / "a.dls")
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "out")
    assert read_files(tmp_path / "out") == read_files(root)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_tar_is_a_webdataset_that_builds_again(tmp_path, capsys, name):
    jpeg = encoded(picture())
    record = {"image": ImageFile(jpeg), "label": 3, "text": "é", "box": [1.5], "x": np.arange(2)}
    build([record, record], tmp_path / "a.dls")
    run(capsys, "export", tmp_path / "a.dls", tmp_path / name)
    with tarfile.open(tmp_path / name) as tar:
        assert tar.getnames()[:5] == [
            "0.image.jpg",
            "0.label.cls",
            "0.text",
            "0.box.json",
            "0.x.npy",
        ]

    build(tmp_path / name, tmp_path / "b.dls")
    back = ArenaDataset(tmp_path / "b.dls", decode=False)[1]
    assert (back["image.jpg"], back["label.cls"], back["box.json"]) == (jpeg, 3, [1.5])
    run(capsys, "export", tmp_path / "b.dls", tmp_path / f"again-{name}")
    assert (tmp_path / f"again-{name}").read_bytes() == (tmp_path / name).read_bytes()


def test_webdataset_members_keep_their_names_and_meaning(tmp_path, capsys):
    members = {"k.json": b'"text"', "k.txt.gz": gzip.compress(b"zip"), "k.id": b"7", "k.wav": b"w"}
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(write_files(tmp_path / "in", members), "part")
    first = build(tmp_path / "a.tar", tmp_path / "a.dls")
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "b.tar")
    assert list(build(tmp_path / "b.tar", tmp_path / "b.dls")) == list(first)


def test_json_lines(tmp_path, capsys):
    record = ("é\udcff", [np.float32([[0.5, np.nan]]), b"\0", Path("p"), None, {1: 2**70}])
    build([record], tmp_path / "a.dls", names=("text", "rest"))
    rest = [[[0.5, "nan"]], {"base64": "AA=="}, "p", None, {"1": 2**70}]
    printed = run(capsys, "export", tmp_path / "a.dls", "-").out
    assert json.loads(printed) == {"text": "é\udcff", "rest": rest}
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "a.jsonl.gz")
    assert gzip.decompress((tmp_path / "a.jsonl.gz").read_bytes()).decode() == printed


@pytest.mark.parametrize("format", ["files", "webdataset"])
@pytest.mark.parametrize("out", ["out", "out.tar"])
def test_names_cannot_leave_the_output_or_replace_each_other(tmp_path, capsys, format, out):
    names = [
        "../up",
        f"{tmp_path}/absolute",
        "a/../../../b",
        "same",
        "same",
        "same/child",
        "..",
        "x" * 999,
    ]
    with Writer(tmp_path / "a.dls") as writer:
        writer._manifest["build"] = {"format": format}
        for number, name in enumerate(names):
            writer._add({"data": b"%d" % number, "/../../field": b""}, number, name)
    (tmp_path / "in").mkdir()
    assert run(capsys, "export", tmp_path / "a.dls", tmp_path / "in" / out).status == 0
    assert sorted(os.listdir(tmp_path)) == ["a.dls", "in"]
    assert os.listdir(tmp_path / "in") == [out]
    if out == "out":
        files = read_files(tmp_path / "in" / out)
    else:
        with tarfile.open(tmp_path / "in" / out) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        assert not [name for name in files if name[0] == "/" or ".." in name.split("/")]
    assert sorted(filter(None, files.values())) == [b"%d" % n for n in range(len(names))]


def test_an_existing_file_needs_overwrite(tmp_path, capsys):
    build([1], tmp_path / "a.dls")
    (tmp_path / "a.jsonl").write_text("old")
    command = ["export", tmp_path / "a.dls", tmp_path / "a.jsonl"]
    assert run(capsys, *command).status == 1
    assert run(capsys, *command, "--overwrite").status == 0
    assert (tmp_path / "a.jsonl").read_text() == "1\n"


@pytest.mark.parametrize("out", ["out", "out.tar"])
def test_a_failed_export_leaves_nothing(tmp_path, capsys, out):
    build([b"a" * 9000, b"b" * 9000 + b"mark" + b"b" * 9000], tmp_path / "a.dls")
    damage(tmp_path / "a.dls", b"mark")
    assert run(capsys, "export", tmp_path / "a.dls", tmp_path / out).status == 1
    assert os.listdir(tmp_path) == ["a.dls"]


def test_keys_that_read_alike_are_both_exported(tmp_path, capsys):
    build([{1: "a", "1": "b", None: "c"}], tmp_path / "a.dls")
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "a.jsonl")
    assert json.loads((tmp_path / "a.jsonl").read_text()) == {"1": "a", "'1'": "b", "None": "c"}
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "out")
    assert read_files(tmp_path / "out") == {"0.1.txt": b"a", "0._1.txt": b"b", "0.None.txt": b"c"}


def test_an_archive_of_another_kind_does_not_become_a_folder(tmp_path, capsys):
    build([1], tmp_path / "a.dls")
    assert run(capsys, "export", tmp_path / "a.dls", tmp_path / "a.tar.xz").status == 2
    assert os.listdir(tmp_path) == ["a.dls"]
