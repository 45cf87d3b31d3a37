import numpy as np
import pytest

from dlstore import ArenaDataset
from tests.store.helpers import assert_same

of = ArenaDataset.from_records
RECORDS = [
    {"lang": "de", "json": {"score": 1.5}, "boxes": [{"class": 3}, {"class": 4}]},
    {"lang": "en", "json": {}, "boxes": []},
    {"lang": "en", "json": {"score": None}, "boxes": [{"class": 5}]},
]


def test_text_can_be_filtered_as_an_array():
    ds = of(RECORDS)
    assert ds.column("lang") == ["de", "en", "en"]
    assert list(ds[ds.column("lang", dtype=str) == "en"]) == RECORDS[1:]
    assert list(ds[:0][ds[:0].column("lang", dtype=str) == "en"]) == []


@pytest.mark.parametrize("key", [False, True, np.False_, np.array(True)])
def test_a_bool_is_no_index(key):
    with pytest.raises(TypeError, match="dtype=str"):
        of(RECORDS)[key]


def test_missing_stands_in_for_none_and_for_an_absent_field():
    ds, path = of(RECORDS), ("json", "score")
    assert ds.column(path) == [1.5, None, None]
    assert ds.column(path, missing=0) == [1.5, 0, 0]
    assert_same(ds.column(path, dtype="f4", missing=-1), np.array([1.5, -1, -1], "f4"))
    with pytest.raises(ValueError, match=r"record 1, field \('json', 'score'\) has no value"):
        ds.column(path, dtype=float)
    with pytest.raises(ValueError, match="record 1 has no value; give one with missing="):
        of(["a", None]).column(dtype=str)


def test_a_path_takes_one_key_of_the_dicts_in_a_list():
    ds = of(RECORDS)
    assert ds.column(("boxes", "class")) == [[3, 4], [], [5]]
    assert ds.lengths(("boxes", "class")).tolist() == [2, 0, 1]
    with pytest.raises(KeyError, match="no field 'scor' in 'json'; the fields are 'score'"):
        ds.column(("json", "scor"), missing=0)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 1.5], int),
        ([1, 300], np.uint8),
        ([1, -1], np.uint64),
        ([1, 2**63], np.int64),
        ([1.0, float("nan")], int),
        ([1.0, 1e60], np.float32),
        ([1.0, np.complex64(1 + 2j)], float),
        ([True, "false"], bool),
        ([1, 2], bool),
        (["1", "x"], float),
        (["ab", "abc"], "U2"),
        ([[1], [1, 2]], int),
        ([1, {}], str),
    ],
)
def test_a_value_that_would_not_survive_is_named(values, dtype):
    with pytest.raises(ValueError, match=r"^record 1\b"):
        of(values).column(dtype=dtype)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([2**62 + 1, 2.0], np.int64, [2**62 + 1, 2]),
        (["1", "20"], np.int8, [1, 20]),
        ([[1, 2], [3, 4]], np.float32, [[1, 2], [3, 4]]),
        ([[1], {"a": 2}, None], object, [[1], {"a": 2}, None]),
    ],
)
def test_values_that_fit_are_exact(values, dtype, expected):
    column = of(values).column(dtype=dtype)
    assert (column.dtype, column.tolist()) == (dtype, expected)
