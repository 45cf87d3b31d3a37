import itertools
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dlstore
from dlstore import ops
from dlstore.ops import images
from tests.ops.decoding import check_pillows_verdict, check_whole_and_crops, in_c, is_declined
from tests.ops.helpers import compiled, encode, photo, pillow
from tests.ops.png_files import (
    GREY,
    INDEXED,
    KINDS,
    RGB,
    assemble,
    header,
    random_chunks,
    random_png,
)

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")

MASKS = {"P": (INDEXED, 8), "1": (GREY, 1), "I;16": (GREY, 16)}
HEADER, *IDATS, END = random_chunks(20, 30)
STREAM = b"".join(content for _, content in IDATS)
ROWS = zlib.decompress(STREAM)
INDEXED_HEADER, PALETTE, *INDICES = random_chunks(20, 30, INDEXED)


def with_stream(stream):
    return assemble([HEADER, (b"IDAT", stream), END])


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("colour", "depth"), KINDS)
def test_every_kind_gives_pillows_pixels(colour, depth, interlaced):
    for mode, transparent in itertools.product(("RGB", "L", "RGBA"), (False, True)):
        file = random_png(21, 37, colour, depth, interlaced, transparent)
        is_keyed = mode == "RGBA" and transparent and colour in (GREY, RGB)
        if is_keyed or (colour, depth) == (GREY, 16):
            assert is_declined(file, mode)
        else:
            check_whole_and_crops(file, mode)


@pytest.mark.parametrize("interlaced", [False, True])
def test_images_so_small_that_passes_are_empty(interlaced):
    for height, width in itertools.product((1, 2, 3, 5, 9), repeat=2):
        for kind in ((GREY, 2), (RGB, 8)):
            check_whole_and_crops(random_png(height, width, *kind, interlaced), "RGB", keys=2)


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("size", [(500, 450), (3, 100_000)])
def test_images_of_several_strips(size, interlaced):
    check_whole_and_crops(random_png(*size, interlaced=interlaced), "RGB", keys=3)


@pytest.mark.parametrize("level", [0, 1, 9])
def test_a_photograph_at_any_compression(level):
    file = encode(photo(300, 400), "PNG", compress_level=level, dpi=(72, 72), icc_profile=b"x" * 99)
    check_whole_and_crops(file, "RGB")


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("mode", MASKS)
def test_masks_keep_their_values_whether_or_not_the_mode_is_asked_for(mode, interlaced):
    plan = compiled([], x=random_png(2, 2, *MASKS[mode]))
    taken = set()
    for kind in KINDS:
        file = random_png(21, 37, *kind, interlaced, transparent=True)
        if (pixels := in_c(plan, file)) is not None:
            assert_array_equal(pixels, images.decode(file, mode, ""), strict=True)
            check_whole_and_crops(file, mode)
            taken.add(kind)
    labels = {(INDEXED, 1), *itertools.product((INDEXED, GREY), (2, 4, 8))}
    assert taken == (labels if mode == "P" else {MASKS[mode]})


def test_a_jpeg_and_its_mask_stay_in_c():
    image, mask = encode(photo(20, 30)), random_png(20, 30, INDEXED)
    plan = compiled([ops.RandomCrop(8)], image=image, mask=mask)
    assert [output.shape for output in plan.core.run((image, mask), 0)] == [(8, 8, 3), (8, 8)]


