"""Rows of a CSV file that may not be what their place says: headers, units and totals."""

from __future__ import annotations

import re
from collections.abc import Collection

from dlstore.errors import SourceError
from dlstore.sources.base import Doubt
from dlstore.sources.text.csv_columns import GAPS, MARKERS, looks_numeric
from dlstore.sources.text.csv_dialect import Row
from dlstore.sources.text.csv_layout import CsvLayout

_TOTAL = re.compile(r"(?i)(grand )?totals?|sum(me)?|gesamt(summe)?|totale|totaal|итого|合计|合計")
_DASHES = re.compile(r"[-\u2010-\u2015\u2212_=/.:*#%~ ]+")
_BRACKETED = re.compile(r"\[[^][,'\"]{0,20}\]|\([^(),]{0,20}\)|<[^<>]{0,20}>|\{[^{}:]{1,20}\}")


def check_header(layout: CsvLayout, rows: list[list[str]]) -> None:
    """Refuses a header that may be data."""
    names = [layout.labels[i] for i in _numeric_positions(rows)]
    counting = names == [str(i) for i in range(len(names))] and len(names) > 1
    if names and all(map(looks_numeric, names)) and not counting:  # pandas writes 0,1,2
        raise SourceError(
            f"{layout.place(layout.line)}: the header looks like data ({names[0]!r} heads "
            f"a column of numbers); pass --header none, or --header {layout.line}"
        )


def check_units(layout: CsvLayout, row: Row, rest: list[list[str]]) -> None:
    """Refuses a first row that looks like units, and notes one that only may be."""
    line, first = row[0], [cell.strip() for cell in row[1]]
    numeric = _numeric_positions(rest, MARKERS)
    tops = [first[i] for i in numeric]
    units = [top for top in tops if top and top not in MARKERS and not _is_number(top)]
    # Among other units, 1 is that of a pure number.
    has_number = any(_is_number(top) and (top != "1" or len(units) < 2) for top in tops)
    is_sparse = len(tops) > 1 or any(map(_is_placeholder, first))
    if units and not has_number and is_sparse and len(rest) > 1:
        reason = f"{units[0]!r:.40} is above numbers"
    elif len(first) > 1 and rest and _is_valueless(first) and not any(map(_is_valueless, rest)):
        reason = "it has only dashes, brackets or blanks"
    else:
        others_have_numbers = all(
            any(cells[i].strip() not in GAPS for i in numeric) for cells in rest
        )
        if tops and set(tops) <= {"", "-"} and others_have_numbers:
            layout.notes.append(
                Doubt(
                    f"{layout.place(line)} has no number, and is kept as a record; "
                    f"if it holds units, pass --skip-lines {line}."
                )
            )
        return
    raise SourceError(
        f"{layout.place(line)}: this looks like units or a second header ({reason}); "
        f"pass --skip-lines {line}, or --skip-lines none to keep it"
    )


def check_total(layout: CsvLayout, row: Row) -> None:
    """Refuses a last row that is labelled as a total."""
    label, *others = [cell.strip() for cell in row[1] if cell.strip()] or [""]
    if _TOTAL.fullmatch(label.rstrip(":")) and others and all(map(looks_numeric, others)):
        raise SourceError(
            f"{layout.place(row[0])}: the last row looks like a total ({label!r}); "
            "pass --skip-lines last, or --skip-lines none to keep it"
        )


def _is_number(cell: str) -> bool:
    return looks_numeric(cell) or cell.lower().lstrip("+-") in ("nan", "inf", "infinity")


def _is_placeholder(cell: str) -> bool:
    if _BRACKETED.fullmatch(cell):
        return cell != "<NA>" and not looks_numeric(cell)
    return not cell or _DASHES.fullmatch(cell) is not None


def _is_valueless(cells: list[str]) -> bool:
    return all(_is_placeholder(cell.strip()) for cell in cells)


def _numeric_positions(rows: list[list[str]], gaps: Collection[str] = ()) -> list[int]:
    columns = (
        [cell for cell in cells if cell.strip() and cell.strip() not in gaps]
        for cells in zip(*rows, strict=True)
    )
    return [i for i, cells in enumerate(columns) if cells and all(map(looks_numeric, cells))]
