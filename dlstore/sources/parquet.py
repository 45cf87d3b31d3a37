"""Parquet files, and folders of them as the Hugging Face Hub and Spark lay them out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dlstore.sources import arrow_tables, require
from dlstore.sources.arrow_tables import MappedFile, Table, arrow_errors, open_tables
from dlstore.sources.base import Format, Source
from dlstore.sources.parquet_batches import read_batches
from dlstore.sources.parts import find_parts, holds_parts

_SUFFIXES = (".parquet", ".parq", ".pq")


def _table(path: Path) -> Table:
    with arrow_errors(path, "Parquet"):
        file = require("pyarrow.parquet", "pyarrow").ParquetFile(MappedFile(path).buffer)
        return Table(path, file.schema_arrow, file.metadata.num_rows, partial(read_batches, path))


def _add_partitions(tables: list[Table], folders: list[Path]) -> None:
    """Spark and others move a column out of the files, into folders named "column=value"."""
    for table in tables:
        inside = (table.path.relative_to(f) for f in folders if table.path.is_relative_to(f))
        for step in next(inside, Path()).parent.parts:
            key, equals, value = map(unquote, step.partition("="))
            if equals:
                table.partition[key] = None if value == "__HIVE_DEFAULT_PARTITION__" else value
    for key in {key for table in tables for key in table.partition}:
        having = [table.partition for table in tables if table.partition.get(key) is not None]
        if all(re.fullmatch("0|-?[1-9][0-9]*", partition[key]) for partition in having):
            for partition in having:
                partition[key] = int(partition[key])


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    tables = [_table(path) for path in find_parts(paths, _SUFFIXES, options, passed_over)]
    _add_partitions(tables, [path for path in paths if path.is_dir()])
    return open_tables("Parquet", tables, options, passed_over)


FORMAT = Format("parquet", lambda path: holds_parts(path, _SUFFIXES), _open, arrow_tables.OPTIONS)
