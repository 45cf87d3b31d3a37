"""What passes the build's check loads, wherever the crop lies; and what Pillow reads passes."""

import io

import numpy as np
import pytest
from PIL import Image

import dlstore
from dlstore import ImageFile, Loader, SourceError, ops
from dlstore.building.image_check import check_image
from dlstore.values.pillow import open_image
from tests.building.helpers import build, encoded, picture, run, write_files
from tests.ops.helpers import compiled

PHOTO = picture(size=(72, 56))
FILES = {
    "4:2:0": encoded(PHOTO),
    "4:4:4 with restarts": encoded(PHOTO, subsampling=0, restart_marker_blocks=3),
    "grey": encoded(PHOTO.convert("L")),
    "progressive": encoded(PHOTO, progressive=True),
    "CMYK": encoded(PHOTO.convert("CMYK")),
    "PNG": encoded(PHOTO, "PNG"),
    "WebP": encoded(PHOTO, "WEBP"),
    "lossless WebP": encoded(PHOTO, "WEBP", lossless=True),
}


def damaged(file, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        at, value = int(random.integers(len(file))), random.bytes(1)
        yield [
            file[:at] + value + file[at + 1 :],
            file[:at] + b"\xff" + value + file[at + 2 :],
            file[:at] + file[at + int(random.integers(1, 40)) :],
            file[:at] + file[-2:],
            file[:at],
        ][random.integers(5)]


def succeeds(function, *arguments):
    try:
        function(*arguments)
    except (ValueError, dlstore.CorruptError):
        return False
    return True


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", FILES)
def test_the_checks_and_the_decoders_agree_on_damaged_files(name, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500_000)  # A damaged size would be slow.
    plans = [compiled(each, "RGB", x=b"") for each in ([], [ops.RandomResizedCrop(8, (0.01, 1))])]
    verdicts = set()
    for file in damaged(FILES[name], 400):
        is_readable = succeeds(open_image, file, "RGB")
        verdicts.add(is_readable)
        for full in (False, True):
            assert succeeds(check_image, file, full, "RGB") == is_readable
        for key in range(4 * is_readable):
            plans[key > 0].run([file], key)
    assert verdicts == {False, True}


def test_a_jpeg_whose_last_block_is_short_loads_in_every_epoch(tmp_path, capsys):
    file = FILES["4:2:0"][:-12] + b"\xff\xd9"
    root = write_files(tmp_path / "in", {"a/1.jpg": file})
    out = run(capsys, "build", root, tmp_path / "a.dls", "--check-images", "full").out
    assert "Images that are damaged" in out and "a/1.jpg" in out
    pixels = np.asarray(Image.open(io.BytesIO(file)))
    ours, pillows = (
        Loader(ds, 1, seed=0, ops={0: [ops.RandomCrop(40)]}, output="numpy")
        for ds in (
            dlstore.ArenaDataset(tmp_path / "a.dls"),
            build([(pixels, 0)], tmp_path / "b.dls"),
        )
    )
    for _ in range(30):
        ((ours_now, _),), ((theirs, _),) = ours, pillows
        np.testing.assert_array_equal(ours_now, theirs)


@pytest.mark.parametrize("name", ["4:2:0", "progressive", "PNG"])
def test_a_build_says_which_images_need_pillows_flag(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    files = {"a/cut.jpg": FILES[name][:-300], "a/b.jpg": FILES[name], "a/c.jpg": FILES["CMYK"]}
    out = run(capsys, "build", write_files(tmp_path / "in", files), tmp_path / "a.dls").out
    assert f"LOAD_TRUNCATED_IMAGES is set: 1, the first in {tmp_path}/in/a/cut.jpg" in out
    loader = Loader(dlstore.ArenaDataset(tmp_path / "a.dls"), 3, ops={0: [ops.Resize((8, 8))]})
    assert next(iter(loader))[0].shape == (3, 8, 8, 3)


@pytest.mark.parametrize("check", ["quick", "full"])
def test_the_check_holds_the_decoders_limit_on_scans(check, tmp_path):
    file = FILES["progressive"]
    scan = file[(start := file.index(b"\xff\xda")) : file.index(b"\xff\xc4", start)]
    with pytest.raises(SourceError, match="more than 500 scans"):
        build([ImageFile(file.replace(scan, scan * 600))], tmp_path / "a.dls", check_images=check)
