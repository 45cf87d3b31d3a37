"""Zarr arrays and groups, versions 2 and 3, in folders or zip files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.array_groups import Tree, collect, open_arrays
from dlstore.sources.base import Format
from dlstore.sources.npz import KEYS

_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def _recognises(path: Path) -> bool:
    zipped = path.name.lower().endswith(".zarr.zip")
    return zipped or any((path / marker).is_file() for marker in _MARKERS)


def _load(path: Path, keys: Sequence[str]) -> Tree:
    zarr = require("zarr", "zarr")
    try:
        store = zarr.storage.ZipStore(path, mode="r") if path.is_file() else path.absolute()
        root = zarr.open(store, mode="r")
        tree = collect(root, path, keys, lambda group: ((key, group[key]) for key in sorted(group)))
    except (SourceError, PermissionError):
        raise
    except Exception as error:
        raise SourceError(f"{path}: zarr cannot open it: {error}") from error
    for name, array in tree.arrays.items():
        # Reading such an array would run code from the file.
        if "pickle" in repr(array.metadata.to_dict() | {"attributes": None}).lower():
            raise SourceError(f"{path}: {name or 'it'} is pickled; choose other arrays with --keys")
    return tree


FORMAT = Format("zarr", _recognises, partial(open_arrays, "zarr", _load), [KEYS], precedence=4)
