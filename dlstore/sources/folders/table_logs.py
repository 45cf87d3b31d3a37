"""Tables whose log, and not their folder, says which rows they have."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.commands import build_command
from dlstore.sources.folders.walking import leave_out

DELTA = "Delta"
#: What shows each kind of table in its folder, and how its library gives Arrow batches.
_KINDS = {
    DELTA: ("_delta_log/*", ""),
    "Iceberg": ("metadata/*.metadata.json*", "pyiceberg's table.scan().to_arrow_batch_reader()"),
    "Hudi": (".hoodie/hoodie.properties", "hudi's HudiTable(path).read_snapshot()"),
    "Lance": ("_versions/*.manifest", "lance.dataset(path).to_batches()"),
    "Paimon": ("snapshot/snapshot-[0-9]*", "pypaimon's to_arrow_batch_reader()"),
}
_TRANSACTION = re.compile(r"-tid-(\d+)-")


def kind_of_table(folder: Path) -> str:
    for kind, (pattern, _) in _KINDS.items():
        if os.path.isdir(folder / pattern.partition("/")[0]) and any(folder.glob(pattern)):
            return kind
    return ""


def tables_of(files: Iterable[Path]) -> dict[Path, tuple[Path, str]]:
    """For the folders of those files that lie in a table: the table's absolute path and kind."""
    kinds: dict[Path, str] = {}
    found = {}
    for folder in {file.parent for file in files}:
        whole = Path(os.path.abspath(folder))
        for above in (whole, *whole.parents):
            if above not in kinds:
                kinds[above] = kind_of_table(above)
            if kinds[above]:
                found[folder] = above, kinds[above]
                break
    return found


def refusal(table: Path, kind: str) -> SourceError:
    if kind == DELTA:
        return SourceError(
            "these files are part of a Delta table, and may hold deleted rows; "
            f"for the table, run: {build_command(table, 'table')}"
        )
    return SourceError(
        f"{table} is a table of {kind}, whose files may hold deleted and outdated rows. Export it "
        f"to Parquet, or take the batches from {_KINDS[kind][1]} and run "
        "dlstore.build((row for batch in batches for row in batch.to_pylist()), out)"
    )


def committed(files: Sequence[Path], folder: Path, passed_over: Counter[str]) -> list[Path]:
    """The files under the folder that Spark would read, where its writers have kept a log."""
    logs = {place: _databricks_log(place) for place in {file.parent for file in files}}
    streamed = _streaming_log(folder / "_spark_metadata")

    def is_dead(file: Path) -> bool:
        dead, transaction = logs[file.parent], _TRANSACTION.search(file.name)
        if file.name in dead or (transaction and transaction[1] in dead):
            return True
        return streamed is not None and file.name not in streamed

    return leave_out(files, is_dead, "files that were replaced or never committed", passed_over)


def _databricks_log(folder: Path) -> set[str]:
    """The names of the removed files, and the ids of the unfinished transactions."""
    dead = {path.name.removeprefix("_started_") for path in folder.glob("_started_*")}
    for path in folder.glob("_committed_*"):
        dead.discard(path.name.removeprefix("_committed_"))
        dead |= _names(path, lambda action: action.get("removed", ()))
    return dead


def _streaming_log(log: Path) -> set[str] | None:
    if not log.is_dir():
        return None
    return {
        name
        for path in log.glob("[0-9]*")
        for name in _names(path, lambda action: [os.path.basename(action.get("path", ""))])
    }


def _names(path: Path, of_action: Callable[[dict[str, Any]], Iterable[str]]) -> set[str]:
    lines = (line for line in path.read_bytes().splitlines() if line[:1] == b"{")
    try:
        return {name for line in lines for name in of_action(json.loads(line))}
    except (ValueError, TypeError, RecursionError) as error:
        raise SourceError(f"{path}: the table's log is damaged ({error})") from error
