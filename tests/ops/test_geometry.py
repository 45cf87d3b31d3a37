import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dlstore import ops
from tests.ops.helpers import box_drawn, compiled, coordinates, difference, noise, photo, run

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


@pytest.mark.parametrize("size", range(1, 14))
def test_center_crop_rounds_and_pads_as_torchvision_does(size):
    array = noise(8, 7, 3) | 1
    missing = [max(size - side, 0) for side in (8, 7)]
    padded = np.pad(array, [*((n // 2, n - n // 2) for n in missing), (0, 0)])
    top, left = (round((side - size) / 2) for side in padded.shape[:2])
    expected = padded[top : top + size, left : left + size]
    assert_array_equal(run([ops.CenterCrop(size)], array), expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("shape", [(3, 4), (1, 2), (9, 8)])
def test_random_crop_reaches_every_window_of_the_padded_array(mode, shape):
    array = noise(*shape, 2, dtype=np.float32)
    extra = {"constant_values": 7} if mode == "constant" else {}
    padded = np.pad(array, [(5, 2), (1, 6), (0, 0)], mode, **extra)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 3, 2)).reshape(-1, 24)
    plan = compiled([ops.RandomCrop((4, 3), (1, 5, 6, 2), fill=7, padding_mode=mode)], x=array)
    seen = {plan.run([array], key)[0].tobytes() for key in range(2500)}
    assert seen == {window.tobytes() for window in windows}


def test_random_crop_is_uniform_and_independent_of_the_flip():
    array = coordinates(6, 7)
    plan = compiled([ops.RandomCrop(4), ops.RandomHorizontalFlip(0.25)], x=array)
    counts = np.zeros((3, 4, 2))
    for key in range(12000):
        row = plan.run([array], key)[0][0]
        counts[row[0, 0], row[:, 1].min(), int(row[0, 1] > row[1, 1])] += 1
    expected = np.broadcast_to([750, 250], counts.shape)
    assert (np.abs(counts - expected) < 4.5 * np.sqrt(expected)).all()


def test_pad_if_needed_puts_the_array_anywhere_in_the_crop():
    array = np.ones((2, 9, 3), np.uint8)
    op = ops.RandomCrop(5, pad_if_needed=True, fill=(7, 8, 9))
    tops = set()
    for key in range(60):
        crop = run([op], array, key)
        rows = crop[:, 0, 0] == 1
        assert rows.sum() == 2
        assert (crop[~rows] == (7, 8, 9)).all()
        tops.add(int(rows.argmax()))
    assert tops == {0, 1, 2, 3}


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.complex128])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (5,)])
def test_flips(dtype, channels):
    for width in (1, 5, 6, 11, 16, 17, 40):
        array = noise(3, width, *channels, dtype=dtype)
        assert_array_equal(run([ops.RandomHorizontalFlip(1)], array), array[:, ::-1])
        assert_array_equal(run([ops.RandomVerticalFlip(1)], array), array[::-1])
        assert_array_equal(run([ops.RandomHorizontalFlip(0)], array), array)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_resize_is_pillows(name, channels):
    for height, width in [(1, 1), (2, 3), (31, 50), (40, 45), (64, 77), (150, 130), (700, 19)]:
        array = noise(height, width, channels)
        planes = [Image.fromarray(array[..., c]) for c in range(channels)]
        for size in [(45, height), (45, 31)]:  # Pillow's versions differ in which axis goes first
            planes = [plane.resize(size, FILTERS[name]) for plane in planes]
        error = difference(run([ops.Resize((31, 45), name)], array), np.stack(planes, axis=-1))
        assert error.max() <= 2
        assert error.mean() < 0.05


@pytest.mark.parametrize("size", [(1, 1), (7, 10), (20, 30), (30, 45), (33, 100), (224, 224)])
def test_nearest_is_pillows(size):
    array = np.arange(60 * 90, dtype=np.int32).reshape(60, 90)
    expected = Image.fromarray(array).resize(size[::-1], Image.Resampling.NEAREST)
    assert_array_equal(run([ops.Resize(size, Image.Resampling.NEAREST)], array), expected)


