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
from tests.building.helpers import build, encoded, picture, run, write_files
from tests.building.pasting import built, names, pasted
from tests.sources.test_webdataset import tar

JPEG = encoded(picture())


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def test_text_after_many_numbers_survives_with_a_note(capsys):
    files = {f"{n}.id": b"1" for n in range(300)} | {"z.id": b"abc"}
    ds, out = built(capsys, write("a.tar", files), "a.dls")
    assert ds[300]["id"] == "abc" and "--types id=str" in out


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
        "name.tar": (header("n", 1 << 40, tarfile.GNUTYPE_LONGNAME) + bytes(2048), "too large"),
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
