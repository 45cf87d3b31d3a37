"""Notes about columns, which stay few however wide a table is."""

from __future__ import annotations

from dlstore.support.text import counted

_MOST_OF_A_KIND = 12


class ColumnNotes:
    def __init__(self, notes: list[str]) -> None:
        """`notes` gets the sentences."""
        self._notes = notes
        self._names: dict[str, set[str]] = {}
        #: For each kind with too many columns, where the sentence that counts the rest is.
        self._rests: dict[str, int] = {}

    def add(self, kind: str, name: str, note: str) -> None:
        """`kind` is what such columns share: "kept as text"."""
        if name in (names := self._names.setdefault(kind, set())):
            return
        names.add(name)
        if (rest := len(names) - _MOST_OF_A_KIND) <= 0:
            self._notes.append(note)
            return
        at = self._rests.setdefault(kind, len(self._notes))
        self._notes[at : at + 1] = [f"{counted(rest, 'more column')} {kind}, such as {name!r}."]
