"""Small files with sound checksums, made to have the reader loop, allocate or fail oddly."""

import struct

import numpy as np
import pytest

from dlstore import ArenaDataset, CorruptError, Writer
from dlstore.cli import main
from tests.fuzz import stores
from tests.store.helpers import assert_same, write

FRAMED = 1 << 47
ROOT = (None, None, 14, 1, None, None, None)  # the schema's row for one tuple


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def text(data):
    return varint(len(data)) + data


def container(tag, count):
    return struct.pack("<BI", tag, count)


@pytest.fixture
def forge(tmp_path):
    """Opens a store of these records, after giving it other sections."""

    def forge(records, /, **changes):
        path = write(tmp_path / "a.dls", records, overwrite=True)
        path.write_bytes(stores.rebuilt(path.read_bytes(), **changes))
        return ArenaDataset(path)

    return forge


@pytest.fixture
def one_record(forge):
    def one_record(layout, values, blobs=b""):
        frame = struct.pack("<4I", len(values), len(values), 0, 0)
        record = blobs + values + frame
        layouts = struct.pack("<I", 1) + layout
        return forge([b""], layouts=layouts, records=record, form=len(record) | FRAMED)

    return one_record


def test_a_few_kilobytes_cannot_stand_for_billions_of_values(one_record):
    def nones(length):
        layout = container(13, 1) + container(14, length) + bytes(length)
        return one_record(layout, varint(length) + bytes(length))

    assert nones(3)[0] == [(None,) * 3] * 3
    with pytest.raises(CorruptError, match=r"record 0.*more values than its size allows"):
        nones(60_000)[0]


def test_the_writer_refuses_what_the_reader_would_and_goes_on(tmp_path):
    with Writer(tmp_path / "a.dls") as writer:
        with pytest.raises(ValueError, match=r"record 0.*over 16 million values"):
            writer.add([(None,) * 4200] * 4200)
        writer.add([(None,) * 4096] * 4096)
    record = ArenaDataset(tmp_path / "a.dls")[0]
    assert (len(record), record[-1]) == (4096, (None,) * 4096)


def test_payloads_cannot_share_a_blob(one_record):
    item = b"\0" + varint(16 << 2 | 1) + struct.pack("<QQB", 0, 16, 0)
    layout, blob = container(13, 1) + b"\x07", b"0123456789abcdef"
    assert one_record(layout, b"\x01" + item, blob)[0] == [blob]
    with pytest.raises(CorruptError, match="overlap"):
        one_record(layout, b"\x02" + item * 2, blob)[0]


@pytest.mark.parametrize("record", [1, None])
@pytest.mark.parametrize("count", [(1 << 20) + 1, (1 << 47) - 1])
def test_the_file_bounds_the_number_of_records(forge, record, count):
    with pytest.raises(CorruptError, match="record count"):
        forge([record], count=count)


def test_any_number_of_empty_records_can_be_stored(forge):
    assert forge([()], count=1 << 20)[-1] == ()
    count = (1 << 20) + 1
    ds = ArenaDataset.from_records(() for _ in range(count))
    assert (len(ds), ds[-1]) == (count, ())


def test_a_link_that_claims_a_huge_size_allocates_nothing(one_record):
    ds = one_record(b"\x09\x00", varint(1 << 61 | 2) + bytes(8) + text(b"no such file"))
    for read in (lambda: ds[0], lambda: ds.buffer(0)):
        with pytest.raises(CorruptError, match="no such file is missing"):
            read()


def test_the_axes_of_an_empty_array_are_bounded_too(one_record):
    shape = b"".join(map(varint, (0, 1 << 62, 1 << 62)))
    ds = one_record(b"\x0c" + text(b"|u1") + b"\x01\x03", shape + b"\0")
    with pytest.raises(CorruptError, match="impossibly large"):
        ds[0]


