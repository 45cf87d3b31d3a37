import csv
import gzip
import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dlstore
from dlstore import SourceError
from tests.sources.reading import png, read, save

CLEAN = """\
id,name,price,zip,ok
1,Zoë Müller,1234.5,01234,true
2,"Smith, J",0.25,90210,false
3,café,-3.75,00501,true
"""
HEADER, BODY = CLEAN.split("\n", 1)
RECORDS = [
    {"id": 1, "name": "Zoë Müller", "price": 1234.5, "zip": "01234", "ok": True},
    {"id": 2, "name": "Smith, J", "price": 0.25, "zip": "90210", "ok": False},
    {"id": 3, "name": "café", "price": -3.75, "zip": "00501", "ok": True},
]


def rewritten(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


SEMICOLONS = rewritten(delimiter=";")
SAVED_AS = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": rewritten(delimiter="\t"),
    "bars": rewritten(delimiter="|"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  J", ", J"),
    "blank lines": "\n" + CLEAN.replace("\n2", "\n\n  \n2") + "\n,,,,\n",
    "no last line end": CLEAN.rstrip(),
    "title": "Prices in 2024\n" + CLEAN,
    "title from a spreadsheet": "Prices,,,,\n,,,,\n" + CLEAN,
    "details above": "Exported,2024-01-31\nBy,me\n\n" + CLEAN,
    "comments above": "# one, two\n# three\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header repeated": CLEAN.replace("\n2", f"\n\ufeff{HEADER}\n2"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "TRUE": CLEAN.replace("true", "TRUE"),
}


@pytest.fixture
def table(tmp_path):
    return lambda content, **options: read(save(tmp_path / "t.csv", content), **options)


def column(table, cells, separator=",", **options):
    """Reads the cells as one column of a table."""
    rows = "".join(f'r{separator}"{cell}"\n' for cell in cells)
    result = table(f"key{separator}x\n{rows}", skip_lines="none", **options)
    return [record["x"] for record in result.records], result.notes


@pytest.mark.parametrize("way", SAVED_AS)
def test_each_way_of_saving_gives_the_same_records(table, way):
    assert repr(table(SAVED_AS[way]).records) == repr(RECORDS)


@pytest.mark.parametrize(
    ("way", "said"),
    [
        ("Windows-1252", "read as Windows-1252, as in 'Zoë'"),
        ("title", "the header is line 2"),
        ("thousands points", "'1.234,5' is read as 1234.5"),
        ("trailing separators", "Column 6 has no name and no values"),
        ("clean", "'zip' is kept as text, because of '01234'"),
    ],
)
def test_guesses_are_told(table, way, said):
    assert said in table(SAVED_AS[way]).notes


@pytest.mark.parametrize(
    ("cells", "values", "said"),
    [
        (["1", "", " 3 "], [1, None, 3], ""),
        (["1", "2.5", "1e3", "-inf"], [1.0, 2.5, 1000.0, -math.inf], ""),
        (["1", "NA", "#N/A"], [1, None, None], "'#N/A', 'NA' became None"),
        (["DE", "NA", ""], ["DE", "NA", ""], ""),
        (["", ""], [None, None], ""),
        (["+1", "-1"], [1, -1], ""),
        (["+4930123456", "+4930123457"], None, "kept as text"),
        (["123456789012345678901234567890"], [123456789012345678901234567890], ""),
        (["9007199254740993", "0.5"], None, "kept as text"),
        (["1e999", "1"], None, "kept as text"),
        (["0.12345678901234567890"], [0.12345678901234568], "rounded"),
        (["1_000", "2"], None, "kept as text"),
        (["12 kg", "3 kg"], None, "--types x=float"),
        (["1.5", "#DIV/0!", "2"], None, "because of '#DIV/0!'"),
        (["1,2", "1,2,3"], None, "kept as text"),
        (["192.168.100.200"], None, "kept as text"),
        (["cat", "cat "], None, "keeps the spaces"),
        (["1\x002", "3"], None, "kept as text"),
        (["2024-02-01", "2024-03-01"], None, ""),
    ],
)
def test_a_column_gets_a_type_that_loses_nothing(table, cells, values, said):
    found, notes = column(table, cells)
    assert repr(found) == repr(cells if values is None else values)
    assert said in notes if said else not notes


@pytest.mark.parametrize(("last", "kind"), [("0.5", float), ("A7", str), ("007", str)])
def test_a_late_change_of_type_holds_for_the_whole_column(table, last, kind):
    cells = [*map(str, range(60_000)), last]
    values, notes = column(table, cells)
    assert values == [kind(cell) for cell in cells]
    assert {type(value) for value in values} == {kind}
    assert ("line 60002" in notes) == (kind is str)


@pytest.mark.parametrize(
    ("cell", "separator", "with_point", "with_comma"),
    [("1,234", ",", 1234, 1.234), ("1.234", ";", 1.234, 1234), ("1,5", "\t", "1,5", 1.5)],
)
def test_an_ambiguous_number_needs_the_decimal_option(
    table, cell, separator, with_point, with_comma
):
    with pytest.raises(SourceError, match=rf"line 3: .*'{cell}'.*--decimal"):
        column(table, ["7", cell], separator)
    assert column(table, ["7", cell], separator, decimal=".")[0][1] == with_point
    assert column(table, ["7", cell], separator, decimal=",")[0][1] == with_comma
    assert column(table, ["7", cell], separator, types=["x=str"])[0] == ["7", cell]


def test_another_column_can_settle_the_decimal_mark(table):
    assert table("a;b\n1.234;0,5\n").records == [{"a": 1234, "b": 0.5}]
    assert table("a;b\n1.234;0.5\n").records == [{"a": 1.234, "b": 0.5}]


def test_a_chosen_type_makes_misfits_bad_rows(table):
    result = table("a,b\n007,x\n2.0,x\n2.5,x\nfour,x\n", types=["a=int"])
    assert [entry.record["a"] for entry in result.good] == [7, 2]
    assert [bad.place[-6:] for bad in result.bad] == ["line 4", "line 5"]
    assert "'2.5' does not read as int" in result.bad[0].cause


def test_a_chosen_type_does_not_guess_the_decimal_mark(table):
    [bad] = table("a;b\n1,234;x\n", types=["a=float"]).bad
    assert "--decimal" in bad.cause
    assert table("a;b\n1,234;x\n", types=["a=float"], decimal=",").records[0]["a"] == 1.234


def test_bad_rows_have_their_lines_and_cost_no_others(table):
    result = table('a,b\n1,"two\nlines"\n2\n3,x,y\n4,"x"y\n5,ok\n6,"open\n7,x\n')
    assert [entry.record["a"] for entry in result.good] == [1, 5]
    assert [bad.place.rpartition(" ")[2] for bad in result.bad] == ["4", "5", "6", "8"]
    assert "3 cells instead of 2" in result.bad[1].cause
    assert "lines 8 to 9" in result.bad[3].cause


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Привет, мир", "cp1251"), ("日本語の表", "shift_jis"), ("Zażółć gęślą", "cp1250")],
)
def test_other_code_pages_are_not_taken_for_western(table, text, encoding):
    content = f'a,b\n1,"{text}"\n'.encode(encoding)
    [bad] = table(content).bad
    assert bad.place.endswith("line 2") and "--encoding" in bad.cause
    assert table(content, encoding=encoding).records == [{"a": 1, "b": text}]


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN + "Total,,1231,,\n", "line 5: .* total.*--skip-lines last", {"skip_lines": "last"}),
        (f"{HEADER}\n,,EUR,,\n{BODY}", "line 2: .* units.*--skip-lines 2", {"skip_lines": 2}),
    ],
)
def test_totals_and_units_are_not_taken_for_data(table, content, message, options):
    with pytest.raises(SourceError, match=message):
        table(content)
    assert table(content, **options).records == RECORDS
    assert len(table(content, skip_lines="none").records) == 4