ODD = {
    "no end": assemble([HEADER, *IDATS]),
    "no header": assemble([*IDATS, END]),
    "two headers": assemble([HEADER, header(10, 30), *IDATS, END]),
    "no width": assemble([header(20, 0), *IDATS, END]),
    "an unknown depth": assemble([header(20, 30, depth=4), *IDATS, END]),
    "an unknown colour type": assemble([header(20, 30, colour=7), *IDATS, END]),
    "an unknown critical chunk": assemble([HEADER, (b"ABCD", b""), *IDATS, END]),
    "no pixels": assemble([HEADER, END]),
    "a chunk among the pixels": assemble([HEADER, IDATS[0], (b"tEXt", b"a\0b"), *IDATS[1:], END]),
    "far too few pixels": assemble([header(9000, 9000), (b"IDAT", STREAM[:99]), END]),
    "no palette": assemble([INDEXED_HEADER, *INDICES]),
    "a late palette": assemble([INDEXED_HEADER, *INDICES[:-1], PALETTE, END]),
    "a long palette": assemble([INDEXED_HEADER, (b"PLTE", bytes(771)), *INDICES]),
    "too many alphas": assemble([INDEXED_HEADER, PALETTE, (b"tRNS", bytes(200)), *INDICES]),
    "a bad zlib header": with_stream(b"\x78\0" + STREAM[2:]),
    "a bad zlib checksum": with_stream(STREAM[:-4] + bytes(4)),
    "no zlib checksum": with_stream(STREAM[:-4]),
    "half a stream": with_stream(STREAM[: len(STREAM) // 2]),
    "too few rows": with_stream(zlib.compress(ROWS[:-91])),
    "too many rows": with_stream(zlib.compress(ROWS * 2)),
    "an unknown filter": with_stream(zlib.compress(b"\5" + ROWS[1:])),
    "animated": encode(photo(9, 9), "PNG", save_all=True, append_images=[photo(9, 9, 1)]),
}


@pytest.mark.parametrize("name", ODD)
def test_pillow_judges_what_is_odd(name):
    assert is_declined(ODD[name])
    check_pillows_verdict(ODD[name])


def test_what_follows_the_pixels_is_ignored():
    file = assemble([HEADER, (b"IDAT", b""), *IDATS, (b"IDAT", b""), (b"tEXt", b"a\0b"), END])
    check_whole_and_crops(file + b"trailer", "RGB")


def test_a_late_decline_names_its_field_and_keeps_the_draws():
    whole, odd = with_stream(STREAM), ODD["too many rows"]
    plan = compiled([ops.RandomCrop((20, 9))], a=whole, b=whole, c=whole)
    assert plan.core.run((whole, odd, whole), 0) == 1
    for key in range(5):
        assert_array_equal(plan.run([whole, odd, whole], key), plan.run([whole] * 3, key))


def test_a_loader_takes_files_that_are_declined_late():
    files = [with_stream(STREAM), ODD["too many rows"]] * 4
    ds = dlstore.ArenaDataset.from_records({"image": dlstore.ImageFile(file)} for file in files)
    (batch,) = dlstore.Loader(ds, 8, ops={"image": [ops.CenterCrop((20, 30))]})
    assert_array_equal(batch["image"], [np.asarray(pillow(files[0]))] * 8)


def test_a_changed_or_missing_byte_is_noticed_wherever_the_crop_lies():
    file = random_png(40, 6)
    plan = compiled([ops.RandomCrop(1)], x=file)
    for at in range(len(file)):
        assert in_c(plan, file[:at], at) is None
        assert in_c(plan, file[:at] + bytes([file[at] ^ 4]) + file[at + 1 :], at) is None


def test_damage_under_sound_checksums_gets_pillows_verdict():
    random = np.random.default_rng(0)
    rows = np.pad(np.asarray(photo(20, 30)).reshape(20, -1) // 32, ((0, 0), (1, 0)))
    stream = np.frombuffer(zlib.compress(rows.tobytes()), np.uint8)
    assert check_pillows_verdict(with_stream(stream.tobytes()))
    for _ in range(500):
        damaged = stream.copy()
        damaged[random.integers(random.choice([40, len(stream)]))] ^= 1 << random.integers(8)
        check_pillows_verdict(with_stream(damaged.tobytes()))


def test_too_many_pixels_are_refused_in_c():
    file = assemble([header(14000, 13000, GREY, 1), (b"IDAT", bytes(30000)), END])
    with pytest.raises(dlstore.CorruptError, match="13000 x 14000 pixels, over the limit"):
        in_c(compiled([], "RGB", x=file), file)
