"""Finds a CSV file's header, and reads the rows below it."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry
from dlstore.sources.compressed import Damaged
from dlstore.sources.limits import LINE, TooLarge, out_of_memory
from dlstore.sources.text.csv_columns import looks_numeric
from dlstore.sources.text.csv_dialect import (
    DECLARATION,
    Row,
    filled_cells,
    find_dialect,
    usual_width,
)
from dlstore.sources.text.text_files import TextFile, bounded_lines
from dlstore.support.text import counted, format_size

# The layout is judged from this many characters, and up to the larger figure if rows are long.
_SAMPLE, _LARGEST_SAMPLE = 1 << 18, 1 << 24
_SAMPLE_LINES = 6
# A cell may have this share of a line's limit: `csv` takes 4 bytes a character, and doubles that.
_CELL_SHARE = 8
_QUOTE_HINT = "if quotation marks are plain text in this file, pass --quotes none"


class CsvLayout:
    """A file's separator, quoting and header."""

    def __init__(self, file: TextFile, options: Mapping[str, Any]) -> None:
        longest = max(LINE.most() // _CELL_SHARE, 2 * _LARGEST_SAMPLE)
        csv.field_size_limit(max(csv.field_size_limit(), longest))
        self.file, self.notes = file, list[str]()
        self._skipped = _parse_lines(options.get("skip_lines", "none"))
        text = _sample(file, has_header=not _is_none(options.get("header")))
        self._dialect = find_dialect(file.path, text, options, self.notes)
        self.separator = self._dialect.separator
        rows = [row for row in self._dialect.sample(text) if row[0] not in self._skipped]
        if DECLARATION.match(text):
            rows = rows[1:]
        if not rows:
            raise SourceError(f"{file.path}: the file is empty")
        #: The header's line; without a header, the line before the first row.
        self.line, self._header = self._find_header(rows, options.get("header"))
        if cause := file.undecodable("".join(self._header)):
            raise SourceError(f"{self.place(self.line)}: {cause}")
        self.labels = [cell.strip() for cell in self._header]
        self._needed = max(
            (i + 1 for i, s in enumerate(self.labels) if s), default=len(self.labels)
        )

    def place(self, line: int) -> str:
        return f"{self.file.path}, line {line}"

    def _find_header(self, rows: list[Row], choice: object) -> Row:
        if _is_none(choice):
            return rows[0][0] - 1, [""] * usual_width(rows)
        if choice is not None:
            for row in rows:
                if str(row[0]) == str(int(choice) if choice is True else choice):
                    return row
            raise SourceError(
                f"{self.file.path}: no row starts on line {choice}; "
                "--header takes the number of the header's line, counted from 1, or none"
            )
        width = usual_width(rows)
        used = sum(any(filled_cells(row[i : i + 1]) for _, row in rows) for i in range(width))
        above = 0
        while above + 1 < len(rows) and _is_title(rows[above], rows[above + 1], width, used):
            above += 1
        if not above or not _is_header(rows[above][1], used):
            return rows[0]
        (first, title), (line, _) = rows[0], rows[above]
        # Over a table of words, a short first row may as well be a header that lacks some names.
        # So may one that lacks only the first names, as pandas writes it for an index.
        is_padded = len(title) == width and not (title[-1].strip() and not title[0].strip())
        set_apart = line > first + above or is_padded or title[0].startswith("#")
        shown = next(cell for cell in title if cell.strip())
        if not set_apart and all(_is_header(cells, used) for _, cells in rows[above:]):
            raise SourceError(
                f"{self.place(first)}: {shown!r:.60} may be a title or the header; "
                f"pass --header {line} or --header {first}"
            )
        self.notes.append(
            f"{self.file.path}: the header is line {line}, and what is above it "
            f"({shown!r:.60}) is passed over; --header LINE chooses another."
        )
        return rows[above]

    def rows(self, passed_over: Counter[str]) -> Iterator[Row | BadEntry]:
        """The rows below the header, each with a cell for each column."""
        rows = self._rows(passed_over)
        if "last" not in self._skipped:
            return rows
        return _but_last(rows, passed_over)

    def _rows(self, passed_over: Counter[str]) -> Iterator[Row | BadEntry]:
        width, header, skipped = len(self._header), self._header, self._skipped
        last = header[-1] if width > 1 else None
        for row in self._parse():
            if isinstance(row, BadEntry):
                yield row
                continue
            line, cells = row
            text = "".join(cells)
            if line in skipped:
                passed_over["rows named by --skip-lines"] += 1
            elif (not text or text.isspace()) and not (width == 1 and cells == [""]):
                passed_over["blank rows"] += 1
            elif not text.isascii() and (cause := self.file.undecodable(text)):
                yield BadEntry(self.place(line), cause)
            elif cells[-1] == last and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
                passed_over["repeats of the header"] += 1
            elif len(cells) == width:
                yield row
            elif len(cells) >= self._needed and not filled_cells(cells[width:]):
                yield line, (cells + [""] * width)[:width]
            else:
                yield BadEntry(self.place(line), self._explain_width(cells))

    def _parse(self) -> Iterator[Row | BadEntry]:
        with self.file.open(newline="") as file:
            reader, line = self._dialect.reader(lines := _Lines(file)), 1
            while True:
                try:
                    for cells in reader:
                        if line > self.line:
                            yield line, cells
                        line, lines.size = lines.number + 1, 0
                    return
                except (csv.Error, TooLarge, MemoryError) as error:
                    # The header was read leniently, but must not have swallowed rows.
                    if line == self.line < lines.number:
                        raise self._explain(error, line, lines.number).error() from None
                    if line > self.line and line not in self._skipped:
                        yield self._explain(error, line, lines.number)
                    line, lines.size = lines.number + 1, 0
                except Damaged as error:
                    yield BadEntry(self.place(line), error.cause)
                    return

    def _explain(self, error: Exception, line: int, end: int) -> BadEntry:
        span = f", which takes in lines {line} to {end}" if end > line else ""
        if isinstance(error, MemoryError):
            error = out_of_memory("the row")
        elif "field limit" in str(error):
            most = format_size(csv.field_size_limit())
            error = TooLarge(f"a cell is too large: over the limit of {most}")
        if isinstance(error, TooLarge):
            hint = f"; a quoted cell does not end{span}; {_QUOTE_HINT}" if span else ""
            return self.file.too_large(self.place(line), f"{error}{hint}")
        cause = f"a quoted cell does not end properly ({error}){span}; {_QUOTE_HINT}"
        return BadEntry(self.place(line), cause)

    def _explain_width(self, cells: list[str]) -> str:
        text = self.separator.join(cells)
        cause = f"{counted(len(cells), 'cell')} instead of {len(self._header)}, in {text!r:.60}"
        if lines := text.count("\n"):
            return f"{cause} and {counted(lines, 'line')} after it; {_QUOTE_HINT}"
        cause += f"; check it, or --separator (now {self.separator!r}) and --header"
        if len(cells) == len(self._header) + 1:
            return f"{cause}; if each row starts with an index, add a name for it to the header"
        return cause


class _Lines:
    """Feeds `csv.reader`, and ends a row that grows too large with `TooLarge`."""

    def __init__(self, file: TextIO) -> None:
        self._lines, self._most = bounded_lines(file, "\r\n"), LINE.most()
        #: The last line given, and the size of the row so far.
        self.number = self.size = 0

    def __iter__(self) -> Iterator[str]:
        return map(self._take, self._lines)  # Unlike a generator, it goes on after an error.

    def _take(self, line: str | TooLarge) -> str:
        self.number += 1
        if not isinstance(line, str):
            raise line
        self.size += len(line) + 32  # Each line may start a cell, which is an object.
        if self.size > self._most + 32:
            raise LINE.refusal("the row")
        return line


def _is_none(header: object) -> bool:
    return header is not None and str(header).lower() in ("none", "false")


def _sample(file: TextFile, has_header: bool) -> str:
    """The first lines, whole."""
    size = _SAMPLE
    while len(text := file.head(size)) >= size:
        whole = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
        if max(text.count("\n"), text.count("\r")) >= _SAMPLE_LINES:
            return whole
        if size >= _LARGEST_SAMPLE:
            if has_header and not whole:
                raise SourceError(
                    f"{file.path}, line 1: the header is too large: over the limit of "
                    f"{format_size(size)}; if it is data, pass --header none"
                )
            return whole or text
        size *= 4
    return text


def _is_title(row: Row, below: Row, width: int, used: int) -> bool:
    """Whether a row has too few cells to be the header of a table with `used` columns."""
    (line, cells), filled = row, filled_cells(row[1])
    if cells[0].startswith("#") and len(cells) != width:
        return True
    if filled >= used or (not cells[0].strip() and filled == used - 1):
        return False
    return filled == 1 or filled < used - 1 or below[0] > line + 1


def _is_header(cells: list[str], used: int) -> bool:
    names = [cell.strip() for cell in cells if cell.strip()]
    words = [name for name in names if not looks_numeric(name) or re.fullmatch(r"\d{4}", name)]
    return len(set(words)) == len(names) >= used - 1 and not all(map(looks_numeric, names))


def _parse_lines(lines: object) -> frozenset[int | str]:
    text = ",".join(map(str, lines)) if isinstance(lines, list | tuple) else str(lines)
    words = {word.strip() for word in text.split(",")} - {"none", ""}
    if not all(word.isdecimal() or word == "last" for word in words):
        raise SourceError(f"--skip-lines takes line numbers, last or none, as in 2,last: {text!r}")
    return frozenset(int(word) if word.isdecimal() else word for word in words)


def _but_last(rows: Iterator[Row | BadEntry], passed: Counter[str]) -> Iterator[Row | BadEntry]:
    if (previous := next(rows, None)) is None:
        return
    for row in rows:
        yield previous
        previous = row
    passed["rows named by --skip-lines"] += 1
