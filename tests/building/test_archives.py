"""Tars and zips of ordinary files, and the limits on members."""

import gzip
import resource
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from dlstore import SourceError
from tests.building.helpers import build, encoded, names, picture, read_files, run, write_files
from tests.building.pasting import built, pasted
from tests.sources.reading import tar

pytestmark = pytest.mark.usefixtures("in_tmp_path")

JPEG = encoded(picture())


def write(name, files):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            for member, data in files.items():
                archive.writestr(member, data)
    else:
        Path(name).write_bytes(tar(*files.items(), compression="gz" * name.endswith("gz")))
    return name


@pytest.mark.parametrize(
    "members",
    [
        [f"train/{kind}.{n}.jpg" for kind in ("cat", "dog") for n in range(3)],
        [f"{kind}.{n}.jpg" for n in range(3) for kind in ("cat", "dog")],
        [f"{n}_jpg.rf.9f{n}.jpg" for n in range(4)],
        ["a", "b", "c"],
    ],
)
def test_pictures_that_webdataset_would_misread_are_a_record_each(members):
    ds = build(write("a.tar", dict.fromkeys(members, JPEG)), "a.dls")
    assert [(r["name"], r["data"].size) for r in ds] == [(name, (40, 30)) for name in members]


def test_views_of_a_scene_stay_one_record():
    members = {f"{key}.{view}.jpg": JPEG for key in range(3) for view in range(2)}
    assert list(build(write("a.tar", members), "a.dls")[0]) == ["__key__", "0.jpg", "1.jpg"]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_tar_of_class_folders_gets_its_command(name, capsys):
    members = ["./pets/dog/1.jpg", "./pets/cat/x/1.png", "./pets/cat/2.jfif", "./pets/README.md"]
    files = dict.fromkeys(members, JPEG) | {"./pets/cat/._2.jpg": b"", "./pets/dog/a.ini": b"x"}
    ds = pasted(capsys, built(capsys, write(name, files), "a.dls")[1])
    assert (ds.classes, list(ds.targets)) == (["cat", "dog"], [1, 0, 0])


def test_a_zip_gives_what_its_folder_does():
    order = ["b/1.jpg", "a/x/z/1.jpg", "a/x-y/1.jpg", "a/x/1.jpg", "a/z.jpg", "a/10.gif"]
    files = {name: encoded(picture(n)) for n, name in enumerate(order)}
    from_zip = build(write("a.zip", files | {"__MACOSX/a/._z.jpg": b""}), "a.dls")
    from_folder = build(write_files(Path("in"), files), "b.dls")
    assert names(from_zip) == names(from_folder)
    assert [(i.tobytes(), y) for i, y in from_zip] == [(i.tobytes(), y) for i, y in from_folder]


def test_an_archive_s_splits_are_kept_apart():
    members = ["d/train/a/1.jpg", "d/train/b/1.jpg", "d/val/a/1.jpg", "d/val/b/1.jpg"]
    write("a.zip", dict.fromkeys(members, JPEG))
    with pytest.raises(SourceError, match=r"--split \(train, val\)"):
        build("a.zip", "a.dls")
    ds = build("a.zip", "a.dls", split="val")
    assert (ds.classes, names(ds)) == (["a", "b"], members[2:])


@pytest.mark.parametrize("name", ["a b.tar", "a b.zip"])
def test_an_archive_with_masks_or_tables_gets_the_command_to_unpack_it(name, capsys):
    files = {f"{folder}/{n}.png": JPEG for folder in ("images", "masks") for n in range(2)}
    assert pasted(capsys, built(capsys, write(name, files), "a.dls")[1]).fields == ("image", "mask")
    _, out, err = run(capsys, "build", write("t" + name, {"d/a.csv": b"x\n1\n"}), "b.dls")
    assert list(pasted(capsys, out + err)) == [{"x": 1}]


def test_a_damaged_zip_is_reported():
    data = Path(write("a.zip", {"a.bin": b"sound", "b.bin": b"marker"})).read_bytes()
    Path("a.zip").write_bytes(data.replace(b"marker", b"Marker"))
    with pytest.raises(SourceError, match=r"b\.bin.*CRC"):
        build("a.zip", "a.dls")
    Path("a.zip").write_bytes(data[:-30])
    with pytest.raises(SourceError, match="damaged or cut short"):
        build("a.zip", "a.dls")


