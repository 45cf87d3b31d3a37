"""Arrow and Feather files, and the folders that Hugging Face's `save_to_disk` writes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.base import Doubt, Format, Source
from dlstore.sources.folders.parts import find_parts, holds_parts
from dlstore.sources.folders.splits import choose_split
from dlstore.sources.tables import arrow_tables
from dlstore.sources.tables.arrow_tables import (
    MappedFile,
    Table,
    arrow_errors,
    batch_length,
    open_tables,
)

_SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")
_END_OF_STREAM = b"\xff" * 4 + bytes(4)


def _table(path: Path, notes: list[str]) -> Table:
    arrow = require("pyarrow")

    def open_reader(file: MappedFile) -> Any:
        indexed = file.buffer[:6].to_pybytes() == b"ARROW1"
        return (arrow.ipc.open_file if indexed else arrow.ipc.open_stream)(file.buffer)

    def batches(columns: list[str]) -> Iterator[Any]:
        reader = open_reader(file := MappedFile(path))
        indexed = hasattr(reader, "get_batch")
        for whole in map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader:
            whole.validate(full=True)  # or a damaged offset would be followed out of the file
            step = batch_length(len(whole), whole.nbytes, whole.num_columns)
            for start in range(0, len(whole), step):
                file.release()
                yield whole.slice(start, step)

    with arrow_errors(path, "Arrow"):
        schema = open_reader(file := MappedFile(path)).schema
        if not file.buffer[-8:].to_pybytes().endswith((b"ARROW1", _END_OF_STREAM)):
            notes.append(Doubt(f"{path} has no end marker, so it may have been cut short."))
        return Table(path, schema, None, batches)


def _stated(path: Path, pick: Callable[[Any], Any]) -> Any:
    try:
        return pick(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise SourceError(f"{path}: not as save_to_disk writes it ({error!r})") from error


def _names(names: Any) -> list[str]:
    found: list[str] = list(names)
    for name in found:
        if not Path(name).name or "\0" in name:
            raise ValueError(f"{name!r} is no name of a file")
    return found


def _files(path: Path, options: Mapping[str, Any], passed_over: Counter[str]) -> list[Path]:
    if (path / "dataset_dict.json").is_file():
        splits = _stated(path / "dataset_dict.json", lambda it: _names(it["splits"]))
        if len(splits) > 1:
            passed_over["other splits"] += len(splits) - 1
        return _files(path / choose_split(path, splits, options), {}, passed_over)
    if (state := path / "state.json").is_file():
        if "split" in options:
            choose_split(path, [str(_stated(state, lambda it: it["_split"]) or "other")], options)
        names = _stated(state, lambda it: _names(file["filename"] for file in it["_data_files"]))
        return [path / name for name in names]
    return find_parts([path], _SUFFIXES, options, passed_over)


def _recognises(path: Path) -> bool:
    return holds_parts(path, _SUFFIXES) or (path / "dataset_dict.json").is_file()


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    notes: list[str] = []
    tables = [_table(file, notes) for path in paths for file in _files(path, options, passed_over)]
    if not tables:
        raise SourceError(f"{paths[0]}: the data set has no rows")
    source = open_tables("Arrow", tables, options, passed_over)
    source.notes += notes
    return source


FORMAT = Format("arrow", _recognises, _open, arrow_tables.OPTIONS, precedence=1)
