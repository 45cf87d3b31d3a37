"""Parquet files, and folders of them as the Hugging Face Hub and Spark lay them out."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.base import Format, Source
from dlstore.sources.folders.partitions import partitions
from dlstore.sources.folders.parts import find_parts, holds_parts
from dlstore.sources.folders.table_logs import DELTA, kind_of_table, refusal, tables_of
from dlstore.sources.limits import ROW
from dlstore.sources.tables import arrow_tables
from dlstore.sources.tables.arrow_tables import (
    MappedFile,
    Table,
    arrow_errors,
    batch_length,
    open_tables,
)
from dlstore.sources.tables.delta import delta_table, plain_files
from dlstore.sources.tables.parquet_int96 import Int96Columns

_SUFFIXES = (".parquet", ".parq", ".pq")
_FIRST_BATCH, _GROWTH = 4, 32


def _table(path: Path) -> Table:
    with arrow_errors(path, "Parquet"):
        file = require("pyarrow.parquet").ParquetFile(MappedFile(path).buffer)
        return Table(path, file.schema_arrow, file.metadata.num_rows, partial(read_batches, path))


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    notes: list[str] = []
    files = find_parts(paths, _SUFFIXES, options, passed_over)
    places = _follow_logs(files, paths, passed_over, notes)
    tables = [delta_table(place) if place.is_dir() else _table(place) for place in places]
    if not tables:
        raise SourceError(f"{paths[0]}: the table has no rows")
    columns = partitions(places, paths)
    for table in tables:
        table.partition = columns[table.path]
    kind = "a Delta table" if places[0].is_dir() else "Parquet"
    source = open_tables(kind, tables, options, passed_over)
    source.notes += dict.fromkeys(notes)
    # A change to the log alone changes the rows, and so the id of a set of shards.
    source.folders = [*paths, *(place / "_delta_log" for place in places if place.is_dir())]
    return source


def _follow_logs(
    files: Sequence[Path], paths: Sequence[Path], passed_over: Counter[str], notes: list[str]
) -> list[Path]:
    """The files that hold a table's rows, or the folder of a Delta table that needs its library."""
    named, logged = set(paths), tables_of(files)
    folders = {Path(os.path.abspath(path)) for path in paths if path.is_dir()}
    plain = {root: plain_files(root) for root, kind in set(logged.values()) if kind == DELTA}
    whole = {root for root in plain if not folders.isdisjoint((root, *root.parents))}
    for lost in sorted(file for root in whole for file in plain[root] if not file.exists()):
        raise SourceError(f"{lost}: the table's log lists this file, but it is missing")
    places = []
    for file in files:
        root, kind = logged.get(file.parent, (file, ""))
        if not kind or Path(os.path.abspath(file)) in plain.get(root, ()):
            places.append(file)
        elif plain.get(root) and len(files) > 1:
            passed_over["files that the table's log does not list"] += 1
        elif root in whole:
            places += [] if root in places[-1:] else [root]
        elif file in named and (kind != DELTA or len(files) == 1):
            notes.append(f"{root} is a table of {kind}, whose files may hold deleted rows.")
            places.append(file)
        else:
            raise refusal(root, kind)
    return places


def _recognises(path: Path) -> bool:
    return holds_parts(path, _SUFFIXES) or kind_of_table(path) == DELTA


FORMAT = Format("parquet", _recognises, _open, arrow_tables.OPTIONS)


def read_batches(path: Path, columns: list[str]) -> Iterator[Any]:
    """Each is of a bounded size."""
    mapped, wanted = MappedFile(path), set(columns)
    open_file = partial(
        require("pyarrow.parquet").ParquetFile,
        mapped.buffer,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    file = open_file()
    leaves = {at: name for at, (name, *_) in enumerate(file.reader.column_paths) if name in wanted}
    int96 = Int96Columns(file, leaves)
    in_micros = open_file(coerce_int96_timestamp_unit="us") if int96.names else file
    # A dictionary holds a repeated value once, so only reading shows how large the rows are.
    start, measured = 0, _FIRST_BATCH
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        # Asking for a single column's size aborts the process if its metadata is damaged.
        size = group.total_byte_size
        if len(leaves) == file.metadata.num_columns:
            mean = size // max(group.num_rows, 1)
            ROW.check_source(f"{path}, from row {start}", "the average row", mean)
        start += group.num_rows
        most = batch_length(group.num_rows, size, len(leaves))
        arguments = min(most, measured), [number]
        twins = in_micros.iter_batches(*arguments, int96.names, use_threads=False)
        for batch in file.iter_batches(*arguments, columns, use_threads=False):
            mapped.release()
            fitting = batch_length(len(batch), batch.get_total_buffer_size(), len(leaves))
            measured = min(fitting, _GROWTH * measured)
            yield int96.as_text(batch, next(twins)) if int96.names else batch
            for each in (file, in_micros):
                each.reader.set_batch_size(min(most, measured))
