"""Turns the items and attributes of zarr and HDF5 arrays into values that a store holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.column_notes import ColumnNotes


def rows_of(block: NDArray[Any], name: str, notes: ColumnNotes) -> list[Any] | NDArray[Any]:
    """The rows of an array, as values that a store holds."""
    kind = block.dtype.kind
    if names := block.dtype.names:
        columns = [rows_of(block[key], name, notes) for key in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if kind in "biufcMm":
        block = block.astype(block.dtype.newbyteorder("="), copy=False)
    if kind in "biufc":
        return block
    if kind in "Mm":
        unit, multiple = np.datetime_data(block.dtype)
        unit = unit if multiple == 1 else f"{multiple} {unit}"
        became = "ISO 8601 text" if kind == "M" else f"whole numbers of the unit {unit}"
        notes.add(f"whose times became {became}", name, f"Times in {name!r} became {became}.")
        times = (np.datetime_as_string(block) if kind == "M" else block.astype(int)).astype(object)
        times[np.isnat(block)] = None
        return list(times.tolist())
    marks: Mapping[str, Any] = block.dtype.metadata or {}
    text = marks.get("vlen") in (str, bytes) or marks.get("h5py_encoding") == "utf-8"
    return [plain(row, name, notes, text) for row in block.tolist()]


def plain(value: Any, name: str, notes: ColumnNotes, text: bool = False) -> Any:
    """An attribute or an item of any kind. HDF5 gives its strings as bytes, marked as `text`."""
    if isinstance(value, np.ndarray | np.generic):
        return rows_of(np.asarray(value)[np.newaxis], name, notes)[0]
    if isinstance(value, list | tuple):
        return [plain(item, name, notes, text) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, name, notes, text) for key, item in value.items()}
    if text and isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            note = f"Strings in {name!r} that are not UTF-8 stay bytes."
            notes.add("whose strings stay bytes", name, note)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    raise SourceError(
        f"{name!r} holds values of the type {type(value).__name__}, which a store cannot hold; "
        "choose other arrays with --keys A,B"
    )
