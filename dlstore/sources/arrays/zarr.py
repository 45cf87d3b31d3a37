"""Zarr arrays and groups, versions 2 and 3, in folders or zip files."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.arrays.array_groups import KEYS, Tree, collect, open_arrays
from dlstore.sources.base import Format
from dlstore.sources.folders.parts import with_folders

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def _recognises(path: Path) -> bool:
    zipped = path.name.lower().endswith(".zarr.zip")
    return zipped or any((path / marker).is_file() for marker in ZARR_MARKERS)


def _load(path: Path, keys: Sequence[str]) -> Tree:
    zarr = require("zarr")
    is_old = zarr.__version__.startswith("2.")
    try:
        if is_old:
            store = _old_store(zarr, path)
        else:
            store = zarr.storage.ZipStore(path, mode="r") if path.is_file() else path.absolute()
        root = zarr.open(store, mode="r")
        tree = collect(root, path, keys, lambda group: ((key, group[key]) for key in sorted(group)))
    except (SourceError, PermissionError):
        raise
    except Exception as error:
        raise SourceError(f"{path}: zarr cannot open it: {error}") from error
    for name, array in () if is_old else tree.arrays.items():
        _refuse_pickles(array.metadata.to_dict(), path, name)
    return tree


def _old_store(zarr: Any, path: Path) -> Any:
    """For zarr-python 2, which unpickles a fill value as soon as it opens an array."""

    class Store(zarr.ZipStore if path.is_file() else zarr.DirectoryStore):  # type: ignore[misc]
        def __getitem__(self, key: str) -> Any:
            value = super().__getitem__(key)
            name, _, file = key.rpartition("/")
            if file == ".zarray":
                _refuse_pickles(json.loads(value), path, name)
            return value

    store = Store(str(path), mode="r") if path.is_file() else Store(str(path))
    if "zarr.json" in store and ".zgroup" not in store and ".zarray" not in store:
        raise SourceError(
            f"{path} is in zarr's format 3, which zarr-python {zarr.__version__} cannot read; "
            "run: pip install 'zarr>=3'"
        )
    return store


def _refuse_pickles(metadata: Mapping[str, Any], path: Path, name: str) -> None:
    """Reading such an array would run code from the file."""
    if "pickle" in repr([metadata.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise SourceError(f"{path}: {name or 'it'} is pickled; choose other arrays with --keys")


FORMAT = with_folders(
    Format("zarr", _recognises, partial(open_arrays, "zarr", _load), [KEYS], precedence=4), ".zarr"
)
