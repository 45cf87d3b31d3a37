"""LMDB databases: a record for each value, as bytes, named by its key."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.base import Entry, Format, Option, Source
from dlstore.sources.folders.parts import in_files, with_folders
from dlstore.sources.tables.lmdb_pages import MAGIC, is_whole
from dlstore.support.text import counted, listed

_DATABASE = Option("database", "the named database to pack from an LMDB that has several")
# The main database lists each named one under its name, as a value of this size.
_DATABASE_RECORD_SIZE = 48
_BOOKKEEPING = (b"__len__", b"__keys__", b"__order__", b"length", b"num-samples", b"num_samples")


def _data_file(path: Path) -> Path:
    return path / "data.mdb" if path.is_dir() else path


def _recognises(path: Path) -> bool:
    if not _data_file(path).is_file():
        return False
    with _data_file(path).open("rb") as file:
        return MAGIC in file.read(32)[8:]


@contextmanager
def _transaction(path: Path, database: str | None) -> Iterator[Any]:
    """A transaction on the database, without a lock file, so that read-only folders work."""
    lmdb, file = require("lmdb"), _data_file(path)
    try:
        with lmdb.open(
            os.fspath(file), subdir=False, readonly=True, lock=False, max_dbs=256
        ) as env:
            # Following a page number beyond the end of the file would kill the process.
            if not is_whole(file, env.stat()["psize"], env.info()["last_pgno"]):
                raise SourceError(f"{file}: the file is cut short")
            with env.begin(db=_choose(lmdb, env, path, database)) as transaction:
                yield transaction
    except lmdb.Error as error:
        raise SourceError(f"{path}: lmdb cannot read it: {error}") from error


def _choose(lmdb: Any, env: Any, path: Path, wanted: str | None) -> Any:
    with env.begin(buffers=True) as main:
        pairs = islice(main.cursor(), 256)
        keys = [bytes(key) for key, value in pairs if len(value) == _DATABASE_RECORD_SIZE]
    named = {}
    for key in [wanted.encode(), *keys] if wanted else keys:
        with suppress(lmdb.Error):  # an ordinary value
            named[_name(key)] = env.open_db(key, create=False)
    if wanted is None and not named:
        return None
    if wanted is None and len(named) == env.stat()["entries"] == 1:
        return named.popitem()[1]
    if wanted not in named:
        problem = "holds named databases" if wanted is None else f"has no database {wanted!r}"
        raise SourceError(f"{path} {problem}; choose with --database ({listed(named) or 'none'})")
    return named[wanted]


def _name(key: bytes) -> str:
    text = key.decode(errors="surrogateescape")
    return text if text.isprintable() else "0x" + key.hex()


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    database, count, notes = options.get("database"), 0, []
    for path in paths:
        with _transaction(path, database) as transaction:
            keys = list(islice(transaction.cursor().iternext(values=False), 100))
            count += transaction.stat()["entries"]
            extras = [key.decode() for key in _BOOKKEEPING if transaction.get(key) is not None]
        if extras:
            notes.append(f"{path}: the values of {listed(extras)} are records like any other.")
        if len({len(key) for key in keys if key.isdigit()}) > 1:
            notes.append("Records are in the order of their keys as text, so 10 comes before 2.")

    def entries() -> Iterator[Entry]:
        for path in paths:
            with _transaction(path, database) as transaction:
                for key, value in transaction.cursor():
                    name = _name(key)
                    yield Entry(value, f"{path}, key {name}", name)

    return Source(
        f"LMDB{in_files(paths)}, {counted(count, 'value')} as bytes",
        entries,
        count=count,
        notes=list(dict.fromkeys(notes)),
        may_hold_files=False,
    )


FORMAT = with_folders(Format("lmdb", _recognises, _open, [_DATABASE], precedence=4), ".lmdb")
