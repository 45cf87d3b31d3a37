"""CSV and TSV: a dict for each row. A first pass over the rows settles the columns' types."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import call
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import number_types
from dlstore.sources.base import BadEntry, Entry, Format, Option, Source
from dlstore.sources.csv_columns import MARKERS, TYPES, Column, forced, looks_numeric
from dlstore.sources.csv_dialect import Row
from dlstore.sources.csv_layout import CsvLayout
from dlstore.sources.named_files import FILES, ROOT
from dlstore.sources.parts import SPLIT, has_suffix, in_files
from dlstore.sources.text_files import ENCODING, TextFile, TextParts
from dlstore.support.text import counted

_SUFFIXES = (".csv", ".tsv", ".tab")
_OPTIONS = (
    Option("separator", "the character between a table's cells, or tab (default: detected)"),
    Option("decimal", "a table's decimal mark, . or , (default: detected)"),
    Option("quotes", "double, or none where quotation marks in a table are plain text"),
    Option("header", "the line that holds a table's header, or none (default: detected)"),
    Option("skip_lines", "a table's lines to pass over, such as 2,last; none keeps all"),
    number_types.TYPES,
)
_TOTAL = re.compile(r"(?i)(grand )?totals?|sum(me)?|gesamt(summe)?|totale|totaal|итого|合计|合計")
# Cells are typed in batches of about this many characters.
_BATCH = 1 << 19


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
            if size > _BATCH:
                self._see(batch)
                batch, size = [], 0
        self._check_total(last)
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
        """Refuses to guess where the header may be data, or the first row may be units."""
        layout, (line, first), rest = self.layout, batch[0], [cells for _, cells in batch[1:100]]
        numeric = _numeric_positions([first, *rest])
        if "header" not in self._options and numeric:
            names = [layout.labels[i] for i in numeric]
            counting = names == [str(i) for i in range(len(names))] and len(names) > 1
            if all(map(looks_numeric, names)) and not counting:  # pandas writes 0,1,2 as a header
                raise SourceError(
                    f"{layout.place(layout.line)}: the header looks like data ({names[0]!r} heads "
                    f"a column of numbers); pass --header none, or --header {layout.line}"
                )
        tops = [first[i].strip() for i in _numeric_positions(rest)]
        units = [top for top in tops if top and top not in MARKERS]
        worded = units and not any(looks_numeric(top) or top.lower() == "nan" for top in tops)
        sparse = len(tops) > 1 or not all(first)
        if "skip_lines" not in self._options and worded and sparse and len(rest) > 1:
            raise SourceError(
                f"{layout.place(line)}: this looks like units or a second header ({units[0]!r} "
                f"is above numbers); pass --skip-lines {line}, or --skip-lines none to keep it"
            )

    def _check_total(self, row: Row | None) -> None:
        if row is None or self.count < 3 or "skip_lines" in self._options:
            return
        label, *others = [cell.strip() for cell in row[1] if cell.strip()] or [""]
        if _TOTAL.fullmatch(label.rstrip(":")) and others and all(map(looks_numeric, others)):
            raise SourceError(
                f"{self.layout.place(row[0])}: the last row looks like a total ({label!r}); "
                "pass --skip-lines last, or --skip-lines none to keep it"
            )

    def entries(
        self, converters: Mapping[str, Callable[[str], Any]], passed_over: Counter[str]
    ) -> Iterator[Entry | BadEntry]:
        names, calls = list(converters), list(converters.values())
        positions = [self.names.index(name) for name in names]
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


def _numeric_positions(rows: list[list[str]]) -> list[int]:
    columns = ([cell for cell in cells if cell.strip()] for cells in zip(*rows, strict=True))
    return [i for i, cells in enumerate(columns) if cells and all(map(looks_numeric, cells))]


def _distinct_names(labels: list[str]) -> list[str]:
    names, taken = [], set[str]()
    for position, label in enumerate(labels, 1):
        name = base = label or f"column{position}"
        repeat = 1
        while name in taken or (name != label and name in labels):
            repeat += 1
            name = f"{base}_{repeat}"
        names.append(name)
        taken.add(name)
    return names


def _kept_names(table: _Table, columns: Mapping[str, Column], notes: list[str]) -> list[str]:
    names, labels = [], table.layout.labels
    for position, (name, label) in enumerate(zip(table.names, labels, strict=True), 1):
        if not label and columns[name].is_empty:
            notes.append(f"Column {position} has no name and no values, and is left out.")
            continue
        names.append(name)
        if name != label and any(labels):
            problem = f"repeats the name {label!r}" if label else "has no name"
            notes.append(f"Column {position} {problem}, and is called {name!r}.")
    return names


def _chosen_types(options: Mapping[str, Any], names: list[str]) -> dict[str, type]:
    chosen: dict[str, type] = dict.fromkeys(options.get("files", ()), str)
    for name, kind in number_types.named_types(options).items():
        if kind not in TYPES or not name:
            setting = f"{name}={kind}" if name else kind
            raise SourceError(f"--types takes COLUMN=TYPE ({', '.join(TYPES)}), not {setting!r}")
        chosen[name] = TYPES[kind]
    for name in chosen.keys() - names:
        raise SourceError(f"no column {name!r}; the columns are {', '.join(map(repr, names))}")
    return chosen


def _converters(
    columns: list[Column], separator: str, options: Mapping[str, Any], notes: list[str]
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
    notes = [note for table in tables for note in table.layout.notes]
    names = _kept_names(tables[0], columns, notes)
    for table in tables[1:]:
        for name in sorted(set(names) ^ set(_kept_names(table, columns, []))):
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
    source.notes += dict.fromkeys(notes)
    return source


FORMAT = Format(
    "csv",
    lambda path: has_suffix(path, _SUFFIXES),
    _open,
    (*_OPTIONS, ENCODING, FILES, ROOT, SPLIT),
)