def test_text_in_a_label_or_an_id_survives(capsys):
    files = {"0.cls": b"n01440764", "0.id": b"0012", "0.index": b"7\n"}
    files |= {"1.cls": b"n02", "1.id": b"1_000", "1.index": b"08"}
    ds, out = built(capsys, write("a.tar", files), "a.dls")
    found = [(r["cls"], r["id"], r["index"]) for r in ds]
    assert found == [("n01440764", "0012", 7), ("n02", "1_000", 8)]
    assert "'08' became 8; --types index=str" in out
    assert build("a.tar", "b.dls", types={"index": str})[1]["index"] == "08"


def test_a_label_or_an_id_has_one_type_however_late_text_comes():
    files = {f"{n}.id": b"1" for n in range(300)} | {"y.cls": b"a", "z.cls": b"2", "z.id": b"abc"}
    with pytest.raises(SourceError, match=r"'abc' is no number.*--types id=str"):
        build(write("a.tar", files), "a.dls")
    ds = build("a.tar", "a.dls", types={"id": "str"})
    assert [ds[0]["id"], ds[301]["id"], ds[301]["cls"]] == ["1", "abc", "2"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("files", [{"cat/a.jpg": JPEG, "dog/b.jpg": JPEG}, {"a.b.c": b"1"}])
def test_export_gives_an_archive_s_files_back(name, files, capsys):
    build(write(name, files), "a.dls", format="archive")
    assert run(capsys, "export", "a.dls", "out").status == 0
    assert read_files(Path("out")) == files


def test_a_transformed_archive_is_exported_by_its_new_fields(capsys):
    build(write("a.zip", {"a.txt": b"1"}), "a.dls", transform=lambda r: {"text": r["name"]})
    assert run(capsys, "export", "a.dls", "out").status == 0
    assert read_files(Path("out")) == {"0.text": b"a.txt"}


@pytest.mark.parametrize(
    ("stems", "member", "are_classes"),
    [
        (["n01440764", "n01443537"], "{}_7.JPEG", True),
        (["cat", "dog"], "7.jpg", True),
        (["part-aa", "part-ab"], "7{}.jpg", False),
        (["00000", "00001"], "{}_7.jpg", False),
        (["images_1", "images_2"], "{}_7.jpg", False),
    ],
)
def test_a_tar_for_each_class_gives_the_labels(stems, member, are_classes, capsys):
    Path("tars").mkdir()
    for stem in stems:
        write(f"tars/{stem}.tar", {member.format(stem): JPEG})
    ds = pasted(capsys, built(capsys, "tars", "a.dls")[1])
    assert (len(ds), ds.classes) == (2, stems if are_classes else None)
    assert not are_classes or [label for _, label in ds] == [0, 1]


def header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def test_a_member_past_the_limit_is_a_bad_entry(monkeypatch):
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "4KiB")
    files = {"a.bin": bytes(5000), "a.cls": b"1", "b.txt.gz": gzip.compress(bytes(5000))}
    files |= {f"c.{n}": bytes(1000) for n in range(9)} | {"d.cls": b"2"}
    with pytest.raises(SourceError, match=r"a\.bin is too large.*4\.0 KiB"):
        build(write("a.tar", files), "a.dls")
    assert list(build("a.tar", "a.dls", on_error="skip")) == [{"__key__": "d", "cls": 2}]


def test_endless_members_and_headers_are_refused_in_little_memory():
    endless = gzip.compress(b"1" * (4 << 20)) * 256
    pax = header("p", 12, tarfile.XHDTYPE) + b"12 path=a.b\n".ljust(512, b"\0")
    cases = {
        "inflating.tar": (tar(("0.txt.gz", endless)), "too large"),
        "cut.tar": (header("0.bin", 1 << 40) + bytes(2048), "claims 1.0 TiB"),
        "huge.tgz": (gzip.compress(header("0.bin", 1 << 30)) + endless, "too large"),
        "pax.tgz": (gzip.compress(header("p", 1 << 30, tarfile.XHDTYPE)) + endless, "too large"),
        "name.tar": (header("n", 1 << 40, tarfile.GNUTYPE_LONGNAME) + bytes(5 << 20), "too large"),
        "chain.tar": (pax * 2000, "endless extended headers"),
    }
    write_files(Path(), {name: data for name, (data, _) in cases.items()})
    code = "import sys, dlstore.cli as c; [c.main(['build', a, 'o.dls']) for a in sys.argv[1:]]"
    result = subprocess.run(
        [sys.executable, "-c", code, *cases],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2),
        capture_output=True,
        text=True,
    )
    errors = [line for line in result.stderr.splitlines() if "dlstore build:" in line]
    assert result.returncode == 0 and len(errors) == len(cases), result.stderr
    for error, (name, (_, cause)) in zip(errors, cases.items(), strict=True):
        assert name in error and cause in error
