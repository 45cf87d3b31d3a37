"""What zarr and HDF5 share: a tree of arrays, read as records along the first axis."""

from __future__ import annotations

import math
import os
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from dlstore.errors import SourceError
from dlstore.sources.arrays.array_values import plain, rows_of
from dlstore.sources.base import BadEntry, Entry, Option, Source
from dlstore.sources.column_notes import ColumnNotes
from dlstore.sources.folders.parts import in_files
from dlstore.sources.limits import ROW, out_of_memory
from dlstore.support.text import abridged, describe_error, listed

# Rows are read this many bytes at a time, or up to the larger figure to unpack each chunk once.
_BLOCK, _LARGEST_BLOCK = 8 << 20, 64 << 20
_MOST_ARRAYS = 1000
KEYS = Option("keys", "the arrays to pack, separated by commas", lambda text: text.split(","))


@dataclass
class Tree:
    """One file's arrays and attributes, by path. A file that is one array has it at ""."""

    arrays: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    passed_over: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    close: Callable[[], None] = lambda: None

    def add(self, name: str, array: Any, file: Path) -> None:
        self.arrays[name] = array
        if len(self.arrays) > _MOST_ARRAYS:
            raise SourceError(
                f"{file}: over {_MOST_ARRAYS:,} arrays, and each would be a field; choose some "
                "with --keys, or if each is a record, pass a generator of them to dlstore.build"
            )


#: Opens a file, with the arrays under the given paths.
OpenTree = Callable[[Path, Sequence[str]], Tree]


