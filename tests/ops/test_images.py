import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import dlstore
from dlstore import ops
from tests.ops.helpers import (
    box_drawn,
    compiled,
    difference,
    encode,
    noise,
    photo,
    pillow,
    run,
    run_all,
)

PHOTO = photo(83, 117)
JPEGS = {
    "4:4:4": encode(PHOTO, quality=97, subsampling=0),
    "4:2:2": encode(PHOTO, subsampling=1),
    "4:2:0": encode(PHOTO, subsampling=2),
    "optimized": encode(PHOTO, quality=100, optimize=True),
    "grey": encode(PHOTO.convert("L")),
    "progressive": encode(PHOTO, progressive=True),
    "restarts": encode(PHOTO, restart_marker_blocks=5),
    "stored as RGB": encode(PHOTO, keep_rgb=True),
    "trailing bytes": encode(PHOTO) + b"\0trailer" * 9,
    "1x1": encode(PHOTO.resize((1, 1))),
}
OTHERS = {
    "CMYK": encode(PHOTO.convert("CMYK")),
    "PNG": encode(PHOTO, "PNG"),
    "palette": encode(PHOTO.quantize(20), "PNG"),
    "alpha": encode(Image.fromarray(noise(20, 30, 4)), "PNG"),
    "16-bit": encode(Image.fromarray(noise(20, 30, dtype=np.uint16) % 256), "PNG"),
    "bilevel": encode(PHOTO.convert("1"), "PNG"),
    "WebP": encode(PHOTO, "WEBP"),
    "BMP": encode(PHOTO, "BMP"),
    "GIF": encode(PHOTO, "GIF"),
    "TIFF": encode(PHOTO, "TIFF"),
}


def palette_mask(values):
    image = Image.fromarray(values)
    image.putpalette(noise(768).tobytes())
    return encode(image, "PNG")


@pytest.mark.parametrize("name", JPEGS | OTHERS)
def test_what_image_folder_accepts_gives_the_same_picture(name):
    file = (JPEGS | OTHERS)[name]
    assert_array_equal(run([], file, mode="RGB"), pillow(file))
    in_c = compiled([], "RGB", x=file).core.run((file,), 0) != 0
    assert in_c == (name not in ("CMYK", "16-bit", "BMP", "GIF", "TIFF"))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("name", JPEGS)
def test_a_decoded_crop_is_a_crop_of_the_decoded_image(name):
    file, pixels = JPEGS[name], np.asarray(pillow(JPEGS[name]))
    for size in [(1, 1), (2, 3), (8, 8), (17, 31), (70, 100)]:
        plan = compiled([ops.RandomCrop(size, padding=2, pad_if_needed=True)], "RGB", x=file)
        for key in range(100):
            assert_array_equal(plan.run([file], key), plan.run([pixels], key))


def sampled(file, factors):
    """Relabels a 4:2:0 JPEG; with as many blocks in a unit it decodes, to a scrambled picture."""
    at = file.index(b"\xff\xc0") + 11
    return file[:at] + bytes([factors]) + file[at + 1 :]


@pytest.mark.parametrize("factors", [0x41, 0x14])
def test_rare_subsampling(factors):
    file = sampled(encode(photo(64, 96), subsampling=2), factors)
    plan = compiled([ops.RandomCrop(20)], "RGB", x=file)
    for key in range(30):
        assert_array_equal(plan.run([file], key), plan.run([np.asarray(pillow(file))], key))


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("subsampling", [0, 2])
@pytest.mark.parametrize("size", [12, 40, 224])
def test_resized_crops_are_pillows_at_any_reduction(subsampling, size):
    file = encode(photo(375, 500), quality=95, subsampling=subsampling)
    image = pillow(file)
    for key in range(12):
        box = box_drawn(lambda s, i: ops.RandomResizedCrop(s, interpolation=i), 375, 500, key)
        expected = image.crop(box).resize((size, size), Image.Resampling.BILINEAR)
        assert difference(run([ops.RandomResizedCrop(size)], file, key), expected).mean() < 1


