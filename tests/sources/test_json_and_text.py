import bz2
import gzip
import json
import lzma
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dlstore
from dlstore import SourceError
from dlstore.sources.text import json_stream
from tests.sources.reading import read, save

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

RECORDS = [{"id": 2**70, "text": "café\u2028au lait", "x": [1.0, None]}, {"id": 2}, [3], "four"]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
ARRAY = json.dumps(RECORDS, ensure_ascii=False, indent=1)
COMPRESSORS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


@pytest.mark.parametrize("name", ["a.jsonl", "a.JSON"])
@pytest.mark.parametrize(("text", "format"), [(LINES, "jsonl"), (ARRAY, "json")], ids=["l", "a"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_json_however_saved_and_named(tmp_path, name, text, format, encoding, end):
    result = read(save(tmp_path / name, text.replace("\n", end), encoding))
    assert (result.format, repr(result.records)) == (format, repr(RECORDS))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_lines_whole_joined_and_cut(tmp_path, suffix):
    packed = COMPRESSORS[suffix].compress(LINES.encode())
    path = tmp_path / f"a.jsonl{suffix}"
    assert read(save(path, packed + packed)).records == RECORDS * 2
    cut = read(save(path, packed + packed[:20]))
    assert [entry.record for entry in cut.good] == RECORDS
    [bad] = cut.bad
    assert bad.place.endswith("line 5") and "cut short" in bad.cause


def test_bad_lines_are_listed_and_the_rest_read(tmp_path):
    lines = ['"é é"', "{oops}", "", '{"a": 1, "a": 2}', "[" * 100_000, '"\udce9"', "1 2", "7"]
    result = read(save(tmp_path / "a.jsonl", "\n".join(lines).encode(errors="surrogateescape")))
    assert [entry.record for entry in result.good] == ["é é", 7]
    assert [bad.place[-1] for bad in result.bad] == ["2", "4", "5", "6", "7"]
    for bad, cause in zip(result.bad, ["oops", "twice", "deeply", "0xe9", "extra"], strict=True):
        assert cause in bad.cause
    assert result.source.passed_over == {"blank lines": 1}


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=40),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(items=st.lists(values, max_size=6), chunk=st.integers(1, 40), escaped=st.booleans())
def test_an_array_reads_the_same_wherever_the_buffer_ends(tmp_path_factory, items, chunk, escaped):
    path = tmp_path_factory.getbasetemp() / "items.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK", chunk)
        found = read(save(path, json.dumps(items, ensure_ascii=escaped)), format="json").records
    assert repr(found) == repr(items)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[\n" + "1,\n" * 200_000 + "{oops}]", "line 200002: not valid JSON.*oops"),
        ('[\n{"a": 1},\n{"a": ', "line 3: not valid JSON"),
        ("[1,\n2", "line 2: .*the end of the file"),
        ("[1,\n2] [3]", "--format jsonl"),
        ('{"a": 1}', "no array of records"),
        ("", "empty"),
        ('[1,\n"これは日本語の表です"]'.encode("shift_jis"), "line 2: .*--encoding"),
    ],
    ids=range(7),
)
def test_a_broken_document_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(SourceError, match=message):
        read(save(tmp_path / "a.json", text))


def test_a_bad_item_does_not_end_an_array(tmp_path):
    result = read(save(tmp_path / "a.json", '[1,\n{"a": 1, "a": 2},\n3]'))
    assert [entry.record for entry in result.good] == [1, 3]
    assert result.bad[0].place.endswith("line 2, item 2")


def test_an_array_inside_an_object(tmp_path):
    result = read(save(tmp_path / "a.json", '{"version": 2, "data": [1, 2], "by": {"n": "x"}}'))
    assert (result.records, result.source.metadata) == ([1, 2], {"version": 2, "by": {"n": "x"}})
    path = save(tmp_path / "b.json", '{"names": ["a"], "data": [1, 2]}')
    with pytest.raises(SourceError, match=r"--records \(names, data\)"):
        read(path)
    result = read(path, records="data")
    assert (result.records, result.source.metadata) == ([1, 2], {"names": ["a"]})


def test_a_folder_of_parts_keeps_its_splits_apart(tmp_path):
    for name in ["train-2", "train-10", "test-1"]:
        save(tmp_path / f"{name}.jsonl", f'"{name}"\n')
    save(tmp_path / "README.md", "")
    with pytest.raises(SourceError, match=r"--split \(test, train\)"):
        read(tmp_path)
    assert read(tmp_path, split="train").records == ["train-2", "train-10"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_however_saved(tmp_path, encoding, end):
    lines = ["“Déjà vu” à 5 €", "", "  indented ", "last"]
    path = save(tmp_path / "a.txt", end.join(lines), encoding)
    result = read(path)
    assert result.records == [line for line in lines if line]
    assert result.source.passed_over.total() == 1
    assert read(path, blank_lines="keep").records == lines


def test_only_line_ends_split_text(tmp_path):
    assert read(save(tmp_path / "a.txt", "a\rb\fc\u2028d\ne\n")).records == ["a\rb\fc\u2028d", "e"]


def test_one_stray_byte_does_not_turn_utf8_into_windows_1252(tmp_path):
    result = read(save(tmp_path / "a.txt", "naïve\n".encode() + "café\n".encode("cp1252")))
    assert [entry.record for entry in result.good] == ["naïve"]
    assert result.bad[0].place.endswith("line 2")


@pytest.mark.parametrize(
    ("name", "text", "records"),
    [("a.jsonl", LINES, RECORDS), ("a.json", ARRAY, RECORDS), ("a.txt", "a\nb\n", ["a", "b"])],
    ids=["jsonl", "json", "text"],
)
def test_build(tmp_path, name, text, records):
    assert list(dlstore.build(save(tmp_path / name, text), tmp_path / "a.dls")) == records


def test_metadata_that_no_store_holds_is_a_source_error(tmp_path):
    path = save(tmp_path / "a.json", '{"rows": [1], "m": ' + '{"a":' * 300 + "1" + "}" * 301)
    with pytest.raises(SourceError, match=r"a.json: the metadata.*200 deep"):
        dlstore.build(path, tmp_path / "a.dls", quiet=True)
