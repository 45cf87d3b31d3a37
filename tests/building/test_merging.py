"""`--merge`."""

import tarfile

import numpy as np
import pytest
from PIL import Image

from dlstore import ArenaDataset, SourceError
from tests.building.helpers import build, encoded, picture, read_files, run
from tests.sources import reading
from tests.sources.reading import save

MERGE = {"image": "jpg,png,webp"}
JPEG, PNG = encoded(picture(mode="L")), encoded(picture(mode="RGBA"), "PNG")
MEMBERS = {
    "0.jpg": JPEG,
    "0.txt": b"grey",
    "1.png": PNG,
    "1.txt": b"clear",
    "a (b=c)/2.webp": encoded(picture(), "WEBP"),
    "a (b=c)/2.text": b"small",
    "3.jpg": PNG,  # as img2dataset leaves it when it does not re-encode
    "3.txt": b"misnamed",
}


def write_tar(path, members):
    return save(path, reading.tar(*members.items()))


def test_one_field_holds_whichever_member_a_record_has(tmp_path, capsys):
    tar, out = write_tar(tmp_path / "a.tar", MEMBERS), tmp_path / "a.dls"
    done = run(capsys, "build", tar, out, "--merge", "image=jpg,.PNG,webp", "caption=txt,text")
    assert done.status == 0
    ds = ArenaDataset(out)
    assert {tuple(record) for record in ds} == {("__key__", "image", "caption")}
    assert {record["image"].mode for record in ds} == {"RGB"}
    stored = [(r["image"], r["caption"].encode()) for r in ArenaDataset(out, decode=False)]
    assert [data for pair in stored for data in pair] == list(MEMBERS.values())


def test_export_gives_the_members_back_under_their_own_names(tmp_path, capsys):
    tar = write_tar(tmp_path / "a.tar", MEMBERS)
    build(tar, tmp_path / "a.dls", merge=MERGE | {"txt": ["txt", "text"]}, shuffle=True)
    build(tmp_path / "a.dls", tmp_path / "set", shard_size=1)
    run(capsys, "export", tmp_path / "set", tmp_path / "out")
    assert read_files(tmp_path / "out") == MEMBERS
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "b.tar")
    with tarfile.open(tmp_path / "b.tar") as exported:
        assert {m.name: exported.extractfile(m).read() for m in exported} == MEMBERS


def test_a_key_that_only_looks_merged_is_exported_as_it_is(tmp_path, capsys):
    build(write_tar(tmp_path / "a.tar", {"1 (jpg=png).jpg": JPEG}), tmp_path / "a.dls")
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "out")
    assert read_files(tmp_path / "out") == {"1 (jpg=png).jpg": JPEG}


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"9.jpeg": JPEG}, "it has none of 'jpg', 'png', 'webp', only 'jpeg'"),
        ({"9.jpg": JPEG, "9.png": PNG}, "it has 'jpg', 'png', and can keep only one"),
        ({"9.jpg": JPEG, "9.image": b""}, "the record has a member of that name already"),
    ],
)
def test_none_or_several_make_a_bad_entry(tmp_path, capsys, members, cause):
    tar = write_tar(tmp_path / "a.tar", MEMBERS | members)
    with pytest.raises(SourceError, match=f"a.tar, key 9: --merge image: {cause}"):
        build(tar, tmp_path / "a.dls", merge=MERGE)
    assert len(build(tar, tmp_path / "a.dls", merge=MERGE, on_error="skip")) == 4
    assert cause in capsys.readouterr().err


def test_masks_and_deep_images_keep_their_values_and_other_bytes_stay_bytes(tmp_path):
    deep = encoded(Image.fromarray(np.full((3, 4), 40_000, np.uint16)), "PNG")
    members = {"0.png": deep, "0.seg.gif": encoded(picture(mode="P"), "GIF"), "0.wav": b"RIFF"}
    merge = MERGE | {"mask": "seg.png,seg.gif", "audio": "wav,flac"}
    ds = build(write_tar(tmp_path / "a.tar", members), tmp_path / "a.dls", merge=merge)
    record = ds[0]
    assert (record["image"].getpixel((0, 0)), record["mask"].mode) == (40_000, "P")
    assert (record["audio"], ds.kinds) == (b"RIFF", {"mask": "mask"})


@pytest.mark.parametrize(
    "arguments", ["jpg,png", "image=jpg,,png", "image=__key__", "a=jpg b=jpg,png", "a=jpg a=png"]
)
def test_bad_arguments(tmp_path, capsys, arguments):
    tar = write_tar(tmp_path / "a.tar", MEMBERS)
    done = run(capsys, "build", tar, tmp_path / "a.dls", "--merge", *arguments.split())
    assert done.status and done.err.startswith("dlstore build: --merge")
