"""The limits in docs/guarantees.md: all works up to them, and past them memory stays bounded."""

import io
import resource
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader, Writer, ops
from tests.guarantees.helpers import is_intact, isolated
from tests.guarantees.ways import ways_to_read
from tests.store.helpers import IS_LONG, assert_same, write

MIB = 1 << 20
WRAPPERS = {"list": lambda x: [x], "tuple": lambda x: (x,), "dict": lambda x: {"k": x}}


def nested(wrap, depth, value=7):
    for _ in range(depth):
        value = wrap(value)
    return value


def cap_memory(spare):
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[0]) * resource.getpagesize() + spare
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


@pytest.mark.parametrize("kind", WRAPPERS)
def test_two_hundred_levels_and_no_more(tmp_path, kind):
    record = nested(WRAPPERS[kind], 200)
    with Writer(tmp_path / "a.dls") as writer:
        with pytest.raises(ValueError, match=r"record 0.*200 deep"):
            writer.add(WRAPPERS[kind](record))
        writer.add(record)
    ds = ArenaDataset(tmp_path / "a.dls")
    results = {name: read(ds) for name, read in ways_to_read(ds).items()}
    assert results["index"] == results["getitems"] == [record]
    assert_same(results["loader"], [results["batch"]])


def refuse_records(path):
    cycle, wide_cycle, late_cycle = {}, [], [bytes(20_000)] * 100
    cycle["self"] = (cycle,)
    wide_cycle += [wide_cycle] * 1000
    late_cycle += [late_cycle]
    too_deep = [nested(wrap, 100_000) for wrap in WRAPPERS.values()]
    cap_memory(200 * MIB)
    with Writer(path) as writer:
        for record in (cycle, wide_cycle, *too_deep, {nested(WRAPPERS["tuple"], 1000): 1}):
            with pytest.raises(ValueError, match="200 deep, or contains itself"):
                writer.add(record)
        for record in (late_cycle, nested(lambda x: [x, x], 100, bytes(1000))):
            with pytest.raises((MemoryError, ValueError)):
                writer.add(record)
        writer.add("fine")
    assert list(ArenaDataset(path)) == ["fine"]


def test_endless_records_are_refused_and_the_writer_goes_on(tmp_path):
    isolated(refuse_records, tmp_path / "a.dls")


def write_many_fields(path):
    cap_memory(300 * MIB)
    records = [{f"{i}-{j}": j for j in range(1000)} for i in range(70)]
    ds = ArenaDataset(write(path, records))
    assert list(ds) == ds.batch(range(70)) == records
    wide = dict.fromkeys(range(60_000), 1.5)
    ds = ArenaDataset(write(path, [wide], overwrite=True))
    assert len(ds.fields) == 60_000 and ds[0] == wide and ds.column(59_999).tolist() == [1.5]


def test_fields_past_the_schemas_limit_are_still_kept(tmp_path):
    isolated(write_many_fields, tmp_path / "a.dls")


def image_that_claims(format, side):
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, format)
    data = bytearray(file.getvalue())
    if format == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return ImageFile(bytes(data))


def refuse_pixels(folder):
    for format in ("JPEG", "PNG"):
        records = [{"image": image_that_claims(format, 13_400)}]
        ds = ArenaDataset(write(f"{folder}/{format}.dls", records))
        if format == "JPEG":
            cap_memory(150 * MIB)
        crop = {"image": [ops.CenterCrop(8)]}
        for attempt in (
            lambda ds=ds: ds[0],
            lambda ds=ds, crop=crop: list(Loader(ds, 1, ops=crop, output="numpy", threads=1)),
            lambda records=records: dlstore.build(records, f"{folder}/b.dls", quiet=True),
        ):
            with pytest.raises(dlstore.Error, match=r"178,?956,?970"):
                attempt()


def test_too_many_pixels_are_refused_before_they_are_decoded(tmp_path):
    isolated(refuse_pixels, tmp_path, MALLOC_ARENA_MAX="1")


@pytest.mark.parametrize("compression", ["lz4", None] if IS_LONG else ["lz4"])
def test_a_field_over_four_gibibytes(disk_folder, compression):
    """Zeros that were never written take no memory. Uncompressed, the store is that large too."""
    rows, path = (1 << 16) + 4, disk_folder / "a.dls"
    field = np.zeros((rows, 1 << 16), np.uint8)
    field[0, :3], field[-4, :3], field[-1, -3:] = (1, 2, 3), (4, 5, 6), (7, 8, 9)
    after = {"x": field[-1:], "label": 1}
    write(path, [{"x": field, "label": 0}, after], compression=compression)
    assert compression or path.stat().st_size > 1 << 32
    for way in ("mmap", "read"):
        ds = ArenaDataset(path, io=way)
        for part in (np.s_[0], np.s_[-4:], np.s_[-6:, -5:]):
            assert_same(ds.read(0, "x", part), field[part])
        assert_same(ds.windows("x", 1, rows - 1).batch([0, 1])[:, 0], field[[0, -1]])
        assert_same(ds[1], after)
        assert (ds.lengths("x").tolist(), ds.targets.tolist()) == ([rows, 1], [0, 1])
        if IS_LONG:
            assert_same(ds[0]["x"][::2048, :4], field[::2048, :4])
            assert len(ds.buffer(0, "x")) == field.size
    assert not IS_LONG or is_intact(path)
