"""HDF5 files."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.arrays.array_groups import KEYS, Tree, collect, open_arrays
from dlstore.sources.base import Format
from dlstore.sources.folders.parts import with_folders

_MAGIC = b"\x89HDF\r\n\x1a\n"


def _recognises(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(4104)
    # A user block may come first, as MATLAB's does.
    found = any(head.startswith(_MAGIC, at) for at in (0, 512, 1024, 2048, 4096))
    return found or path.suffix.lower() in (".h5", ".hdf5")


def _load(path: Path, keys: Sequence[str]) -> Tree:
    h5py = require("h5py")
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")  # adds Blosc, LZ4, Zstandard and other filters

    def children(group: Any) -> Iterator[tuple[str, Any]]:
        if _is_of_pandas(group) and not _is_plain_pandas(group):
            raise SourceError(f"{path}: {_about_pandas(group, path)}")
        for key in group:
            if (node := group.get(key)) is None:
                raise SourceError(f"{path}: {key!r} is a broken link; choose arrays with --keys")
            if not isinstance(node, h5py.Datatype):
                yield key, node

    with ExitStack() as files:
        try:
            tree = collect(files.enter_context(h5py.File(path, "r")), path, keys, children)
        except (OSError, KeyError, RuntimeError, TypeError) as error:
            raise SourceError(f"{path}: h5py cannot open it: {error}") from error
        _inspect(h5py, tree, path)
        tree.close = files.pop_all().close
    return tree


def _inspect(h5py: Any, tree: Tree, path: Path) -> None:
    for name, array in tree.arrays.items():
        _check_filters(h5py, array, path)
        if _is_of_pandas(array.parent):
            tree.notes.append(f"{path}: {_about_pandas(array.parent, path)}")
        if array.shape is None:
            tree.passed_over["datasets with no value"] += 1
        if members := h5py.check_enum_dtype(array.dtype):
            tree.attributes[name].setdefault("enum", {k: int(v) for k, v in members.items()})


def _is_of_pandas(group: Any) -> bool:
    return "pandas_type" in group.attrs


def _is_plain_pandas(group: Any) -> bool:
    """Whether it holds only arrays with a row for each of its rows, as a simple Series does."""
    return (
        set(group) in ({"table"}, {"index", "values"}) and len(set(map(len, group.values()))) == 1
    )


def _about_pandas(group: Any, path: Path) -> str:
    """Only pandas can put its blocks together, and it unpickles parts of the file to do so."""
    return (
        f"{group.name!r} is in pandas' own layout, whose arrays lack the names and types of its "
        "columns and index; if you trust the file, convert it with "
        f"pandas.DataFrame(pandas.read_hdf({str(path)!r}, {group.name!r})).to_parquet(...)"
    )


def _check_filters(h5py: Any, array: Any, path: Path) -> None:
    properties = array.id.get_create_plist()
    for number in range(properties.get_nfilters()):
        if not h5py.h5z.filter_avail(code := properties.get_filter(number)[0]):
            raise SourceError(
                f"{path}: {array.name} is compressed with filter {code}, which h5py lacks; "
                "run: pip install hdf5plugin"
            )


FORMAT = with_folders(Format("hdf5", _recognises, partial(open_arrays, "HDF5", _load), [KEYS]))
