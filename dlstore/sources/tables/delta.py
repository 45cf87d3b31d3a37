"""Delta tables: the rows of the latest version, through the `deltalake` library."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.folders.partitions import is_whole_number
from dlstore.sources.tables.arrow_tables import Table, batch_length

# With more partitions the rows come in any order, and ranks must agree on it.
_SESSION = {"datafusion.execution.target_partitions": "1", "datafusion.execution.batch_size": "256"}
_PLAIN_ACTIONS = frozenset({"add", "commitInfo", "metaData", "protocol", "txn"})


def plain_files(root: Path) -> Collection[Path]:
    """The files of a table that was only appended to, and so is just Parquet. Otherwise none."""
    commits = sorted((root / "_delta_log").glob("[0-9]*[0-9].json"))
    if [commit.stem for commit in commits] != [f"{n:020}" for n in range(len(commits))]:
        return ()
    try:
        actions = [json.loads(line) for c in commits for line in c.read_bytes().splitlines()]
        if not all(_PLAIN_ACTIONS.issuperset(action) for action in actions):
            return ()
        [metadata] = (action["metaData"] for action in actions if "metaData" in action)
        adds = [action["add"] for action in actions if "add" in action]
        is_mapped = metadata["configuration"].get("delta.columnMapping.mode", "none") != "none"
        if is_mapped or any(add.get("deletionVector") or ":/" in add["path"] for add in adds):
            return ()
        types = {f["name"]: f["type"] for f in json.loads(metadata["schemaString"])["fields"]}
        if all(_path_gives(name, types[name], adds) for name in metadata["partitionColumns"]):
            return {root / unquote(add["path"]) for add in adds}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass  # The library says what is wrong.
    return ()


def _path_gives(column: str, kind: str, adds: list[Any]) -> bool:
    """Whether the folders' names alone give a partition's values their right type."""
    if not all(f"{column}=" in add["path"] for add in adds):
        return False
    if kind == "string":
        return not all(is_whole_number(add["partitionValues"][column] or "0") for add in adds)
    return kind in ("byte", "short", "integer", "long", "date")


@contextmanager
def _errors(root: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Those from Rust share no class.
        raise SourceError(f"{root}: deltalake cannot read the table: {error}") from error


def delta_table(root: Path) -> Table:
    arrow = require("pyarrow")
    try:
        deltalake = require("deltalake")
    except SourceError as error:
        raise SourceError(f"{root} is a Delta table, so {error}") from error
    with _errors(root):
        table = deltalake.DeltaTable(os.path.abspath(root))
        schema = arrow.schema(table.schema().to_arrow())

    def batches(columns: list[str]) -> Iterator[Any]:
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in columns)
        wanted = arrow.schema([schema.field(name) for name in columns])
        with _errors(root):
            query = deltalake.QueryBuilder(_SESSION).register("t", table)
            for found in query.execute(f"SELECT {names} FROM t"):
                whole = arrow.record_batch(found).cast(wanted)
                step = batch_length(len(whole), whole.nbytes, whole.num_columns)
                yield from (whole.slice(start, step) for start in range(0, len(whole), step))

    return Table(root, schema, None, batches)