MEASURES = "path,label,weight\n{}\na.jpg,3,1.5\nb.jpg,NA,2.5\nc.jpg,0,-\n"


@pytest.mark.parametrize(
    "row",
    [
        ",-,-",
        "-,-,-",
        "---,---,---",
        " , \u2013, \u2014",
        "[],[-],[kg]",
        "(),(-),(%)",
        ",,%",
        "s,-,kg",
    ],
)
def test_rows_of_units(table, row):
    with pytest.raises(SourceError, match=r"line 2: .* units.*--skip-lines 2"):
        table(MEASURES.format(row))
    assert [record["label"] for record in table(MEASURES.format(row), skip_lines=2).records] == [
        3,
        None,
        0,
    ]


@pytest.mark.parametrize(
    "content", ["a,b\n---,---\nx,y\n", "a,b\n[-],[m]\n1,2\n", "a,b,c\ns,1,m\n1,2,3\n4,5,6\n"]
)
def test_units_over_words_or_few_rows_or_with_a_one(table, content):
    with pytest.raises(SourceError, match=r"line 2: .* units"):
        table(content)


@pytest.mark.parametrize(
    ("row", "is_doubted"),
    [("z.jpg,-,-", True), ("z.jpg,,", True), ("NA,NA,NA", False), (",1,-", False)],
)
def test_a_first_row_with_missing_values_is_data(table, row, is_doubted):
    result = table(MEASURES.format(row))
    assert [record["weight"] for record in result.records] == [None, 1.5, 2.5, None]
    assert ("--skip-lines 2" in result.notes) == is_doubted


