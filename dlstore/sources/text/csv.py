"""CSV and TSV: a dict for each row. A first pass over the rows settles the columns' types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import call
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import number_types
from dlstore.sources.base import BadEntry, Entry, Format, Option, Source
from dlstore.sources.column_notes import ColumnNotes
from dlstore.sources.folders.named_files import FILES, ROOT
from dlstore.sources.folders.parts import has_suffix, in_files
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.text.csv_columns import TYPES, Column, forced
from dlstore.sources.text.csv_dialect import Row
from dlstore.sources.text.csv_layout import CsvLayout
from dlstore.sources.text.csv_odd_rows import check_header, check_total, check_units
from dlstore.sources.text.text_files import ENCODING, TextFile, TextParts
from dlstore.support.text import counted, listed

_SUFFIXES = (".csv", ".tsv", ".tab")
_OPTIONS = (
    Option("separator", "the character between a table's cells, or tab (default: detected)"),
    Option("decimal", "a table's decimal mark, . or , (default: detected)"),
    Option("quotes", "double, or none where quotation marks in a table are plain text"),
    Option("header", "the line that holds a table's header, or none (default: detected)"),
    Option("skip_lines", "a table's lines to pass over, such as 2,last; none keeps all"),
    number_types.TYPES,
)
# Cells are typed in batches of about this many characters. Each batch costs time for each column,
# so that of a wide table has a least number of rows, up to the larger figure.
_BATCH, _LARGEST_BATCH = 1 << 19, 1 << 25
_LEAST_ROWS = 48


class _Table:
    """One file, after the first pass."""

    def __init__(
        self, file: TextFile, options: Mapping[str, Any], columns: dict[str, Column]
    ) -> None:
        self.layout = CsvLayout(file, options)
        self.names = _distinct_names(self.layout.labels)
        self._columns = [columns.setdefault(name, Column(name)) for name in self.names]
        self._options = options
        self.count, self._is_top_checked = 0, False
        batch: list[Row] = []
        size, last = 0, None
        for row in self.layout.rows(Counter()):
            self.count += 1
            if isinstance(row, BadEntry):
                continue
            batch.append(last := row)
            size += sum(map(len, row[1])) + 8 * len(row[1])
            if size > (_BATCH if len(batch) >= _LEAST_ROWS else _LARGEST_BATCH):
                self._see(batch)
                batch, size = [], 0
        if last and self.count >= 3 and "skip_lines" not in options:
            check_total(self.layout, last)
        if batch:
            self._see(batch)

    def _see(self, batch: list[Row]) -> None:
        if not self._is_top_checked:
            self._check_top(batch)
            self._is_top_checked = True
        lines, rows = zip(*batch, strict=True)
        for column, cells in zip(self._columns, zip(*rows, strict=True), strict=True):
            column.see(cells, lambda index: self.layout.place(lines[index]))

    def _check_top(self, batch: list[Row]) -> None:
        rows = [cells for _, cells in batch[:100]]
        if "header" not in self._options:
            check_header(self.layout, rows)
        if "skip_lines" not in self._options:
            check_units(self.layout, batch[0], rows[1:])

    def entries(
        self, converters: Mapping[str, Callable[[str], Any]], passed_over: Counter[str]
    ) -> Iterator[Entry | BadEntry]:
        names, calls = list(converters), list(converters.values())
        places = {name: position for position, name in enumerate(self.names)}
        positions = [places[name] for name in names]
        in_order, prefix = names == self.names, f"{self.layout.file.path}, line "
        for row in self.layout.rows(passed_over):
            if isinstance(row, BadEntry):
                yield row
                continue
            line, cells = row
            values = map(call, calls, cells if in_order else [cells[i] for i in positions])
            try:
                yield Entry(dict(zip(names, values)), f"{prefix}{line}")  # noqa: B905 (slow)
            except ValueError as error:
                yield BadEntry(f"{prefix}{line}", str(error))


def _distinct_names(labels: list[str]) -> list[str]:
    names: dict[str, None] = {}
    given, repeats = set(labels), dict[str, int]()
    for position, label in enumerate(labels, 1):
        name = base = label or f"column{position}"
        while name in names or (name != label and name in given):
            repeats[base] = repeats.get(base, 1) + 1
            name = f"{base}_{repeats[base]}"
        names[name] = None
    return list(names)


def _kept_names(table: _Table, columns: Mapping[str, Column], notes: ColumnNotes) -> list[str]:
    names, labels = [], table.layout.labels
    has_header = any(labels)
    for position, (name, label) in enumerate(zip(table.names, labels, strict=True), 1):
        about = f"Column {position}"
        if not label and columns[name].is_empty:
            notes.add("left out", name, f"{about} has no name and no values, and is left out.")
            continue
        names.append(name)
        if name != label and has_header:
            problem = f"repeats the name {label!r}" if label else "has no name"
            notes.add("renamed", name, f"{about} {problem}, and is called {name!r}.")
    return names


def _chosen_types(options: Mapping[str, Any], names: list[str]) -> dict[str, type]:
    chosen: dict[str, type] = dict.fromkeys(options.get("files", ()), str)
    for name, kind in number_types.named_types(options).items():
        if kind not in TYPES or not name:
            setting = f"{name}={kind}" if name else kind
            raise SourceError(f"--types takes COLUMN=TYPE ({', '.join(TYPES)}), not {setting!r}")
        chosen[name] = TYPES[kind]
    for name in chosen.keys() - names:
        raise SourceError(f"no column {name!r}; the columns are {listed(names, 30)}")
    return chosen


def _converters(
    columns: list[Column], separator: str, options: Mapping[str, Any], notes: ColumnNotes
) -> dict[str, Callable[[str], Any]]:
    if (given := options.get("decimal")) not in (None, ".", ","):
        raise SourceError(f"--decimal takes . or , not {given!r}")
    chosen = _chosen_types(options, [column.name for column in columns])
    proven = {c.decimal_mark() for c in columns if chosen.get(c.name) is not str} - {None}
    mark = given or (proven.pop() if len(proven) == 1 else None)
    return {
        column.name: forced(column.name, chosen[column.name], mark)
        if column.name in chosen
        else column.converter(separator, mark, given=given is not None, notes=notes)
        for column in columns
    }


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    parts = TextParts(paths, _SUFFIXES, options, blocks=1 << 30)
    files = parts.files
    columns: dict[str, Column] = {}
    tables = [_Table(file, options, columns) for file in files]
    sentences = list(dict.fromkeys(note for table in tables for note in table.layout.notes))
    notes = ColumnNotes(sentences)
    names = _kept_names(tables[0], columns, notes)
    for table in tables[1:]:
        for name in sorted(set(names) ^ set(_kept_names(table, columns, ColumnNotes([])))):
            raise SourceError(
                f"only one of {files[0].path} and {table.layout.file.path} has a column {name!r}; "
                "build them apart"
            )
    separator = tables[0].layout.separator
    converters = _converters([columns[name] for name in names], separator, options, notes)
    by_file = dict(zip(files, tables, strict=True))
    source = parts.source(
        f"CSV{in_files(files)}, {counted(len(names), 'column')}, "
        f"separated by {'tabs' if separator == chr(9) else repr(separator)}",
        lambda file: by_file[file].entries(converters, parts.passed_over),
    )
    source.count = sum(table.count for table in tables)
    source.notes += sentences
    return source


FORMAT = Format(
    "csv",
    lambda path: has_suffix(path, _SUFFIXES),
    _open,
    (*_OPTIONS, ENCODING, FILES, ROOT, SPLIT),
)
