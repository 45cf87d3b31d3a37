"""An image's depth, orientation, bands and bytes survive a build."""

import io
import json

import datasets
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader, SourceError, Writer, ops
from tests.building.helpers import build, encoded, image_folder, picture, run, write_files
from tests.sources.reading import saved, tar

RAMP = np.linspace(300, 60000, 64 * 64).reshape(64, 64).astype(np.uint16)


def turned(orientation=6, format="JPEG"):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(picture(size=(48, 32)), format, exif=exif)


def first_batch(ds, *steps):
    return next(iter(Loader(ds, 1, ops={0: list(steps)}, output="numpy")))[0][0]


@pytest.mark.parametrize("options", [[], ["--short-side", 32], ["--quality", 80]], ids=str)
@pytest.mark.parametrize(("format", "mode"), [("PNG", "I;16"), ("TIFF", "I;16"), ("PPM", "I")])
def test_a_folder_of_16_bit_images_is_not_white(tmp_path, capsys, format, mode, options):
    file = encoded(Image.fromarray(RAMP).convert(mode), format)
    root = write_files(tmp_path / "in", {f"a/1.{format.lower()}": file})
    out = run(capsys, "build", root, tmp_path / "a.dls", *options).out
    assert f"decode={{FIELD: {mode!r}}}" in out
    ds = ArenaDataset(tmp_path / "a.dls")
    for read in (lambda: ds[0][0], lambda: first_batch(ds)):
        with pytest.warns(UserWarning, match="upper 8 of its 16 bits"):
            assert_array_equal(read(), np.dstack([RAMP >> 8] * 3))
    ds = ArenaDataset(tmp_path / "a.dls", decode={"image": mode})
    assert_array_equal(ds[0][0], RAMP)
    assert_array_equal(first_batch(ds), RAMP)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_small_values_in_16_bits_stay_as_they_are(mode):
    ds = ArenaDataset.from_records([(Image.fromarray(RAMP % 256), 0)], decode={0: mode})
    for image in (ds[0][0], first_batch(ds)):
        assert_array_equal(np.atleast_3d(image)[..., 0], RAMP % 256)


@pytest.mark.parametrize("values", [RAMP, RAMP / np.float32(60000), -RAMP.astype("i4")], ids=type)
def test_a_conversion_that_loses_values_warns(values):
    ds = ArenaDataset.from_records([(Image.fromarray(values), 0)], decode={0: "L"})
    for read in (lambda: ds[0][0], lambda: first_batch(ds)):
        with pytest.warns(UserWarning, match="clipped"):
            assert_array_equal(read(), Image.fromarray(values).convert("L"))


def tiff(values, **options):
    return saved(tifffile.imwrite, values, **options)


@pytest.mark.parametrize(
    ("file", "remark"),
    [
        (tiff(np.dstack([RAMP] * 3), photometric="rgb"), "16-bit colour"),
        (tiff(np.zeros((5, 8, 8), "u1")), "several pages"),
        (turned(), "ExifTranspose()"),
    ],
    ids=["colour", "pages", "orientation"],
)
def test_a_build_tells_what_reading_leaves_out(tmp_path, capsys, file, remark):
    root = write_files(image_folder(tmp_path / "in"), {"dog/odd.tif": file})
    lines = run(capsys, "build", root, tmp_path / "a.dls").out.splitlines()
    (line,) = (line for line in lines if line.startswith("Images"))
    assert remark in line and line.endswith(f": 1, the first in {root}/dog/odd.tif")


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize(("bands", "dtype"), [(13, "u2"), (2, "u2"), (5, "u1"), (3, "f4")])
def test_a_tiff_of_many_bands_becomes_an_array(tmp_path, bands, dtype, is_planar, compression):
    values = np.random.default_rng(0).integers(0, 250, (20, 30, bands)).astype(dtype)
    file = tiff(
        np.moveaxis(values, 2, 0) if is_planar else values,
        photometric="rgb" if bands == 5 else "minisblack",
        planarconfig="separate" if is_planar else "contig",
        compression=compression,
    )
    ds = build(write_files(tmp_path / "in", {"forest/1.tif": file}), tmp_path / "a.dls")
    assert_array_equal(ds[0][0], values, strict=True)
    assert_array_equal(first_batch(ds, ops.CenterCrop(10)), values[5:15, 10:20])


