"""The C writer against docs/format.md, through the reader in reference.py."""

import struct

import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import dlstore
from dlstore import ArenaDataset, FormatError
from tests.store import reference, strategies
from tests.store.helpers import assert_same, labelled_images, write
from tests.store.strategies import NOISE, VALUES


def assert_columns_repeat_the_records(store, records):
    for keys, column in store.columns().items():
        values = records
        for key in keys:
            values = [value[key] for value in values]
        if isinstance(values[0], list | np.ndarray):
            assert list(column) == list(np.cumsum([len(value) for value in values]))
        else:
            assert_same(column, np.array(values))


@given(records=strategies.datasets)
def test_any_store_follows_the_document(tmp_path_factory, compression, records):
    path = tmp_path_factory.getbasetemp() / "documented.dls"
    store = reference.Store(write(path, records, compression=compression, overwrite=True))
    assert_same(store.records(), records)
    assert_columns_repeat_the_records(store, records)


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_edge_cases_follow_the_document(path, compression, values):
    records = [*values, {"inside": [values]}]
    assert_same(reference.Store(write(path, records, compression=compression)).records(), records)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16", "S3"])
def test_chunked_arrays(path, dtype):
    array = (np.arange(3 * 301 * 277) // 5 % 100).astype(dtype).reshape(3, 301, 277)
    noise = np.random.default_rng(0).bytes(array[0].nbytes)
    array[0] = np.frombuffer(noise, dtype).reshape(301, 277)
    assert write(path, [array], compression="lz4").stat().st_size < array.nbytes
    assert_same(reference.Store(path).records(), [array])


def test_records_that_carry_their_own_layout(path, compression):
    records = [{f"key{i}": [i, "x" * i]} for i in range(1100)]
    store = reference.Store(write(path, records, compression=compression))
    assert len(store.layouts) == 1024
    assert_same(store.records(), records)


def test_the_example(path):
    records = [(np.array([1, 2, 3], np.uint8), 7), (np.array([4, 5, 6], np.uint8), 8)]
    store = reference.Store(write(path, records))
    assert store.form == 11 and "index" not in store.sections
    assert store.sections["layouts"].hex() == "010000000e020000000b037c753101010302"
    assert store.content[4096:4128].hex() == "01020307" + 12 * "00" + "04050608" + 12 * "00"


def test_the_header_and_the_documents(path, compression):
    records = [(np.ones((i, 2), "f4"), i, {"a": None} if i else {}) for i in range(3)]
    options = {"names": ("x", "y", "z"), "metadata": {"a": [1]}, "compression": compression}
    store = reference.Store(write(path, records, **options))
    assert (store.features, store.shard, store.shards) == (compression is not None, 0, 1)
    assert store.set_id == bytes(16)
    assert (store.metadata, store.manifest["names"]) == ({"a": [1]}, ["x", "y", "z"])
    assert [node[:6] for node in store.schema] == [
        (None, None, 14, 3, None, None),
        (0, 0, 12, 3, "<f4", [-1, 2]),
        (0, 1, 2, 3, None, None),
        (0, 2, 15, 3, None, None),
        (3, b"\x06\x04a", 0, 2, None, None),
    ]
    assert {keys: list(column) for keys, column in store.columns().items()} == {
        (0,): [0, 1, 3],
        (1,): [0, 1, 2],
    }


@pytest.mark.parametrize("mode", ["P", "RGB", "CMYK", "HSV", "F"])
def test_images(path, mode):
    image = Image.fromarray(NOISE[..., :3]).convert(mode)
    (stored,) = reference.Store(write(path, [image])).records()
    assert (stored.mode, stored.tobytes()) == (mode, image.tobytes())


@pytest.mark.parametrize("link", [False, True])
def test_a_shuffled_image_folder(tmp_path, path, link):
    names = [f"{'ab'[i // 4]}/{i}é.png" for i in range(8)]
    for i, name in enumerate(names):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), i).save(tmp_path / "images" / name)
    dlstore.build(tmp_path / "images", path, shuffle=True, link=link)

    store = reference.Store(path)
    origins = store.origins()
    assert origins != sorted(origins) == list(range(8))
    assert (store.features, store.manifest["classes"]) == (2 * link, ["a", "b"])
    assert store.names() == [names[i] for i in origins]
    pixels = [(image.getpixel((0, 0)), label) for image, label in store.records()]
    assert pixels == [((i, i, i), i // 4) for i in origins]


def test_a_set_of_shards(tmp_path):
    records = labelled_images(20, (64, 64))
    dlstore.build(records, tmp_path / "shards", shard_size=20_000, set_name="train")
    paths = sorted(tmp_path.rglob("train-*.dls"))
    stores = list(map(reference.Store, paths))
    assert [path.name for path in paths] == [f"train-{store.shard:05d}.dls" for store in stores]
    assert stores[-1].shards == len(stores) > 1
    assert {store.set_id for store in stores} == {stores[0].set_id} != {bytes(16)}
    assert_same([record for store in stores for record in store.records()], records)


def edit_header(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    content[4088:4096] = reference.header_hash(content)
    path.write_bytes(content)


@pytest.mark.parametrize(("offset", "value"), [(8, 2), (12, 1 << 9)], ids=["version", "feature"])
def test_a_store_from_a_newer_version_is_refused(path, offset, value):
    edit_header(write(path, [1]), offset, "<I", value)
    with pytest.raises(FormatError, match=rf"{path.name}.*upgrade"):
        ArenaDataset(path)


def test_an_unknown_section_is_ignored_unless_it_is_required(path):
    count = len(reference.Store(write(path, [1])).sections)
    edit_header(path, 88, "<I", count + 1)
    edit_header(path, 128 + 32 * count, "<12sIQQ", b"hologram", 0, 4096, 0)
    assert list(ArenaDataset(path)) == [1]
    edit_header(path, 128 + 32 * count + 12, "<I", 1)
    with pytest.raises(FormatError, match="hologram"):
        ArenaDataset(path)
