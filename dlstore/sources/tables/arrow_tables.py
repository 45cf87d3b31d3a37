"""What Parquet and Arrow files share: a dict for each row, and Hugging Face's descriptions."""

from __future__ import annotations

import json
import mmap
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.base import BadEntry, Entry, Source
from dlstore.sources.folders.named_files import FILES, ROOT, NamedFiles
from dlstore.sources.folders.parts import in_files
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.limits import out_of_memory
from dlstore.sources.number_types import TYPES, dtypes_of, with_types
from dlstore.sources.tables.arrow_values import Converter, class_names, label_column
from dlstore.sources.tables.columns import COLUMNS, choose_columns
from dlstore.sources.tables.pandas_index import add_ranges
from dlstore.support.text import counted, listed

OPTIONS = (COLUMNS, FILES, ROOT, SPLIT, TYPES)
#: Rows are converted in batches of about this many bytes, and at most this many rows.
_BATCH_BYTES, _BATCH_ROWS = 2 << 20, 2048
#: A batch costs time for each column, so that of a wide table has this many bytes for each.
_COLUMN_BYTES = 512


@dataclass
class Table:
    """One file."""

    path: Path
    schema: Any
    count: int | None
    #: Streams small record batches with at least the given columns.
    batches: Callable[[list[str]], Iterator[Any]]
    #: Columns that the file's path gives: "label=3/part-0.parquet".
    partition: dict[str, Any] = field(default_factory=dict)
    #: Columns that only the file's metadata gives.
    ranges: dict[str, range] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stored: list[str] = self.schema.names

    @property
    def names(self) -> list[str]:
        others = [key for key in (*self.partition, *self.ranges) if key not in self.stored]
        return self.stored + others

    def count_rows(self) -> int:
        if self.count is None:
            with arrow_errors(self.path, "Arrow"):
                self.count = sum(map(len, self.batches([])))
        return self.count


class MappedFile:
    """Maps a file, so that a huge page or batch is not copied, and can be freed once read."""

    def __init__(self, path: Path) -> None:
        if not path.stat().st_size:
            raise SourceError(f"{path}: the file is empty")
        with path.open("rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._arrow = require("pyarrow")
        self.buffer = self._arrow.py_buffer(self._mapping)

    def release(self) -> None:
        self._mapping.madvise(mmap.MADV_DONTNEED)
        self._arrow.default_memory_pool().release_unused()


def batch_length(rows: int, size: int, columns: int) -> int:
    """How many rows to convert at a time, where `rows` of them take `size` bytes."""
    wanted = max(_BATCH_BYTES, _COLUMN_BYTES * columns)
    return min(max(wanted * rows // max(size, 1), 1), _BATCH_ROWS)


@contextmanager
def arrow_errors(path: Path, kind: str) -> Iterator[None]:
    """Names the file in pyarrow's errors."""
    try:
        yield
    except MemoryError:
        raise SourceError(f"{path}: {out_of_memory('a page or a batch of rows')}") from None
    except (require("pyarrow").ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        with path.open("rb") as file:
            if file.read(40).startswith(b"version https://git-lfs"):
                raise SourceError(f"{path}: a Git LFS pointer; run: git lfs pull") from error
        raise SourceError(f"{path}: not {kind}, or damaged: {str(error).strip()}") from error


def open_tables(
    kind: str, tables: Sequence[Table], options: Mapping[str, Any], passed_over: Counter[str]
) -> Source:
    notes = add_ranges(tables, options.get("columns"))
    first, features = tables[0], _features(tables[0].schema)
    names = choose_columns([(table.path, table.names) for table in tables], options, passed_over)
    classes = class_names({name: features.get(name) for name in names})
    for table in tables:
        own = _features(table.schema)
        if classes != class_names({name: own.get(name) for name in names}):
            raise SourceError(f"{first.path} and {table.path} name their classes differently")
    converter = Converter(dtypes := dtypes_of(options))

    def entries() -> Iterator[Entry | BadEntry]:
        named = NamedFiles(options, source.notes)
        for table in tables:
            converter.finder = named.finder(table.path)
            yield from named.attach(_rows(table, names, converter, kind), table.path)
        source.notes += converter.notes()

    label = label_column(classes, names)
    counts = [table.count for table in tables if table.count is not None]
    source = Source(
        f"{kind}{in_files(tables)}, {counted(len(names), 'column')} ({listed(names)})",
        entries,
        count=sum(counts) if len(counts) == len(tables) else None,
        classes=None if label is None else classes[label],
        metadata={"class_names": classes} if classes else {},
        passed_over=passed_over,
        notes=notes,
        may_hold_files="files" in options or "bytes" in str(first.schema),
    )
    if features:
        source.metadata["features"] = {name: features[name] for name in names if name in features}
    for key, value in (first.schema.metadata or {}).items():
        if key not in (b"huggingface", b"pandas", b"ARROW:schema"):
            source.metadata.setdefault(key.decode(errors="replace"), _text_if_possible(value))
    return with_types(source, dtypes)


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _text_if_possible(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _rows(
    table: Table, names: list[str], converter: Converter, kind: str
) -> Iterator[Entry | BadEntry]:
    features, stored = _features(table.schema), set(table.stored)
    images = [name for name in names if name in stored and _is_image(table, name, features)]
    for name in names:
        if name in stored:
            converter.see_field(table.schema.field(name), features.get(name))

    def column(batch: Any, start: int, name: str) -> Sequence[Any]:
        if name in stored:
            try:
                return converter.convert(batch.column(name), features.get(name), name)
            except SourceError as error:
                raise SourceError(f"{table.path}: {error}") from None
        if name in table.ranges:
            return table.ranges[name][start : start + len(batch)]
        return [table.partition[name]] * len(batch)

    def convert(batch: Any, start: int) -> Iterator[Entry]:
        columns = [column(batch, start, name) for name in names]
        # An image's own file name is what `export` calls it.
        titles = (
            batch.column(images[0]).field("path").to_pylist() if images else [None] * len(batch)
        )
        records = map(dict, map(zip, repeat(names), zip(*columns, strict=True)))
        prefix = f"{table.path}, row "
        places = [f"{prefix}{number}" for number in range(start, start + len(batch))]
        return map(Entry, records, places, titles)

    start = 0
    with arrow_errors(table.path, kind):
        for batch in table.batches([name for name in names if name in stored]):
            try:
                yield from convert(batch, start)
            except ValueError:
                for index in range(len(batch)):
                    try:
                        yield from convert(batch.slice(index, 1), start + index)
                    except ValueError as error:
                        yield BadEntry(f"{table.path}, row {start + index}", str(error))
            start += len(batch)
    if table.count not in (None, start):
        raise SourceError(f"{table.path}: damaged: {start:,} of its {table.count:,} rows were read")


def _is_image(table: Table, name: str, features: dict[str, Any]) -> bool:
    declared = isinstance(features.get(name), dict) and features[name].get("_type") == "Image"
    return declared and "path: " in str(table.schema.field(name).type)
