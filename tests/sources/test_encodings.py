import csv
import gzip
import io
import json
import subprocess
import sys

import pytest

from tests.sources.reading import read, save

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
MARKED = ["utf-8-sig", "utf-16", "utf-32"]
PLAIN = ["the cat sat on the mat"] * 500


@pytest.fixture(params=["txt", "csv", "jsonl", "json"])
def path(request, tmp_path):
    return tmp_path / f"a.{request.param}"


def render(path, texts):
    """The content of a file of the path's format, with a line for each text."""
    if path.suffix == ".csv":
        out = io.StringIO()
        csv.writer(out).writerows([("id", "text"), *enumerate(texts)])
        return out.getvalue()
    if path.suffix == ".txt":
        return "".join(f"{text}\n" for text in texts)
    items = [json.dumps({"text": text}, ensure_ascii=False) for text in texts]
    return "\n".join(items) + "\n" if path.suffix == ".jsonl" else "[" + ",\n".join(items) + "]\n"


def texts_of(records):
    return [record if isinstance(record, str) else record["text"] for record in records]


@pytest.mark.parametrize("encoding", ["utf-8", *MARKED, *WIDE])
@pytest.mark.parametrize(
    "text", ["ok", "Grüße to Москва", "in 東京 😊", "\x1b[31mred\x1b[0m", "hola¿qué tal?"]
)
def test_unicode_with_and_without_a_mark(path, text, encoding):
    result = read(save(path, render(path, [text] * 20), encoding))
    assert texts_of(result.records) == [text] * 20
    assert "--encoding" not in result.notes


@pytest.mark.parametrize(
    "texts",
    [
        ["Die Straße führt über den Fluß", "„Gruß“ aus Köln"] + ["schön"] * 200,
        ["L'été dernier, à Noël", "où ça ?"],
        ["¿Cuándo llegó el niño?"],
        ["São João não está"],
        ["Hämäläinen", "väärä"],
        ["säkerhetsstatusmeddelandekanalen"],
        ["Søren på Ærø"],
        ["£3"] * 40,
        ["20°C"],
        ["é"],
        [*PLAIN, "Zoë", *PLAIN],
    ],
    ids=["de", "fr", "es", "pt", "fi", "sv", "da", "prices", "unit", "letter", "sparse"],
)
def test_windows_1252_is_read_with_a_note(path, texts):
    result = read(save(path, render(path, texts), "cp1252"))
    assert texts_of(result.records) == texts
    assert "read as Windows-1252" in result.notes


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_accent_in_a_compressed_file(path, encoding):
    texts = ["x" * 1000] * 1500 + ["café"]
    save(path, gzip.compress(render(path, texts).encode(encoding)))
    assert texts_of(read(path).records) == texts


@pytest.mark.parametrize("around", [[], PLAIN], ids=["alone", "among ASCII"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Съешь ещё этих мягких булок", "cp1251"),
        ("これは日本語の文章です", "shift_jis"),
        ("这是一个中文的表格", "gbk"),
        ("Zażółć gęślą jaźń", "cp1250"),
    ],
)
def test_other_code_pages_need_naming(path, text, encoding, around):
    texts = [*around, text, *around, *around]
    save(path, render(path, texts), encoding)
    [bad] = read(path).bad
    assert "--encoding" in bad.cause
    assert texts_of(read(path, encoding=encoding).records) == texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["", "s"], ids=["one length", "the other"])
def test_a_damaged_byte_in_utf8_spoils_only_its_line(path, encoding, end):
    texts = ["naïve", "caf\udce9", f"déjà vu{end}"]
    result = read(save(path, render(path, texts).encode(encoding, "surrogateescape")))
    assert texts_of(entry.record for entry in result.good) == texts[::2]
    [bad] = result.bad
    assert "0xe9 is not UTF-8" in bad.cause


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_that_is_cut_short_spoils_only_its_last_line(tmp_path, encoding):
    result = read(save(tmp_path / "a.txt", "one\ntwo\nthree".encode(encoding)[:-1]))
    assert [entry.record for entry in result.good] == ["one", "two"]
    assert result.bad[0].place.endswith("line 3")


@pytest.mark.parametrize(
    ("encoding", "before"), [("utf-8", (1 << 20) - 1), ("utf-16-le", 2047), ("utf-16-be", 2047)]
)
def test_a_character_across_the_end_of_the_sample(tmp_path, encoding, before):
    text = "a" * before + "😀"
    assert read(save(tmp_path / "a.txt", text, encoding)).records == [text]


@pytest.mark.parametrize(
    "texts", [["a stray\0one", "two"], ["a\0b", "cc\0d"] * 50, ["before", "\0" * 512, "after"]]
)
def test_nuls_do_not_turn_utf8_into_utf16(tmp_path, texts):
    assert read(save(tmp_path / "a.txt", "\n".join(texts))).records == texts


@pytest.mark.parametrize("encoding", MARKED)
def test_a_mark_overrides_the_option(path, encoding):
    save(path, render(path, ["Zoë"]), encoding)
    assert texts_of(read(path, encoding="cp1251").records) == ["Zoë"]


def test_the_detector_is_imported_only_when_needed():
    program = (
        "import sys, dlstore.sources; dlstore.sources.formats(); "
        "assert 'charset_normalizer' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