class _Field:
    """An array, read in blocks of rows."""

    def __init__(self, name: str, array: Any, share: float, notes: ColumnNotes) -> None:
        self._name, self._array, self._notes = name, array, notes
        row = _row_size(array)
        rows = max(int(share * _BLOCK) // row, 1)
        chunk = (array.chunks or (1,))[0] or 1
        most = max(int(share * _LARGEST_BLOCK) // row, 1)
        self._step = max(rows // chunk, 1) * chunk if chunk <= most else most
        self._chunk = min(chunk, self._step)
        self._start = 0
        self._rows: Any = []

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index - self._start < len(self._rows):
            self._rows = []
            try:
                self._load(index, self._step)
            except ValueError:  # Damage elsewhere in the block should not cost this row.
                self._step = self._chunk
                self._load(index, self._step)
        return self._rows[index - self._start]

    def _load(self, index: int, step: int) -> None:
        self._start = index - index % step
        try:
            block = self._array[self._start : self._start + step]
        except MemoryError:
            raise
        except Exception as error:  # Each codec has exceptions of its own.
            raise ValueError(f"array {self._name or '/'}: {describe_error(error)}") from error
        self._rows = rows_of(block, self._name or "/", self._notes)


def _row_size(array: Any) -> int:
    """In memory, where all but numbers become objects, and the size of a text is a guess."""
    item = 1024 if array.dtype.kind in "OT" else array.dtype.itemsize
    objects = 0 if array.dtype.kind in "biufc" else len(array.dtype.names or "x")
    return max(int(math.prod(array.shape[1:]) * item) + 128 * objects, 1)


def _check_sizes(path: Path, arrays: Mapping[str, Any]) -> None:
    """A file of a few bytes can state any size, since chunks that were never written are zeros."""
    remedy = "; choose other arrays with --keys A,B" if len(arrays) > 1 else ""
    for name, array in arrays.items():
        for what, shape in (("row", array.shape[1:]), ("chunk", array.chunks or ())):
            size = math.prod(shape) * array.dtype.itemsize
            ROW.check_source(path, f"a {what} of {_describe({name: array})}", size, remedy)


def _describe(arrays: Mapping[str, Any]) -> str:
    return abridged(f"{key} {a.dtype!s:.200} {list(a.shape)}".strip() for key, a in arrays.items())


class _Records:
    """The rows of the files, one of which is open at a time."""

    def __init__(self, paths: Sequence[Path], load: OpenTree, keys: Sequence[str]) -> None:
        self._paths, self._load, self._keys = paths, load, keys
        self.source = Source("", self._entries, entry_at=self._entry_at, may_hold_files=False)
        self._notes = ColumnNotes(self.source.notes)
        self._names: list[str] = []
        self._first_metadata = ""
        self._starts = list(accumulate(map(self._survey, paths), initial=0))
        self.source.count = self._starts[-1]
        self._open, self._tree, self._fields = -1, Tree(), dict[str, _Field]()
        self.source.close = self._close

    def _close(self) -> None:
        self._tree.close()
        self._open, self._tree, self._fields = -1, Tree(), {}

    def _survey(self, path: Path) -> int:
        with closing(self._load(path, self._keys)) as tree:
            return self._count_rows(tree, path)

    def _count_rows(self, tree: Tree, path: Path) -> int:
        source = self.source
        arrays = {name: array for name, array in tree.arrays.items() if array.shape}
        if len({array.shape[0] for array in arrays.values()}) != 1:
            raise SourceError(
                f"{path}: records need arrays of one length, but it has "
                f"{_describe(arrays) or 'none'}; choose arrays or groups with --keys A,B"
            )
        if not self._names:
            self._names, source.summary = list(arrays), _describe(arrays)
        elif set(arrays) != set(self._names):
            raise SourceError(
                f"{self._paths[0]} has {listed(self._names)} but {path} has {listed(arrays)}; "
                "choose with --keys A,B"
            )
        _check_sizes(path, arrays)
        source.passed_over += tree.passed_over
        source.notes += tree.notes
        self._keep_metadata(tree, path)
        return int(next(iter(arrays.values())).shape[0])

    def _keep_metadata(self, tree: Tree, path: Path) -> None:
        notes, metadata = self._notes, dict[str, Any]()
        for name, attributes in tree.attributes.items():
            kept = {}
            for key, value in attributes.items():
                try:
                    kept[key] = plain(value, key, notes)
                except SourceError:
                    note = f"The attribute {key!r} is left out: a store cannot hold its type."
                    notes.add("whose attributes are left out", key, note)
            metadata |= {f"/{name}": kept} if name and kept else kept
        for name, array in tree.arrays.items():
            if array.shape == ():
                metadata[name] = plain(array[...], name, notes)
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            shown = repr(metadata)  # `==` cannot compare dicts of arrays
        if not self._first_metadata:
            self.source.metadata, self._first_metadata = metadata, shown
        elif shown != self._first_metadata:
            name = os.path.relpath(path, self._paths[0].parent)
            self.source.metadata.setdefault("other_files", {})[name] = metadata
            notes.add("", "", "The files' attributes differ; see the metadata's 'other_files'.")

    def _entries(self) -> Iterator[Entry | BadEntry]:
        return map(self._entry_at, range(self._starts[-1]))

    def _entry_at(self, position: int) -> Entry | BadEntry:
        number = bisect_right(self._starts, position) - 1
        if number != self._open:
            self._close()
            self._tree = self._load(self._paths[number], self._keys)
            arrays = self._tree.arrays
            total = sum(_row_size(arrays[name]) for name in self._names)
            self._open = number
            for name in self._names:
                share = _row_size(arrays[name]) / total
                self._fields[name] = _Field(name, arrays[name], share, self._notes)
        row = position - self._starts[number]
        place = f"{self._paths[number]}, row {row}"
        try:
            record = {name: rows[row] for name, rows in self._fields.items()}
        except ValueError as error:
            return BadEntry(place, str(error))
        except MemoryError:
            raise SourceError(f"{place}: {out_of_memory('the row or its chunk')}") from None
        return Entry(record.get("", record), place)


def open_arrays(
    kind: str, load: OpenTree, paths: Sequence[Path], options: Mapping[str, Any]
) -> Source:
    keys = [key.strip("/") for key in options.get("keys") or ()]
    source = _Records(paths, load, keys).source
    source.summary = f"{kind}{in_files(paths)}: {source.summary}"
    return source


def collect(root: Any, path: Path, keys: Sequence[str], children: Callable[[Any], Any]) -> Tree:
    """Collects what is under the keys. `children(group)` gives pairs of a name and a node."""
    tree = Tree()

    def visit(node: Any, name: str, above: tuple[Any, ...]) -> None:
        if node in above:
            tree.passed_over["link loops"] += 1
            return
        tree.attributes[name] = dict(node.attrs)
        if hasattr(node, "shape"):
            tree.add(name, node, path)
        else:
            for key, child in children(node):
                visit(child, f"{name}/{key}".lstrip("/"), (*above, node))

    if not keys:
        visit(root, "", ())
        return tree
    tree.attributes[""] = dict(root.attrs)
    for key in keys:
        if hasattr(root, "shape") or key not in root:
            names = [] if hasattr(root, "shape") else list(root)
            raise SourceError(f"{path} has no array {key!r}; it has {listed(names) or 'no name'}")
        visit(root[key], key, ())
    if others := len(set(root) - {key.partition("/")[0] for key in keys}):
        tree.passed_over["arrays and groups that were not named"] += others
    return tree