def test_a_tiff_that_lacks_strips_is_not_filled_with_zeros(tmp_path):
    file = io.BytesIO(tiff(np.ones((20, 30, 13), "u2"), planarconfig="contig", rowsperstrip=10))
    with tifffile.TiffFile(file, mode="r+b") as opened:
        opened.pages[0].tags["ImageLength"].overwrite(40)
    with pytest.raises(SourceError, match=r"1\.tif: .* lacks some of its 4 strips"):
        build(write_files(tmp_path / "in", {"a/1.tif": file.getvalue()}), tmp_path / "a.dls")


def test_a_tiff_that_is_cut_or_huge_is_refused(tmp_path, monkeypatch):
    file = tiff(np.ones((20, 30, 13), "u2"), planarconfig="contig")
    with pytest.raises(SourceError, match=r"list\[0\]: the TIFF image cannot be decoded"):
        build([ImageFile(file[:-100])], tmp_path / "a.dls")
    monkeypatch.setenv("DLSTORE_SIZE_LIMIT", "1KiB")
    with pytest.raises(SourceError, match="its array is too large"):
        build([ImageFile(file)], tmp_path / "a.dls")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_shrinking_keeps_the_orientation(tmp_path, orientation, format):
    root = write_files(tmp_path / "in", {"a/1.jpg": turned(orientation, format)})
    upright = ImageOps.exif_transpose(Image.open(root / "a/1.jpg")).reduce(2)
    ds = build(root, tmp_path / "a.dls", short_side=16, quality=100)
    assert ds[0][0].size == (24, 16)
    for found in (ImageOps.exif_transpose(ds[0][0]), first_batch(ds, ops.ExifTranspose())):
        assert np.abs(np.asarray(found, int) - upright).mean() < 15


def test_a_changed_image_keeps_its_orientation():
    image = Image.open(io.BytesIO(turned())).reduce(2)
    ds = ArenaDataset.from_records([(image, 0), (ImageOps.exif_transpose(image), 0)])
    for at in range(2):
        assert_array_equal(
            first_batch(ds[at:], ops.ExifTranspose()), ImageOps.exif_transpose(image)
        )


@pytest.mark.parametrize("mode", [None, "L"])
@pytest.mark.parametrize("save", ["save_to_disk", "to_parquet"])
def test_a_hugging_face_column_reads_as_its_library_reads_it(tmp_path, save, mode):
    files = [turned(1), turned(6), turned(3, "PNG"), turned(8, "WEBP")]
    theirs = datasets.Dataset.from_dict(
        {"image": [{"bytes": file, "path": None} for file in files]},
        features=datasets.Features({"image": datasets.Image(mode=mode)}),
    )
    getattr(theirs, save)(path := str(tmp_path / ("a.parquet" if "parquet" in save else "a")))
    ours = build(path, tmp_path / "a.dls")
    batches = Loader(ours, 1, ops={"image": [ops.ExifTranspose()]}, output="numpy")
    for record, batch, wanted in zip(ours, batches, theirs, strict=True):
        assert_array_equal(record["image"], wanted["image"])
        assert np.abs(batch["image"][0].astype(int) - wanted["image"]).mean() < 1
    assert ArenaDataset(tmp_path / "a.dls", decode=False)[0]["image"] == files[0]


@pytest.mark.parametrize(
    ("size", "is_told"), [((32, 48), True), ((48, 32), False), ((0, 0), False)]
)
def test_a_coco_image_of_another_size_gets_a_note(tmp_path, capsys, size, is_told):
    image = {"id": 1, "file_name": "1.jpg", "width": size[0], "height": size[1]}
    coco = json.dumps({"images": [image], "annotations": [], "categories": []})
    write_files(tmp_path, {"1.jpg": turned(), "a.json": coco.encode()})
    out = run(capsys, "build", tmp_path / "a.json", tmp_path / "a.dls").out
    assert ("size is not the one in their annotations" in out) == is_told


