import struct
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dlstore
from dlstore.sources.tables.arrow_times import iso_texts
from tests.sources.reading import read

FIRST, LAST = datetime.min, datetime.max


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (FIRST.date(), pa.date32(), "0001-01-01"),
        (LAST.date(), pa.date64(), "9999-12-31"),
        (2**31 - 1, pa.date32(), "5881580-07-11"),
        (10**8 * 86_400_000, pa.date64(), "275760-09-13"),
        (10**12, pa.timestamp("s"), "33658-09-27T01:46:40"),
        (2**63 - 1, pa.timestamp("us", "UTC"), "294247-01-10T04:00:54.775807Z"),
        (2**63 - 1, pa.timestamp("ns", "Europe/Paris"), "2262-04-12T01:47:16.854775807+0200"),
        (LAST, pa.timestamp("us", "+05:30"), "9999-12-31T23:59:59.999999Z"),
        (FIRST, pa.timestamp("ms", "+05:30"), "0001-01-01T05:30:00.000+0530"),
        (datetime(1800, 1, 1), pa.timestamp("s", "America/New_York"), "1800-01-01T00:00:00Z"),
        (datetime(2100, 7, 1), pa.timestamp("s", "Europe/Paris"), "2100-07-01T02:00:00+0200"),
        (-1, pa.timestamp("ms", "Europe/Paris"), "1970-01-01T00:59:59.999+0100"),
        (10**9, pa.timestamp("s", "tzutc()"), "2001-09-09T01:46:40Z"),
    ],
    ids=str,
)
def test_arrow_dates_far_from_today(value, kind, text):
    assert iso_texts(pa.array([value, None, value], kind)[1:]) == [None, text]


@given(
    st.datetimes(FIRST + timedelta(2), LAST - timedelta(2))
    | st.datetimes(datetime(1850, 1, 1), datetime(2050, 1, 1)),
    st.sampled_from(["UTC", "America/New_York", "Africa/Monrovia", "Australia/Sydney"]),
)
def test_a_time_in_a_zone_keeps_its_instant_and_its_offset(moment, zone):
    moment = moment.replace(tzinfo=UTC)
    [text] = iso_texts(pa.array([moment], pa.timestamp("us", zone)))
    parsed, offset = datetime.fromisoformat(text), moment.astimezone(ZoneInfo(zone)).utcoffset()
    assert parsed == moment
    assert parsed.utcoffset() == (timedelta(0) if offset.seconds % 60 else offset)


@pytest.mark.parametrize("store_schema", [True, False])
def test_the_int96_times_of_spark_and_hive(tmp_path, store_schema):
    times = [FIRST, None, datetime(900, 6, 1, 1, 2, 3, 456), datetime(2020, 1, 1), LAST] * 60
    kind = pa.timestamp("us")
    columns = {
        "at": times,
        "list": [time and [time, None] for time in times],
        "struct": [time and {"n": 1, "at": [time]} for time in times],
        "map": pa.array([time and [("k", time)] for time in times], pa.map_(pa.string(), kind)),
        "pair": pa.array([[time, time] for time in times], pa.list_(kind, 2)),
        "fine": pa.array(range(-150, 150), pa.timestamp("ns")),
    }
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table(columns),
        path,
        200,
        use_deprecated_int96_timestamps=True,
        store_schema=store_schema,
    )
    result = read(path)
    assert len(result.records) == 300 and "ISO 8601" in result.notes
    for number, (record, time) in enumerate(zip(result.records, times, strict=True)):
        text = time and time.isoformat(timespec="microseconds") + "000"
        assert record == {
            "at": text,
            "list": text and [text, None],
            "struct": text and {"n": 1, "at": [text]},
            "map": text and [("k", text)],
            "pair": [text, text],
            "fine": str(np.datetime64(number - 150, "ns")),
        }


@pytest.mark.parametrize("year", [900, 1500, 1960])
def test_the_negative_int96_nanoseconds_of_older_pyarrow(tmp_path, year):
    path, options = tmp_path / "a.parquet", {"compression": "none", "use_dictionary": False}
    table = pa.table({"at": [datetime(year, 1, 2)]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, **options)
    julian_day = datetime(year, 1, 2).toordinal() + 1_721_425
    midnight, before = (struct.pack("<qi", nanos, julian_day) for nanos in (0, -(10**9)))
    path.write_bytes(path.read_bytes().replace(midnight, before))
    assert read(path).records == [{"at": f"{year:04}-01-01T23:59:59.000000000"}]


@pytest.mark.parametrize("dtype", ["<M8[Y]", "<M8[D]", ">M8[s]", "<M8[15m]", ">M8[us]"])
def test_numpy_dates_of_any_unit_and_byte_order(tmp_path, dtype):
    dates = np.array(["0001-01-01", "9999-12-31", "NaT"], dtype)
    np.save(tmp_path / "a.npy", dates)
    texts = list(map(str, dates))
    assert list(map(str, dlstore.build(tmp_path / "a.npy", tmp_path / "a.dls"))) == texts
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["at"] = dates.astype(h5py.opaque_dtype(dates.dtype))
    assert [record["at"] for record in read(tmp_path / "a.h5").records] == [*texts[:2], None]


def test_the_note_on_durations_has_the_whole_unit(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.array([3], "m8[10s]").astype(h5py.opaque_dtype(np.dtype("m8[10s]")))
    result = read(tmp_path / "a.h5")
    assert result.records == [{"x": 3}] and "the unit 10 s" in result.notes