@pytest.mark.parametrize(("size", "width"), [(256, 341), (64, 85), (20, 26)])
def test_the_validation_recipe(size, width):
    file = encode(photo(375, 500), quality=95)
    resized = np.asarray(pillow(file).resize((width, size), Image.Resampling.BICUBIC))
    crop = ops.CenterCrop(size * 7 // 8)
    assert (
        difference(run([ops.Resize(size, "bicubic"), crop], file), run([crop], resized)).mean() < 1
    )


def test_views_of_one_jpeg_are_what_each_would_be_alone():
    file = JPEGS["4:2:0"]
    views = [ops.Views([ops.RandomCrop(20)], [ops.RandomResizedCrop(40)], [ops.CenterCrop(9)])]
    plan = compiled(views, x=file)
    for key in range(20):
        pairs = zip(plan.run([file], key), plan.run([np.asarray(pillow(file))], key), strict=True)
        for from_file, from_pixels in pairs:
            assert_array_equal(from_file, from_pixels)


@pytest.mark.parametrize("first", [JPEGS["grey"], JPEGS["4:2:0"], OTHERS["alpha"], OTHERS["CMYK"]])
def test_unmarked_photographs_all_become_rgb(first):
    plan = compiled([ops.CenterCrop(8)], x=first)
    assert plan.outputs == [(np.uint8, (8, 8, 3))]
    for file in (JPEGS | OTHERS).values():
        assert plan.run([file], 0)[0].shape == (8, 8, 3)


def test_unmarked_masks_keep_their_values():
    labels, depth = noise(9, 11) % 21, noise(9, 11, dtype=np.uint16) * 200
    assert_array_equal(run([], palette_mask(labels)), labels, strict=True)
    assert_array_equal(run([], encode(Image.fromarray(depth), "PNG")), depth, strict=True)
    assert run([], encode(Image.fromarray(labels > 9), "PNG")).tobytes() == (labels > 9).tobytes()
    floats = depth.astype(np.float32) / 7
    assert_array_equal(run([], encode(Image.fromarray(floats), "TIFF")), floats, strict=True)


@pytest.mark.parametrize("mode", ["P", "1", "I;16"])
def test_masks_from_pillow_keep_their_values_too(mode):
    mask = Image.fromarray(noise(9, 11)).convert(mode)
    assert_array_equal(run([], encode(mask, "TIFF")), np.asarray(mask), strict=True)


def test_palette_indices_are_never_blended():
    resized = run([ops.ToDtype("int64"), ops.Resize(30)], palette_mask(noise(9, 11) % 2 * 20))
    assert set(np.unique(resized)) == {0, 20}


def test_a_mask_field_takes_grey_images_but_not_colour():
    labels = noise(9, 11)
    plan = compiled([], x=palette_mask(labels))
    assert_array_equal(plan.run([encode(Image.fromarray(labels), "PNG")], 0)[0], labels)
    for file in (JPEGS["4:2:0"], OTHERS["16-bit"]):
        with pytest.raises(ValueError, match=r"first is in mode P.*decode="):
            plan.run([file], 0)


@pytest.mark.parametrize("mode", ["L", "RGBA", "F", "HSV"])
def test_the_mode_that_is_asked_for(mode):
    for file in (JPEGS["grey"], JPEGS["4:2:0"], JPEGS["stored as RGB"], OTHERS["PNG"]):
        assert difference(run([], file, mode=mode), pillow(file, mode)).mean() < 0.1


def test_an_image_and_its_palette_mask_stay_aligned():
    labels = np.kron(noise(6, 8) % 4, np.ones((16, 16), np.uint8)) * 5
    image = encode(Image.fromarray(labels * 16).convert("RGB"), quality=100)
    recipe = [
        ops.RandomResizedCrop(64),
        ops.RandomCrop(72, pad_if_needed=True, fill={"mask": 255}),
        ops.RandomHorizontalFlip(),
        ops.ToTensor(),
        ops.Normalize([0, 0, 0], [16 / 255] * 3),
    ]
    for key in range(10):
        tensor, mask = run_all(recipe, key, image=image, mask=palette_mask(labels))
        assert (tensor.shape, mask.shape, mask.dtype) == ((3, 72, 72), (72, 72), np.uint8)
        assert set(np.unique(mask)) <= {0, 5, 10, 15, 255}
        assert (mask == 255).sum() == 72 * 72 - 64 * 64
        assert (tensor[0][mask == 255] == 0).all()
        assert np.abs(tensor[0] - mask)[mask != 255].mean() < 0.5


@pytest.mark.parametrize(
    "name", ["4:4:4", "4:2:0", "progressive", "restarts", "CMYK", "PNG", "WebP"]
)
def test_a_truncated_image_is_an_error_wherever_the_crop_lies(name):
    file = (JPEGS | OTHERS)[name]
    plan = compiled([ops.RandomCrop(4)], "RGB", x=file)
    for key, length in enumerate(range(0, len(file) - 40, len(file) // 50)):
        with pytest.raises(dlstore.CorruptError, match=r"truncated|cannot be decoded"):
            plan.run([file[:length]], key)


def test_a_progressive_jpeg_cut_between_scans_is_truncated():
    file = JPEGS["progressive"]
    with pytest.raises(dlstore.CorruptError, match="truncated"):
        run([], file[: file.rindex(b"\xff\xc4")])


@pytest.mark.parametrize("name", ["4:4:4", "4:2:0", "restarts"])
def test_missing_data_before_an_end_marker_is_read_as_pillow_reads_it(name):
    file = JPEGS[name][: len(JPEGS[name]) // 2] + b"\xff\xd9"
    with pytest.warns(UserWarning, match="has a damaged image"):
        assert_array_equal(run([], file), pillow(file))


def test_a_truncated_jpeg_loads_when_pillow_is_told_to_load_it(monkeypatch):
    file = JPEGS["4:2:0"][:-500]
    with pytest.raises(dlstore.CorruptError, match="LOAD_TRUNCATED_IMAGES"):
        run([], file)
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    assert_array_equal(run([], file), pillow(file))


def test_a_reduced_decode_of_4_2_2_loses_no_more_colour_than_of_4_2_0():
    def error(side, subsampling):
        image = Image.fromarray(noise(48, 48, 3)).resize((side, side), Image.Resampling.BICUBIC)
        file, resize = encode(image, subsampling=subsampling, quality=95), [ops.Resize(64)]
        return np.abs(run(resize, file) - run(resize, np.asarray(pillow(file))).astype(int)).mean()

    sides = 256, 512, 1024, 2048
    assert max(error(s, "4:2:2") for s in sides) < max(error(s, "4:2:0") for s in sides) < 3


def test_harmless_flaws_are_accepted():
    file = JPEGS["4:2:0"]
    at = file.index(b"\xff\xc0")
    for flawed in (file[:-2], file[:at] + b"junk" + file[at:], file[:-2] + b"\0\0\0\xff\xd9"):
        assert_array_equal(run([], flawed), pillow(file))


def test_damaged_jpegs_give_a_picture_or_an_error():
    random = np.random.default_rng(0)
    plan = compiled([ops.RandomResizedCrop(16)], "RGB", x=b"")
    refused = 0
    for key in range(1500):
        file = np.frombuffer(list(JPEGS.values())[key % len(JPEGS)], np.uint8).copy()
        places = random.integers(0, 700 if key % 3 else len(file), 3) % len(file)
        file[places] = random.integers(0, 256, 3)
        try:
            assert plan.run([file.tobytes()], key)[0].shape == (16, 16, 3)
        except dlstore.CorruptError:
            refused += 1
    assert 0 < refused < 1500


def test_too_many_pixels_are_refused_from_the_header(monkeypatch):
    jpeg, png = JPEGS["progressive"], OTHERS["PNG"]
    at = jpeg.index(b"\xff\xc2") + 5
    header = b"IHDR" + struct.pack(">II", 60000, 50000) + png[24:29]
    huge = [
        jpeg[:at] + struct.pack(">HH", 50000, 60000) + jpeg[at + 4 :],
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:],
    ]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    for file in huge:
        with pytest.raises(dlstore.CorruptError, match=r"60000 x 50000 pixels.*178956970"):
            run([ops.CenterCrop(8)], file, mode="RGB")


def test_endless_scans_are_refused():
    file = JPEGS["progressive"]
    start = file.index(b"\xff\xda")
    first_scan = file[start : file.index(b"\xff\xc4", start)]
    with pytest.raises(dlstore.CorruptError, match="more than 500 scans"):
        run([], file.replace(first_scan, first_scan * 600))


def test_a_thin_strip_is_resized_only_as_far_as_it_is_needed():
    file = encode(Image.new("L", (60000, 1), 128))
    assert (run([ops.Resize(256), ops.CenterCrop(224)], file) == 128).all()
    with pytest.raises(ValueError, match="256 x 15360000 is over the limit"):
        run([ops.Resize(256)], file)


def test_a_jpeg_with_an_odd_scan_header_is_left_to_pillow():
    file = JPEGS["4:2:0"].replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1)
    assert compiled([], x=file).core.run((file,), 0) == 0
    assert_array_equal(run([], file), pillow(file))
