"""Finds a CSV file's separator and quoting."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from dlstore.errors import SourceError
from dlstore.sources.compressed import suffix_of

#: The number of a row's first line, and its cells.
Row = tuple[int, list[str]]
#: Excel's first line, which names the separator.
DECLARATION = re.compile(r'"?sep=([^"\r\n])"?\s')


class Dialect(NamedTuple):
    separator: str
    quoted: bool = True
    spaced: bool = False

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=quoting,  # type: ignore[arg-type, unused-ignore]
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def sample(self, text: str, strict: bool = False) -> list[Row]:
        """The first rows that are not blank."""
        reader, rows, line = self.reader(io.StringIO(text, newline=""), strict), [], 1
        for cells in islice(reader, 1000):
            if filled_cells(cells):
                rows.append((line, cells))
            line = reader.line_num + 1
        return rows


def find_dialect(path: Path, text: str, options: Mapping[str, Any], notes: list[str]) -> Dialect:
    """`text` is the start of the file."""
    declared = DECLARATION.match(text)
    separator: str = options.get("separator") or (declared[1] if declared else "")
    separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator, separator)
    if not separator:
        usual = "\t" if suffix_of(path) in (".tsv", ".tab") else ","
        fits = {mark: _fit(mark, text) for mark in ("\t", ";", ",", "|")}
        separator = max(fits, key=lambda mark: (fits[mark], mark == usual == "\t"))
        separator = separator if fits[separator][0] else usual
    if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
        raise SourceError(f"--separator takes one character, or tab, not {separator!r}")
    quotes = options.get("quotes")
    if quotes not in (None, "none", "double"):
        raise SourceError(f"--quotes takes double or none, not {quotes!r}")
    if quotes is None and separator == "\t" and _quotes_are_text(text):
        notes.append("Quotation marks are read as plain text; --quotes double undoes it.")
        quotes = "none"
    dialect = Dialect(separator, quotes != "none")
    if separator == " " and _is_aligned(dialect, text):
        return dialect._replace(spaced=True)
    cells = max((cells for _, cells in dialect.sample(text)[:5]), key=len, default=[])
    spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:] if cell)
    return dialect._replace(spaced=spaced and any(cells[1:]))


def _is_aligned(dialect: Dialect, text: str) -> bool:
    """Whether more rows have one width if a run of spaces is one separator, as in "-1  1"."""
    plain, spaced = (
        max(Counter(len(cells) for _, cells in way.sample(text)).values(), default=0)
        for way in (dialect, dialect._replace(spaced=True))
    )
    return spaced > plain


def filled_cells(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if not cells[0].startswith("#"))
    return max(widths, key=lambda width: (widths[width], width), default=len(rows[0][1]))


def _fit(separator: str, text: str) -> tuple[float, int]:
    """The share of rows that a separator cuts into the same number of cells, and that number."""
    fits = [(0.0, 1)]
    for quoted in (True, False) if separator == "\t" else (True,):
        rows = (
            Dialect(separator, quoted, separator != "\t").sample(text) if separator in text else []
        )
        rows = [row for row in rows if not row[1][0].startswith("#")] or rows
        if rows and (width := usual_width(rows)) > 1:
            fits.append((sum(len(cells) == width for _, cells in rows) / len(rows), width))
        elif rows and len(rows[0][1]) > 1:
            fits.append((0.01, 1))
    return max(fits)


def _quotes_are_text(text: str) -> bool:
    """Whether a tab-separated table parses only if quotation marks are plain text."""
    if '"' not in text:
        return False
    plain = Dialect("\t", quoted=False).sample(text)
    if len({len(cells) for _, cells in plain}) != 1:
        return False
    try:
        quoted = Dialect("\t").sample(text, strict=True)
    except csv.Error:
        return True
    return len(plain[0][1]) > 1 and any("\n" in cell for _, cells in quoted for cell in cells)
