"""Chooses a type for each column of a CSV file, from all of its cells."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from dlstore.errors import SourceError
from dlstore.sources.base import Doubt
from dlstore.sources.column_notes import ColumnNotes

# Words that mean "missing", in a column of numbers.
MARKERS = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N", "?", "-"])
GAPS = MARKERS | {""}
_MISSING = "|".join(map(re.escape, sorted(MARKERS)))
_SPACERS = "\u00a0\u202f\u2009'\u2019"
_MINUS = "\u2212"
# A leading zero, or a plus before a long number, marks a code: a postcode or a telephone number.
_SIGN = rf"(?:[-{_MINUS}]|\+(?![0-9]{{7}}))?"
_CODE = re.compile(r" *[+0][0-9]+ *")
_EXPONENT = "[eE](?:[-+]?0*[12]?[0-9]?[0-9]|[-+]?30[0-7])"
_LONG_DIGITS = re.compile("[1-9][0-9]{17}")
_NUMERIC = re.compile(rf"[-+{_MINUS}($€£¥ ]*[.,]?\d[\d.,{_SPACERS} ]*(?:[eE][-+]?\d+)?[-)%€ ]*")
_MEASURE = re.compile(rf"{_NUMERIC.pattern}(?: [^\W\d]{{1,3}}|[kcm]?[gm]|°[CF]?)?")


def looks_numeric(cell: str) -> bool:
    """Whether a person would call it a number."""
    return _NUMERIC.fullmatch(cell) is not None


class _Candidate(NamedTuple):
    """A candidate type and number format for a column, dropped when a cell does not fit."""

    type: type
    #: The decimal mark; empty for numbers that Python reads as they are.
    mark: str
    #: The pattern of a cell that fits.
    cell: str

    def fit(self, text: str) -> int:
        """How far the cells fit, in a text of cells that are each followed by a NUL."""
        run = _run_of(self.cell).match(text)
        return run.end() if run else 0


@cache
def _run_of(cell: str) -> re.Pattern[str]:
    return re.compile(rf"(?: *+(?:{cell}|{_MISSING}|) *+\0)*+")


def _numbers(mark: str) -> tuple[_Candidate, _Candidate]:
    point, sign = re.escape(mark or "."), _SIGN if mark else _SIGN.replace(_MINUS, "")
    between = "[" + {".": ",", ",": ". ", "": ""}[mark] + _SPACERS + "]"
    grouped = rf"|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}}){{1,4}}" if mark else ""
    whole = rf"(?:0|[1-9][0-9]{{0,99}}+{grouped})"
    # A float holds whole numbers of up to 15 digits exactly.
    exact = rf"(?:0|[1-9][0-9]{{0,14}}+{grouped})"
    fraction = rf"(?:{whole}{point}[0-9]*+|{point}[0-9]++|{exact})(?:{_EXPONENT})?"
    return (
        _Candidate(int, mark, sign + whole),
        _Candidate(float, mark, f"{sign}(?:{fraction}|(?i:nan|inf|infinity))"),
    )


_INT, _FLOAT = _numbers("")
_POINT, _COMMA = _numbers("."), _numbers(",")
_BOOL = _Candidate(bool, "", "(?i:true|false)")
# Cells that fit the plain candidate also fit the wider one, which spares a second match.
_PLAIN = {_POINT[0]: _INT, _POINT[1]: _FLOAT, _COMMA[0]: _INT}
TYPES = {"str": str, "int": int, "float": float, "bool": bool}


class Column:
    """The types that a column can still have, given the cells seen so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_empty = True
        self._candidates = [_INT, _FLOAT, *_POINT, *_COMMA, _BOOL]
        self._has_values = self._mostly_numbers = self._has_long_digits = False
        self._gaps: set[str] = set()
        #: For messages: the place and text of the cell that ended each candidate, and of a text
        #: with spaces around it.
        self._misfits: dict[_Candidate, tuple[str, str]] = {}
        self._padded = ""

    def see(self, cells: Sequence[str], place: Callable[[int], str]) -> None:
        """Takes in the next cells. They are tested joined, which is many times faster."""
        text = "\0".join(cells) + "\0"
        self.is_empty = self.is_empty and not text.strip("\0 ")
        if not self._padded and (" \0" in text or "\0 " in text or text[0] == " "):
            padded = (i for i, cell in enumerate(cells) if cell.strip(" ") not in ("", cell))
            self._padded = next((f"{cells[i]!r:.40} ({place(i)})" for i in padded), "")
        if not self._candidates:
            return
        had_values = self._has_values
        self._narrow(cells, text, place)
        values = {cell.strip(" ") for cell in cells} if " " in text else set(cells)
        self._gaps |= values & GAPS
        self._has_values |= not values <= GAPS
        if not self._candidates:
            numbers = sum(1 for cell in cells if _MEASURE.fullmatch(cell))
            self._mostly_numbers = had_values or 2 * numbers >= sum(map(bool, cells))
        elif _INT not in self._candidates and not self._has_long_digits:
            self._has_long_digits = bool(_LONG_DIGITS.search(text.replace(".", "")))

    def _narrow(self, cells: Sequence[str], text: str, place: Callable[[int], str]) -> None:
        """Drops the candidates that a cell does not fit."""
        ends: dict[_Candidate, int] = {}
        if text.count("\0") > len(cells):
            text = "\0".join(cell.replace("\0", "x") for cell in cells) + "\0"
        for candidate in self._candidates:
            plain = _PLAIN.get(candidate)
            if plain and ends.get(plain) == len(text):
                ends[candidate] = len(text)
            else:
                ends[candidate] = candidate.fit(text)
        for candidate in sorted(ends, key=ends.__getitem__):
            if ends[candidate] < len(text):
                index = text.count("\0", 0, ends[candidate])
                self._misfits[candidate] = place(index), cells[index]
                self._candidates.remove(candidate)

    def _first(self, candidates: Sequence[_Candidate]) -> _Candidate | None:
        return next((r for r in candidates if r in self._candidates and self._has_values), None)

    @property
    def is_numeric(self) -> bool:
        return self._first([*_POINT, *_COMMA]) is not None

    def decimal_mark(self) -> str | None:
        """The mark that this column proves the file to use, if it does."""
        point, comma = self._first(_POINT), self._first(_COMMA)
        return "." if point and not comma else "," if comma and not point else None

    def converter(
        self, separator: str, mark: str | None, *, given: bool, notes: ColumnNotes
    ) -> Callable[[str], Any]:
        """Settles the type. `mark` is the decimal mark as `given`, or as the columns prove it."""
        candidate = self._settle(separator, mark, given)
        name, about = self.name, f"Column {self.name!r}"
        if self.is_empty:
            return lambda cell: None
        if candidate is None:
            self._note_text(about, notes)
            return str
        if candidate.mark:
            _, cell = self._misfits[_INT if candidate.type is int else _FLOAT]
            value = _parser(candidate.type, candidate.mark)(cell)
            note = f"{about}: {cell!r} is read as {value}; see --decimal and --types."
            notes.add("with marks in numbers", name, note)
        if markers := sorted(self._gaps & MARKERS):
            note = f"{about}: {', '.join(map(repr, markers))} became None."
            notes.add("with words that became None", name, note)
        if candidate.type is float and self._has_long_digits:
            note = f"{about}: float64 holds 17 digits, so longer numbers are rounded."
            notes.add("with rounded numbers", name, note)
        if candidate in (_INT, _FLOAT):
            return partial(_or_none, candidate.type) if self._gaps else candidate.type
        return _parser(candidate.type, candidate.mark or ".")

    def _settle(self, separator: str, mark: str | None, given: bool) -> _Candidate | None:
        if candidate := self._first([_INT, _BOOL]):
            return candidate
        point, comma = self._first([_FLOAT, *_POINT]), self._first(_COMMA)
        if given:
            return point if mark == "." else comma or (point if point is _FLOAT else None)
        if not comma or (point is _FLOAT and separator != ";"):
            return point
        if not point and separator == ";":
            return comma
        if not point and comma.type is int:
            return None  # 192.168.100.200
        if point and mark and (mark == "." or separator == ";"):
            return point if mark == "." else comma
        place, cell = self._misfits[_INT]
        if point and point.type is int and cell.strip("-" + _MINUS).isdecimal():
            return point  # only the minus sign is unusual
        other = "a thousands mark" if point else "be a list"
        raise SourceError(
            f"{place}: in column {self.name!r}, {cell!r} may have a decimal mark, or {other}; "
            f"pass --decimal , or --decimal . for numbers, or {types_flag(self.name, 'str')}"
        )

    def _note_text(self, about: str, notes: ColumnNotes) -> None:
        if self._mostly_numbers:
            candidate, (place, cell) = list(self._misfits.items())[-1]
            kind = "bool" if candidate is _BOOL and self._misfits[_FLOAT][0] != place else "float"
            why = f"{about} is kept as text, because of {cell!r:.40} ({place})"
            note = f"{why}; {types_flag(self.name, kind)} insists on that type."
            notes.add("kept as text", self.name, note if _CODE.fullmatch(cell) else Doubt(note))
        elif self.is_numeric:
            place, cell = self._misfits[_POINT[1] if _POINT[1] in self._misfits else _INT]
            note = f"{about} is kept as text, because of {cell!r:.40} ({place})."
            notes.add("kept as text", self.name, Doubt(note))
        if self._padded:
            note = f"{about} keeps the spaces around texts such as {self._padded}."
            notes.add("with spaces around texts", self.name, note)


