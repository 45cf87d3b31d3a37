"""Tables on disk, for what a source must remember about all of its records."""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Iterable
from typing import Any

from dlstore.errors import SourceError


class TemporaryDatabase:
    """An SQLite database with no name: a small cache, then a file that vanishes with it."""

    def __init__(self, *tables: str) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        for statement in ("PRAGMA journal_mode = OFF", "PRAGMA cache_size = -16000", *tables):
            self.run(statement)

    def run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error

    def insert(self, table: str, rows: Iterable[tuple[Any, Any, Any]]) -> None:
        try:
            self._database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from error


def _no_room(error: Exception) -> SourceError:
    return SourceError(f"cannot write a temporary file ({error}); set TMPDIR to a folder with room")