@pytest.mark.parametrize("name", FILTERS)
def test_resize_of_floats_and_wide_integers(name):
    array = noise(37, 20, dtype=np.float32) * 257
    expected = np.asarray(Image.fromarray(array).resize((33, 29), FILTERS[name]))
    op = ops.Resize((29, 33), name)
    assert_allclose(run([op], array), expected, atol=0.02)
    assert_allclose(run([op], array.astype(np.uint16)), expected.clip(0, 65535), atol=0.52)


def test_a_flat_colour_stays_flat_however_far_it_shrinks():
    assert (run([ops.Resize((2, 3), "bicubic")], np.full((5, 90001), 255, np.uint8)) == 255).all()


@pytest.mark.parametrize(
    ("shape", "max_size", "expected"),
    [((30, 47), None, (20, 31)), ((47, 30), None, (31, 20)), ((10, 47), 50, (10, 50))],
)
def test_resize_of_the_shorter_side(shape, max_size, expected):
    op, array = ops.Resize(20, max_size=max_size), noise(*shape)
    assert compiled([op], x=array).outputs[0].shape == expected
    assert run([op], array).shape == expected


def resized_crop(size, interpolation):
    return ops.RandomResizedCrop(size, interpolation=interpolation)


def reference_box(random, height, width):
    for _ in range(10):
        area = height * width * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            left, top = random.integers(width - w + 1), random.integers(height - h + 1)
            return left, top, left + w, top + h
    w = round(height * 4 / 3)
    return (width - w) // 2, 0, (width - w) // 2 + w, height


@pytest.mark.parametrize("shape", [(30, 40), (12, 100)])
def test_random_resized_crop_draws_as_torchvision_does(shape):
    random = np.random.default_rng(0)
    ours = np.array([box_drawn(resized_crop, *shape, key) for key in range(3000)])
    theirs = np.array([reference_box(random, *shape) for _ in range(3000)])
    for measure in [*np.eye(4), (-1, 0, 1, 0), (0, -1, 0, 1)]:
        shares = [((boxes @ measure)[:, None] <= range(100)).mean(0) for boxes in (ours, theirs)]
        assert np.abs(shares[0] - shares[1]).max() < 0.05


def test_draws_never_change():
    assert box_drawn(resized_crop, 375, 500, 1) == (171, 71, 496, 344)
    assert run([ops.RandomCrop(1)], coordinates(100, 100), 1).tolist() == [[[36, 94]]]


def test_random_resized_crop_is_a_crop_and_a_resize():
    image = photo(90, 120)
    for key in range(20):
        box = box_drawn(resized_crop, 90, 120, key)
        got = run([ops.RandomResizedCrop(48)], np.asarray(image), key)
        assert difference(got, image.crop(box).resize((48, 48), FILTERS["bilinear"])).max() <= 1


sides = st.tuples(st.integers(1, 40), st.integers(1, 40))
interpolations = st.sampled_from(["nearest", "bilinear", "bicubic"])
any_op = st.one_of(
    st.builds(ops.CenterCrop, sides),
    st.builds(
        ops.RandomCrop,
        sides,
        st.integers(0, 9),
        st.just(True),
        st.integers(0, 9),
        st.sampled_from(["constant", "edge", "reflect", "symmetric"]),
    ),
    st.builds(ops.Resize, sides, interpolations),
    st.builds(ops.RandomResizedCrop, sides, interpolation=interpolations),
    st.just(ops.RandomHorizontalFlip()),
    st.just(ops.RandomVerticalFlip()),
    st.builds(ops.ToDtype, st.sampled_from(["int16", "float32"])),
)


@settings(max_examples=300, deadline=None)
@given(sides, st.integers(1, 5), st.lists(any_op, max_size=5), st.integers(0, 2**64 - 1))
def test_a_list_of_ops_equals_its_ops_one_by_one_on_the_portable_code(size, channels, chain, key):
    array = expected = noise(*size, channels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DLSTORE_SIMD", "portable")
        for position, op in enumerate(chain):
            same_draw = [ops.RandomHorizontalFlip(0)] * position
            expected = run([*same_draw, op], expected, key)
        expected_tensor = run([ops.ToTensor()], expected)
    assert_array_equal(run(chain, array, key), expected, strict=True)
    assert_array_equal(run([*chain, ops.ToTensor()], array, key), expected_tensor, strict=True)