def types_flag(name: str, kind: str) -> str:
    return "--types " + shlex.quote(f"{name}={kind}")


def forced(name: str, kind: type, mark: str | None) -> Callable[[str], Any]:
    """Reads a column as the type that the user chose. A cell that does not fit is a ValueError."""
    if kind is str:
        return str
    numbers = {None: (_INT, _FLOAT), ".": _POINT, ",": _COMMA}[mark]
    candidate = _BOOL if kind is bool else numbers[kind is float]
    parse, zeros = _parser(kind, mark or "."), rf"(?<=[0-9]){re.escape(mark or '.')}0{{0,2}} *$"

    def convert(cell: str) -> Any:
        bare = re.sub(r"^( *-?)(?:\+0*|0+)(?=[0-9])", r"\1", cell)
        if kind is int:
            bare = re.sub(zeros, "", bare)
        if "\0" in bare or not candidate.fit(bare + "\0"):
            hint = "; see --decimal" if "," in cell and looks_numeric(cell) else ""
            raise ValueError(
                f"column {name!r}: {cell!r:.40} does not read as {kind.__name__}{hint}"
            )
        return parse(bare)

    return convert


def _or_none(kind: type, cell: str) -> Any:
    return None if cell.strip(" ") in GAPS else kind(cell)


@cache
def _parser(kind: type, mark: str) -> Callable[[str], Any]:
    """Converts cells that are known to fit."""
    thousands = {".": ",", ",": "."}[mark] + _SPACERS + " "
    plain = str.maketrans(mark + _MINUS, ".-", thousands)

    def parse(cell: str) -> Any:
        cell = cell.strip(" ")
        if cell in GAPS:
            return None
        return cell.lower() == "true" if kind is bool else kind(cell.translate(plain))

    return parse
