"""A record comes back as it went in."""

import collections
import enum
import io

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from PIL import Image

from dlstore import ArenaDataset, ImageFile, Writer
from tests.store import strategies
from tests.store.helpers import assert_same, write
from tests.store.strategies import NOISE, VALUES


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_values_come_back_alone_and_nested(dataset_of, compression, values):
    records = [*values, tuple(values), {"inside": [values]}]
    assert_same(list(dataset_of(records, compression=compression)), records)


@given(records=strategies.datasets)
def test_any_records_come_back(tmp_path_factory, compression, records):
    path = tmp_path_factory.getbasetemp() / "any.dls"
    with ArenaDataset(write(path, records, compression=compression, overwrite=True)) as dataset:
        assert_same(list(dataset), records)


def test_every_record_may_have_its_own_layout(dataset_of, compression):
    records = [{f"key{i}": np.zeros(i % 50, np.uint8)} for i in range(70_000)]
    dataset = dataset_of(records, compression=compression)
    assert_same(list(dataset[::97]), records[::97])


def test_a_field_may_change_type_late(dataset_of):
    records = [{"x": i} for i in range(5000)] + [{"x": 0.5}, {"x": None}, {"x": "7"}, {"x": 1}]
    assert_same(list(dataset_of(records)), records)


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(12.0).reshape(3, 4)),
        np.arange(24).reshape(4, 6)[::-2, 1::2],
        np.broadcast_to(np.arange(3), (4, 3)),
        np.arange(6, dtype=">i4"),
        np.frombuffer(bytes(range(17)), np.int64, offset=1),
    ],
    ids=["fortran", "strided", "broadcast", "big-endian", "unaligned"],
)
def test_arrays_come_back_c_ordered_and_native(dataset_of, array):
    stored = dataset_of([array])[0]
    assert stored.flags.c_contiguous
    assert_same(stored, np.array(array, array.dtype.newbyteorder("="), order="C"))


def test_a_memmap_is_an_array(dataset_of, tmp_path):
    np.save(tmp_path / "a.npy", NOISE)
    assert_same(dataset_of([np.load(tmp_path / "a.npy", mmap_mode="r")[3]])[0], NOISE[3])


def test_tensors_come_back_as_arrays(dataset_of):
    grid = torch.arange(6.0).reshape(2, 3)
    tensors = [grid.T, grid.clone().requires_grad_(), torch.tensor(3), grid > 2, grid.bfloat16()]
    arrays = [tensor.detach().numpy().copy() for tensor in tensors[:-1]]
    assert_same(dataset_of([tensors])[0], [*arrays, grid.numpy().astype(ml_dtypes.bfloat16)])


def test_a_record_is_copied_when_it_is_added(path):
    array, items = np.zeros(3), [0]
    with Writer(path) as writer:
        writer.add((array, items))
        array += 1
        items.append(1)
    assert_same(ArenaDataset(path)[0], (np.zeros(3), [0]))


def test_changing_a_sample_does_not_change_the_next_read(dataset_of):
    record = {"boxes": [[1.0, 2.0]], "more": {"tags": []}}
    dataset = dataset_of([record])
    sample = dataset[0]
    sample["boxes"][0].clear()
    sample["more"]["tags"].append("new")
    sample["extra"] = 1
    assert_same(dataset[0], record)


@pytest.mark.parametrize(
    "value",
    [
        {1},
        object(),
        range(3),
        np.array([None]),
        np.ma.masked_array([1, 2], [True, False]),
        collections.deque([1, 2]),
        enum.IntEnum("Colour", "RED").RED,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_could_not_come_back_is_refused_with_its_place(path, value):
    with Writer(path) as writer:
        writer.extend(range(17))
        with pytest.raises(TypeError, match=r"record 17\b.*boxes.*\b2\b"):
            writer.add({"id": 1, "boxes": [0, 0, value]})
        writer.add("after")
    assert list(ArenaDataset(path)) == [*range(17), "after"]


def test_a_record_that_contains_itself_is_refused(path):
    loop = []
    loop.append(loop)
    with Writer(path) as writer:
        with pytest.raises(ValueError, match="record 0"):
            writer.add(loop)
        writer.add(1)
    assert list(ArenaDataset(path)) == [1]


def encoded(image, format):
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16", "I", "F"])
def test_pil_images_are_lossless_in_their_own_mode(dataset_of, mode):
    if mode in ("I;16", "I", "F"):
        dtype, scale = {"I;16": ("u2", 257), "I": ("i4", -70_000), "F": ("f4", 0.1)}[mode]
        image = Image.fromarray(NOISE[..., 0].astype(dtype) * scale)
    else:
        image = Image.fromarray(NOISE[..., :3]).convert(mode)
    stored = dataset_of([{"image": image}])[0]["image"]
    assert isinstance(stored, Image.Image)
    assert (stored.mode, stored.size, stored.tobytes()) == (mode, image.size, image.tobytes())
    palette = image.getpalette() or []  # a short one is filled up to 256 colours
    assert (stored.getpalette() or [])[: len(palette)] == palette


def test_image_files_are_stored_untouched(dataset_of, tmp_path, compression):
    jpeg = encoded(Image.fromarray(NOISE[..., 0]), "JPEG")
    (tmp_path / "a.jpg").write_bytes(jpeg)
    records = [(ImageFile(source), 1) for source in (jpeg, tmp_path / "a.jpg", f"{tmp_path}/a.jpg")]
    assert_same(list(dataset_of(records, compression=compression, decode=False)), [(jpeg, 1)] * 3)

    image = dataset_of(records, compression=compression)[1][0]
    assert (image.mode, image.tobytes()) == ("L", Image.open(io.BytesIO(jpeg)).tobytes())


def test_decode_gives_the_mode_asked_for_from_images_and_arrays(dataset_of):
    rgb = Image.fromarray(NOISE[..., :3])
    record = {"file": ImageFile(encoded(rgb, "PNG")), "array": NOISE[..., 0], "other": rgb}
    sample = dataset_of([record], decode={"file": "L", "array": "RGB"})[0]
    assert sample["file"].tobytes() == rgb.convert("L").tobytes()
    assert sample["array"].tobytes() == Image.fromarray(NOISE[..., 0]).convert("RGB").tobytes()
    assert sample["other"].tobytes() == rgb.tobytes()


def test_decode_names_a_field_that_does_not_exist(dataset_of):
    with pytest.raises((KeyError, ValueError), match="imgae"):
        dataset_of([{"image": NOISE}], decode={"imgae": "L"})