def through_writer(records, path):
    with Writer(path) as writer:
        writer.extend(records)


@pytest.mark.parametrize(
    "write",
    [
        through_writer,
        build,
        lambda records, path: build(records, path, check_images="full"),
        lambda records, path: build(records, path, transform=dict, workers=0),
    ],
    ids=["Writer", "build", "threads", "transform"],
)
def test_a_photograph_that_is_written_again_keeps_its_bytes(tmp_path, write):
    root = write_files(image_folder(tmp_path / "in"), {"cat/g.jpg": encoded(picture(mode="L"))})
    ds, paths = build(root, tmp_path / "a.dls"), sorted(root.glob("*/*"))

    def records():
        for (image, _), path in zip(ds, paths, strict=True):
            yield {"stored": image, "opened": Image.open(path)}

    write(records(), tmp_path / "b.dls")
    for record, path in zip(ArenaDataset(tmp_path / "b.dls", decode=False), paths, strict=True):
        assert record == {"stored": path.read_bytes(), "opened": path.read_bytes()}
    assert [r["stored"] for r in ArenaDataset(tmp_path / "b.dls")] == [image for image, _ in ds]


@pytest.mark.parametrize(
    "change",
    [lambda image: image.putpixel((3, 4), (1, 2, 3)), lambda image: image.thumbnail((9, 9))],
)
def test_an_image_that_was_changed_in_place_is_stored_as_it_is_now(tmp_path, capsys, change):
    ds = build(image_folder(tmp_path / "in"), tmp_path / "a.dls")
    images = [ds[0][0], Image.open(tmp_path / "in/cat/0.jpg")]
    list(map(change, images))
    for stored, image in zip(dlstore.build(images, tmp_path / "b.dls"), images, strict=True):
        assert_array_equal(stored, image)
    assert "stored as PNG" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("source", "field"), [("classes", 0), ("pairs", 0), ("files", "data"), ("a.tar", "tif")]
)
def test_many_bands_survive_each_source_and_an_export(tmp_path, capsys, caplog, source, field):
    values = np.dstack([RAMP + band for band in range(13)])
    file = tiff(values, photometric="minisblack", planarconfig="contig")
    mask = encoded(picture(mode="L"), "PNG")
    files = {"classes/a/1.tif": file, "pairs/images/1.tif": file, "pairs/masks/1.png": mask}
    write_files(tmp_path, files | {"files/1.tif": file, "a.tar": tar(("1.tif", file))})
    assert_array_equal(build(tmp_path / source, tmp_path / "a.dls")[0][field], values)
    assert not caplog.records
    if source != "a.tar":
        with pytest.raises(SourceError, match="leave out --link"):
            build(tmp_path / source, tmp_path / "b.dls", link=True)
    if source != "pairs":
        assert run(capsys, "export", tmp_path / "a.dls", tmp_path / "out").status == 0
        (exported,) = (tmp_path / "out").rglob("1.tif")
        assert_array_equal(tifffile.imread(exported), values)
        said = run(capsys, "build", tmp_path / source, tmp_path / "c.dls", "--short-side", 8).out
        assert "not resized" in said


def test_a_palette_image_before_photographs_is_read_as_they_are(tmp_path):
    gif, photograph = encoded(picture(mode="P"), "GIF"), encoded(picture())
    ds = build([(ImageFile(file), 0) for file in (gif, photograph, photograph)], tmp_path / "a.dls")
    ((batch, _),) = Loader(ds, 3, ops={0: [ops.CenterCrop((30, 40))]}, output="numpy")
    assert_array_equal(batch, [image.convert("RGB") for image, _ in ds])

    masks = build(
        [(ImageFile(file), 0) for file in (gif, gif, gif, photograph)], tmp_path / "b.dls"
    )
    assert_array_equal(first_batch(masks), masks[0][0])