def test_a_key_that_cannot_be_hashed(one_record):
    dtype = b'{"names":["a"],"formats":["|u1"],"offsets":[0],"itemsize":1}'
    key = b"\x0a" + text(dtype) + b"\x01" + b"\x07"
    with pytest.raises(CorruptError, match="cannot be hashed"):
        one_record(container(15, 1) + text(key) + b"\0", b"")[0]


def test_a_numpy_string_beyond_unicode(one_record):
    layout = b"\x0a" + text(b"<U2") + b"\x08"
    assert one_record(layout, struct.pack("<2I", 65, 0x10FFFF))[0] == "A\U0010ffff"
    with pytest.raises(CorruptError, match="no character"):
        one_record(layout, struct.pack("<2I", 65, 0x110000))[0]


@pytest.mark.parametrize("kind", "SU")
def test_strings_of_no_width_are_widened_as_numpy_does(kind):
    strings = np.ndarray(3, f"{kind}0")
    ds = ArenaDataset.from_records([strings])
    assert_same(ds[0], np.zeros(3, f"{kind}1"))
    assert_same(ds.batch([0]), np.zeros((1, 3), f"{kind}1"))


def test_classes_that_cannot_be_keys(forge):
    ds = forge([1], manifest=stores.document({"classes": [[1]]}))
    assert (ds.classes, ds.class_to_idx) == ([[1]], None)


def test_show_takes_a_label_that_is_not_what_the_schema_says(forge, tmp_path, capsys):
    schema = [ROOT, (0, 0, 0, 1, None, None, None), (0, 1, 2, 1, None, None, None)]
    manifest = stores.document({"classes": ["cat"]})
    forge([(None, 0.5)], schema=stores.document(schema), manifest=manifest)
    assert main(["show", str(tmp_path / "a.dls")]) == 0
    assert "0.5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ({}, "no list"),
        ([ROOT[:6]], "wrong types"),
        ([ROOT, (0, 0, 2, 1, None, None, "0")], "wrong types"),
        ([ROOT, (0, 0, -15, 1, None, None, None)], "out of range"),
        ([ROOT, (0, 0, 12, 1, "<U0", [2], None)], "is no dtype"),
        ([ROOT, (1, 0, 2, 1, None, None, None)], "lacks its parent"),
        ([ROOT, (0, 5, 2, 1, None, None, None)], "does not fit its parent"),
        ([ROOT, (0, 0, 12, 1, "|u1", [1 << 20, 1 << 20], None)], "more than the records hold"),
        ([ROOT, (0, 0, 12, 1, "|u1", [-1, 1 << 40], None)], "more than the records hold"),
        ([ROOT, *((n, 0, 14, 1, None, None, None) for n in range(5000))], "nested too deeply"),
    ],
)
def test_a_malformed_schema(forge, rows, fault):
    with pytest.raises(CorruptError, match=f"a.dls: malformed data: the schema: .*{fault}"):
        forge([(1,)], schema=stores.document(rows)).batch([0])


@pytest.mark.parametrize("manifest", [[], {"names": 2}, {"names": [[]]}, {"build": None}])
def test_a_malformed_manifest(forge, manifest):
    with pytest.raises(CorruptError, match=r"a\.dls: malformed data: the manifest"):
        assert forge([(1,)], manifest=stores.document(manifest)).fields


def test_a_column_cannot_claim_more_rows_than_the_file_holds(forge):
    ds = forge([np.zeros(1), np.zeros(2)], columns=struct.pack("<2Q", 1, 1 << 60))
    with pytest.raises(CorruptError, match="malformed"):
        ds.windows(2)


def test_verify_takes_no_steps_by_the_size_that_the_header_claims(tmp_path, capsys):
    path = write(tmp_path / "a.dls", [1])
    file = path.read_bytes()
    path.write_bytes(stores.sealed(file[:72] + b"\xff" * 8 + file[80:]))
    assert main(["verify", str(path)]) == 0
    assert "intact" in capsys.readouterr().out
