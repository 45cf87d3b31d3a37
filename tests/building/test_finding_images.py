"""What is taken for an image, and which file a name means."""

import json
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from dlstore import SourceError
from tests.building.helpers import build, encoded, names, picture, write_files
from tests.building.pasting import built
from tests.sources.reading import tar

pytestmark = pytest.mark.usefixtures("in_tmp_path")

JPEG = encoded(picture())
FORMATS = {"a.jfif": "JPEG", "b.gif": "GIF", "c": "PNG", "d.dat": "WEBP", "e.dib": "BMP"}
FORMATS |= {"f.pnm": "PPM", "g.jp2": "JPEG2000", "h.x": "TIFF", "i.png": "JPEG"}
if ".avif" in Image.registered_extensions():
    FORMATS["j.avif"] = "AVIF"
IMAGES = {name: encoded(picture(), format) for name, format in FORMATS.items()}
OTHERS = {"k.dng": IMAGES["h.x"], "l.bin": b"BMW is a car maker", "m.jpg.bak": JPEG, "n": b""}


def table(*values, **options):
    Path("t.jsonl").write_text("\n".join(json.dumps({"f": value}) for value in values))
    return build("t.jsonl", "t.dls", files="f", overwrite=True, **options)


def test_content_decides_in_every_source():
    files = IMAGES | OTHERS
    expected = [(40, 30)] * len(IMAGES) + list(OTHERS.values())
    write_files(Path("in"), files)
    Path("a.tar").write_bytes(tar(*((f"0.{name}", data) for name, data in files.items())))
    for values in (
        [record["data"] for record in build("in", "a.dls")],
        [record["f"] for record in table(*files, root="in")],
        list(build("a.tar", "b.dls", format="webdataset")[0].values())[1:],
    ):
        assert [getattr(value, "size", value) for value in values] == expected
    cells = [{"bytes": data, "path": None} for data in IMAGES.values()]
    pq.write_table(pa.table({"image": cells}), "a.parquet")
    assert {record["image"].size for record in build("a.parquet", "c.dls")} == {(40, 30)}


@pytest.mark.parametrize("link", [False, True])
def test_content_decides_in_class_folders_and_pairs(link, capsys):
    for folder in ("cat", "dog"):
        write_files(Path("in", folder), IMAGES | OTHERS)
    ds, out = built(capsys, "in", "a.dls", *["--link"] * link)
    assert names(ds) == [f"{folder}/{name}" for folder in ("cat", "dog") for name in IMAGES]
    assert {image.mode for image, _ in ds} == {"RGB"} and "--by-extension" in out
    assert names(build("in", "b.dls", by_extension=True)) == ["cat/i.png", "dog/i.png"]
    ds = build("in", "c.dls", pair={"image": "cat", "mask": "dog"}, link=link)
    assert [mask.size for _, mask in ds] == [(40, 30)] * len(IMAGES)


@pytest.mark.parametrize(("name", "data"), [("a.jpg", b"<html>"), ("a", JPEG[:-200])])
def test_what_only_seems_an_image_is_a_bad_entry(name, data):
    write_files(Path(), {name: data})
    with pytest.raises(SourceError, match=r"line 1: .*image"):
        table(name)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (r"C:\Users\ann\set\photos\1.jpg", "photos/1.jpg"),
        (r"\\server\share\1.jpg", "1.jpg"),
        (r"D:\old\1.jpg", "photos/1.jpg"),
        ("/content/drive/photos/cat/1.jpg", "photos/cat/1.jpg"),
        ("file:///gone/a%20b.jpg", "a b.jpg"),
        ("../input/set/photos/1.jpg", "photos/1.jpg"),
        ("in/1.jpg", "1.jpg"),
        ("PHOTOS/Img.JPG", "photos/img.jpg"),
        ("café/é.jpg", unicodedata.normalize("NFD", "café/é.jpg")),
        ("photos / 1.jpg\u00a0", "photos/1.jpg"),
        ("ab12", "ab12.jpeg"),
        ("1.2.840", "1.2.840.png"),
        (17, "00017.jpg"),
        (17.0, "17.jpg"),
        ("0017", "train/17.jpg"),
        ("1.jpg", "cat/1.jpg"),
    ],
)
def test_a_name_is_found_where_only_one_file_can_be_meant(name, file):
    write_files(Path("in"), {file: JPEG, str(Path(file).with_suffix(".txt")): b"a caption"})
    ds = table(name, root="in")
    assert (names(ds), ds[0]["f"].size) == ([file], (40, 30))


@pytest.mark.parametrize(
    ("values", "files", "cause"),
    [
        (["17"], ["17.jpg", "17.png"], r"any of '17\.jpg', '17\.png'"),
        ([17], ["017.jpg", "0017.jpg"], "any of"),
        (["a.JPG"], ["a.jpg", "A.jpg"], "any of"),
        (["1.jpg"], ["cat/1.jpg", "dog/1.jpg"], "any of"),
        (["1.jpg"], ["1.png"], r"but there is '1\.png'"),
        (
            ["1.jpg"],
            ["2.jpg", "thumbs/1.jpg"],
            # While the process has other threads, a build makes its paths absolute.
            r"but there is 'thumbs/1\.jpg'.*--root (/.*/)?train/thumbs",
        ),
        (["1"], ["1.txt", "2.jpg", "2.txt"], "no file"),
        (["dog/1.jpg"], ["1.jpg"], "no file"),
        (["/old/val/1.jpg"], ["1.jpg"], "no file"),
        (["/old/dog/1.jpg"], ["cat/1.jpg", "dog/2.jpg"], "no file"),
        (["/old/test/1.jpg"], ["training/1.jpg"], "no file"),
        (["/old/cat/1.jpg", "/old/dog/1.jpg"], ["1.jpg"], "names in both"),
        (["cat"], ["cat/1.jpg"], "is a folder"),
        ([True], ["1.jpg"], "not a file name"),
    ],
)
def test_otherwise_the_message_has_the_cause(values, files, cause):
    write_files(Path("train"), dict.fromkeys(files, JPEG))
    with pytest.raises(SourceError, match=cause):
        table(*values, root="train")


def test_the_summary_shows_how_a_name_was_taken(capsys):
    write_files(Path(), {"train/007.jpg": JPEG, "t.csv": b"id,label\n7,1\n"})
    assert "'7' means 'train/007.jpg'" in built(capsys, "t.csv", "a.dls", "--files", "id")[1]


@pytest.mark.parametrize("arrays", [False, True])
def test_coco_s_names_are_found_too(arrays):
    files = [r"C:\label\images\A.JFIF", "/gone/images/b", r"..\images\c.jpg"]
    images = [{"id": n, "file_name": f, "width": 40, "height": 30} for n, f in enumerate(files)]
    coco = json.dumps({"images": images, "annotations": [], "categories": []}).encode()
    write_files(Path(), {f"images/{name}": JPEG for name in ("a.jfif", "b.jpg", "c.jpg")})
    ds = build(write_files(Path("notes"), {"a.json": coco}) / "a.json", "a.dls", arrays=arrays)
    assert [record["image"].size for record in ds] == [(40, 30)] * 3
