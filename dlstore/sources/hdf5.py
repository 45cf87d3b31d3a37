"""HDF5 files."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.array_groups import Tree, collect, open_arrays
from dlstore.sources.base import Format
from dlstore.sources.npz import KEYS

_MAGIC = b"\x89HDF\r\n\x1a\n"


def _recognises(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(520)
    # MATLAB puts 512 bytes of its own first.
    return _MAGIC in (head[:8], head[512:]) or path.suffix.lower() in (".h5", ".hdf5")


def _load(path: Path, keys: Sequence[str]) -> Tree:
    h5py = require("h5py", "h5py")
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")  # adds Blosc, LZ4, Zstandard and other filters

    def children(group: Any) -> Iterator[tuple[str, Any]]:
        for key in group:
            if (node := group.get(key)) is None:
                raise SourceError(f"{path}: {key!r} is a broken link; choose arrays with --keys")
            if not isinstance(node, h5py.Datatype):
                yield key, node

    try:
        tree = collect(h5py.File(path, "r"), path, keys, children)
    except (OSError, KeyError, RuntimeError, TypeError) as error:
        raise SourceError(f"{path}: h5py cannot open it: {error}") from error
    for name, array in tree.arrays.items():
        _check_filters(h5py, array, path)
        if array.shape is None:
            tree.passed_over["datasets with no value"] += 1
        if members := h5py.check_enum_dtype(array.dtype):
            tree.attributes[name].setdefault("enum", {k: int(v) for k, v in members.items()})
    return tree


def _check_filters(h5py: Any, array: Any, path: Path) -> None:
    properties = array.id.get_create_plist()
    for number in range(properties.get_nfilters()):
        if not h5py.h5z.filter_avail(code := properties.get_filter(number)[0]):
            raise SourceError(
                f"{path}: {array.name} is compressed with filter {code}, which h5py lacks; "
                "run: pip install hdf5plugin"
            )


FORMAT = Format("hdf5", _recognises, partial(open_arrays, "HDF5", _load), [KEYS])
