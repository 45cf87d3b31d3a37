import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from dlstore import ArenaDataset, ImageFile, SourceError
from dlstore.building.image_check import check_image
from dlstore.dataset import reader_of
from dlstore.values.images import MAX_PIXELS
from tests.building.helpers import (
    build,
    encoded,
    image_folder,
    picture,
    read_files,
    run,
    write_files,
)

KINDS = {
    "jpeg": encoded(picture()),
    "progressive": encoded(picture(), progressive=True),
    "cmyk": encoded(picture(mode="CMYK")),
    "png": encoded(picture(), "PNG"),
    "webp": encoded(picture(), "WEBP"),
    "bmp": encoded(picture(), "BMP"),
    "ppm": encoded(picture(), "PPM"),
}


def decodes(data):
    try:
        check_image(data, full=True)
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("kind", KINDS)
def test_the_quick_check_catches_every_harmful_truncation(kind):
    data = KINDS[kind]
    check_image(data, full=False)
    for length in range(0, len(data), 7):
        if not decodes(data[:length]):
            with pytest.raises(ValueError, match="image"):
                check_image(data[:length], full=False)
    assert not decodes(data[: len(data) // 2])


def test_a_jpeg_cut_off_after_its_thumbnail_is_caught():
    data = encoded(picture(), exif=b"Exif\0\0" + KINDS["jpeg"])
    with pytest.raises(ValueError, match="image"):
        check_image(data[: data.index(b"\xff\xd9") + 2], full=False)


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_bytes_after_an_image_are_no_reason_to_refuse_it(tmp_path, kind):
    assert len(build([ImageFile(KINDS[kind] + b"trailer")], tmp_path / "a.dls")) == 1


def test_the_full_check_finds_a_png_that_was_written_wrongly(tmp_path):
    stream = b"IDAT" + zlib.compress(bytes(121 * 20) + b"\x09" * 1210)
    chunk = struct.pack(">I", len(stream) - 4) + stream + struct.pack(">I", zlib.crc32(stream))
    root = write_files(tmp_path / "in", {"a/1.png": KINDS["png"][:33] + chunk + KINDS["png"][-12:]})
    assert len(build(root, tmp_path / "quick.dls")) == 1
    with pytest.raises(SourceError, match=r"1\.png: the image cannot be decoded"):
        build(root, tmp_path / "full.dls", check_images="full")


def test_an_image_past_the_pixel_limit_is_refused(monkeypatch):
    assert MAX_PIXELS == 2 * Image.MAX_IMAGE_PIXELS
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    data = bytearray(KINDS["jpeg"])
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    with pytest.raises(ValueError, match="more than 178,956,970 pixels"):
        check_image(bytes(data), full=False)


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_images_stop_the_build_or_are_listed(tmp_path, capsys, workers):
    bad = {"cat/cut.jpg": KINDS["jpeg"][:-200], "dog/empty.jpg": b"", "dog/page.jpg": b"<html>"}
    root = write_files(image_folder(tmp_path / "in"), bad)
    command = ["build", root, tmp_path / "a.dls", "--workers", workers]
    status, _, err = run(capsys, *command)
    assert (status, err.count("\n")) == (1, 1)
    assert "cat/cut.jpg" in err
    assert list(tmp_path.iterdir()) == [root]

    status, out, err = run(capsys, *command, "--on-error", "skip")
    assert status == 0
    assert "Skipped 3 bad entries" in out
    assert all(name in err for name in bad)
    assert list(ArenaDataset(tmp_path / "a.dls").source_index) == [0, 1, 2, 4, 5, 6]


def test_images_deep_in_a_record_are_checked(tmp_path):
    with pytest.raises(SourceError, match=r"list\[0\]: not an image"):
        build([{"views": [(1, ImageFile(b"junk"))]}], tmp_path / "a.dls")


def test_short_side_shrinks_large_images_only(tmp_path, capsys):
    files = {
        "a/1.jpg": encoded(picture(1, (200, 100))),
        "a/2.png": encoded(picture(2, (100, 150), "RGBA"), "PNG"),
        "a/3.jpg": encoded(picture(3, (90, 40))),
    }
    root = write_files(tmp_path / "in", files)
    ds = build(root, tmp_path / "a.dls", short_side=50, quality=95)
    assert [image.size for image, _ in ds] == [(100, 50), (50, 75), (90, 40)]
    assert np.abs(np.asarray(ds[0][0], int) - picture(1, (100, 50))).mean() < 6
    assert reader_of(ds).stored(2)[0].data == files["a/3.jpg"]
    assert "quality 95, short side 50" in run(capsys, "info", tmp_path / "a.dls").out

    build(root, tmp_path / "serial.dls", short_side=50, quality=95, workers=0)
    assert (tmp_path / "a.dls").read_bytes() == (tmp_path / "serial.dls").read_bytes()
    build(tmp_path / "a.dls", tmp_path / "again.dls", compress="lz4")
    assert "short side 50" in run(capsys, "info", tmp_path / "again.dls").out


def test_quality_alone_keeps_the_size(tmp_path):
    root = image_folder(tmp_path / "in", size=(200, 100))
    ds = build(root, tmp_path / "a.dls", quality=20)
    assert ds[0][0].size == (200, 100)
    assert len(reader_of(ds).stored(0)[0].data) < len(read_files(root)["cat/0.jpg"])


@pytest.mark.parametrize(
    ("field", "mode"),
    [("other", "P"), ("other", "L"), ("other", "I;16"), ("other", "RGB"), ("mask", "RGB")],
)
@pytest.mark.parametrize("as_file", [False, True])
def test_a_mask_is_never_reencoded_and_stays_aligned(tmp_path, field, mode, as_file):
    image, mask = picture(0, (200, 100)), picture(1, (200, 100), "L").convert(mode)
    record = {"image": image, field: ImageFile(encoded(mask, "PNG")) if as_file else mask}
    if field == "mask":
        record = dict(reversed(record.items()))
        record["image"] = ImageFile(encoded(image))
    [stored] = build([record], tmp_path / "a.dls", short_side=50, quality=50)
    assert (stored[field].mode, stored[field].tobytes()) == (mode, mask.tobytes())
    assert stored["image"].size == (200, 100)


def test_a_dataset_s_pictures_are_reencoded(tmp_path):
    ds = build([(picture(0, (200, 100)), 1)], tmp_path / "a.dls", short_side=50)
    assert ds[0][0].size == (100, 50)


def test_a_python_without_memfd_create_reencodes_alike(tmp_path, monkeypatch):
    def reencoded(name):
        build([ImageFile(KINDS["jpeg"])], tmp_path / name, quality=30, workers=0)
        return ArenaDataset(tmp_path / name, decode=False)[0]

    usual = reencoded("a.dls")
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert reencoded("b.dls") == usual != KINDS["jpeg"]


@pytest.mark.parametrize("field", ["semantic", "instances", "trimap", "ann", "segmask"])
def test_a_first_image_that_is_named_like_a_mask_is_not_reencoded(tmp_path, field):
    for name in ("mask.png", "photo.jpg"):
        Image.new("RGB", (16, 16), (1, 2, 3)).save(tmp_path / name)
    mask, photo = ImageFile(tmp_path / "mask.png"), ImageFile(tmp_path / "photo.jpg")
    records = [{field: mask, "image": photo}, {"instance_images": photo}]
    ds = build(records, tmp_path / "a.dls", short_side=8)
    assert bytes(ds.buffer(0, field)) == (tmp_path / "mask.png").read_bytes()
    assert (ds[0]["image"].size, ds[1]["instance_images"].size) == ((16, 16), (8, 8))