def test_a_first_row_like_later_ones_is_data(table):
    assert len(table("a,b\n-,-\n1,2\n-,-\n").records) == 3
    assert len(table("a,b\n[x],[y]\n[z],[]\n").records) == 2


def test_a_first_row_of_data_is_not_lost_as_a_header(table):
    with pytest.raises(SourceError, match="--header none"):
        table("a.png,3\nb.png,4\n")
    assert table("a.png,3\n", header="none").records == [{"column1": "a.png", "column2": 3}]
    assert table("land,2020\nfr,4\n", header=1).records == [{"land": "fr", "2020": 4}]
    assert table("0,1\n5,6\n").records == [{"0": 5, "1": 6}]


def test_a_title_over_words_alone_is_ambiguous(table):
    with pytest.raises(SourceError, match="--header 2 or --header 1"):
        table("Pets\nname,kind\nRex,dog\n")
    assert table("Pets\nname,kind\nRex,dog\n", header="2").records == [
        {"name": "Rex", "kind": "dog"}
    ]


def test_unnamed_and_repeated_columns_are_kept(table):
    result = table(",a,a,a_2\n0,1,2,3\n")
    assert result.records == [{"column1": 0, "a": 1, "a_3": 2, "a_2": 3}]
    assert "repeats the name 'a'" in result.notes


def test_one_column(table):
    assert table('text\nhello; you\n""\n"a, b"\n').records == [
        {"text": text} for text in ("hello; you", "", "a, b")
    ]


@pytest.mark.parametrize("texts", [['"Hi" he said', "x"], ['"open', 'shut"']])
def test_quotation_marks_in_an_unquoted_tsv_are_text(tmp_path, texts):
    content = "text\tn\n" + "".join(f"{text}\t1\n" for text in texts)
    result = read(save(tmp_path / "t.tsv", content))
    assert [record["text"] for record in result.records] == texts


def test_a_cell_may_be_long(table):
    assert table(f"a,b\n1,{'x' * 500_000}\n").records == [{"a": 1, "b": "x" * 500_000}]


def test_files_share_their_types_and_columns(tmp_path):
    first, second = save(tmp_path / "1.csv", "a,b\n1,x\n"), save(tmp_path / "2.csv", "b;a\ny;.5\n")
    assert repr(read(first, second).records) == repr([{"a": 1.0, "b": "x"}, {"a": 0.5, "b": "y"}])
    with pytest.raises(SourceError, match="has a column 'b'"):
        read(first, save(tmp_path / "3.csv", "a\n1\n"))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (b"PK\x03\x04", {}, "workbook"),
        (CLEAN, {"types": ["cost=int"]}, "no column 'cost'"),
        (CLEAN, {"types": ["id=long"]}, "COLUMN=TYPE"),
        (CLEAN, {"encoding": "klingon"}, "no such encoding"),
        (CLEAN, {"header": "99"}, "no row starts on line 99"),
        (CLEAN, {"header": 0}, "counted from 1"),  # To pandas it means the first line.
        (CLEAN, {"types": [{"id": list}]}, "takes COLUMN=TYPE"),
        (CLEAN, {"separator": b","}, "takes one character"),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf16"}, "--encoding utf-16-le"),
        (CLEAN, {"separator": "::"}, "one character"),
    ],
)
def test_unusable_files_and_options(table, content, options, message):
    with pytest.raises(SourceError, match=message):
        table(content, **options)


texts = st.text(st.characters(codec="utf-8"), max_size=8).map("t{}t".format)
rows = st.tuples(st.integers(), st.floats(allow_nan=False, allow_subnormal=False), texts)


@given(rows=st.lists(rows, min_size=1, max_size=8), separator=st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("i", "f", "s"), *rows])
    path = save(tmp_path_factory.getbasetemp() / "written.csv", out.getvalue())
    assert [tuple(record.values()) for record in read(path, decimal=".").records] == rows


def test_build_packs_the_files_that_a_column_names(tmp_path):
    save(tmp_path / "img/1.png", png(10))
    save(tmp_path / "img/2.PNG", png(20))
    save(tmp_path / "007", b"sound")
    path = save(
        tmp_path / "t.csv", "image,clip,y\nimg/1.png,007,3\nimg\\2.PNG,007,4\nno.png,007,5\n"
    )
    with pytest.raises(SourceError, match=r"line 4: column 'image': no file .*no\.png"):
        dlstore.build(path, tmp_path / "a.dls", files=["image", "clip"])
    ds = dlstore.build(path, tmp_path / "a.dls", files=["image", "clip"], on_error="skip")
    assert [(r["image"].getpixel((0, 0)), r["clip"], r["y"]) for r in ds] == [
        (10, b"sound", 3),
        (20, b"sound", 4),
    ]
