"""`--classes`: numbers a source's labels by a given list of class names."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from dlstore.building.inputs import Input
from dlstore.building.settings import Settings, SettingsError
from dlstore.dataset import ArenaDataset
from dlstore.errors import SourceError
from dlstore.remote.urls import is_url
from dlstore.sources.base import BadEntry, Entry
from dlstore.sources.tables.arrow_values import label_column
from dlstore.sources.text.text_files import TextFile
from dlstore.store.storage import Storage, class_list
from dlstore.support.callers import warn
from dlstore.support.text import counted, listed
from dlstore.views.fields import LABEL_NAMES

#: Their classes are the sorted names of folders.
_BY_FOLDER = ("imagefolder", "files", "archive")
_UNUSED = "N/A"
_MOST_CLASSES = 1 << 24


def read_classes(settings: Settings) -> list[str] | None:
    """The names by label, from any form that `classes` takes."""
    if (given := settings.classes) is None:
        return None
    if isinstance(given, str | os.PathLike):
        given = _read(os.path.expanduser(given), settings)
    elif isinstance(given, ArenaDataset):
        given = _classes_of(given, repr(given))
    elif isinstance(given, Mapping):
        given = _by_index(given)
    is_ordered = isinstance(given, Iterable) and not isinstance(given, Set)
    names = list(given) if is_ordered else []
    if not names or not all(isinstance(name, str) for name in names):
        raise SettingsError(
            "--classes takes a list of names, a dict from name to index, a file with a name on "
            f"each line, or a store, not {given!r:.80}"
        )
    return list(map(str, names))


def _read(place: str, settings: Settings) -> list[Any]:
    if is_url(place) or place.endswith(".dls") or os.path.isdir(place):
        with ArenaDataset(Storage.open(place, "auto", True, remote=settings.remote())) as ds:
            return _classes_of(ds, place)
    lines = []
    for line in TextFile.detect(Path(place), {}).lines():
        if isinstance(line, BadEntry):
            cause = line.cause.partition(";")[0]  # --encoding is for the source
            raise SourceError(f"{line.place}: {cause}; --classes takes a text file in UTF-8")
        lines.append((line[0].strip(), line[1]))
    while lines and not lines[-1][0]:
        lines.pop()
    if not lines:
        raise SourceError(f"{place} names no classes")
    for name, where in lines:
        if not name:
            raise SourceError(
                f"{where} is blank; remove it, or write {_UNUSED} there to leave its label unused"
            )
    return [name for name, _ in lines]


def _classes_of(ds: ArenaDataset, subject: str) -> list[Any]:
    if not (classes := class_list(ds.classes)):
        raise SettingsError(f"--classes: {subject} has no classes")
    return classes


def _by_index(given: Mapping[Any, Any]) -> list[Any]:
    names: dict[int, Any] = {}
    for name, index in given.items():
        if not isinstance(index, Integral) or not 0 <= int(index) < _MOST_CLASSES:
            raise SettingsError(f"--classes takes names to indices, not {name!r} to {index!r}")
        if (first := names.setdefault(int(index), name)) != name:
            raise SettingsError(f"--classes gives both {first!r} and {name!r} the index {index}")
    return [names.get(index, _UNUSED) for index in range(max(names, default=-1) + 1)]


def apply_classes(input: Input, settings: Settings) -> None:
    """Makes the source give the labels of `settings.classes`, which `read_classes` has made."""
    source, classes = input.source, settings.classes
    own = class_list(source.metadata.get("classes") if source.classes is None else source.classes)
    if classes is None:
        if own and input.format in _BY_FOLDER and own != sorted(own, key=_natural_key):
            source.notes.append(
                "The classes are numbered as by ImageFolder. timm sorts these names otherwise, "
                "so for a model that timm has trained, give its order with --classes."
            )
        return
    if not own or input.format == "coco":
        raise SettingsError(
            f"--classes renumbers labels that come from class names, and {input.label} has none; "
            "metadata={'classes': ...} names labels that are numbers already"
        )
    if own != classes:
        _renumber(input, own, classes, settings.on_error == "skip")
    source.classes = classes


def warn_if_ignored(input: Input, settings: Settings) -> None:
    stated, own = class_list(settings.metadata.get("classes")), input.source.classes
    if stated is not None and own is not None and stated != list(own):
        warn(
            f"metadata['classes'] changes neither the labels nor ds.classes, which for "
            f"{input.label} are {listed(own, 4)}; to number the labels by a list, pass classes="
        )


def _natural_key(name: str) -> list[Any]:
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _renumber(input: Input, own: list[Any], classes: list[str], skips: bool) -> None:
    source, counts = input.source, Counter(classes)
    if getattr(input.given, "target_transform", None) is not None:
        raise SettingsError(f"--classes cannot follow labels through {input.label}'s own transform")
    declared = source.metadata.get("class_names")
    declared = declared if isinstance(declared, dict) else {}
    column = label_column(declared, (key for key, names in declared.items() if names == own))
    # macOS may spell the accents of a folder's name as characters of their own.
    spelt = {_composed(name): name for name in classes}
    own = [name if name in counts else spelt.get(_composed(name), name) for name in map(str, own)]
    if twice := [name for name in own if counts[name] > 1]:
        raise SettingsError(f"--classes has {twice[0]!r} more than once, so its label is unclear")
    unlisted = [name for name in own if name not in counts]
    # A table or a dataset may name classes that none of its records has.
    if unlisted and input.format in _BY_FOLDER and not skips:
        raise SourceError(
            f"{input.label} has classes that --classes does not list: {listed(unlisted)}; it lists "
            f"{listed(classes, 4)} (--on-error skip leaves the others out)"
        )
    present = {*own, _UNUSED}
    if absent := [name for name in classes if name not in present]:
        source.notes.append(
            f"--classes lists {counted(len(absent), 'class')} that the source lacks: "
            f"{listed(absent)}."
        )
    relabel = _Relabel(own, classes, source.names or (), column)
    entries, entry_at = source.entries, source.entry_at
    source.entries = lambda: map(relabel, entries())
    if entry_at:
        source.entry_at = lambda position: relabel(entry_at(position))
    if "classes" in source.metadata:
        source.metadata["classes"] = classes
    if column is not None:
        source.metadata["class_names"] = {**declared, column: classes}
        if "features" in source.metadata:
            features = source.metadata["features"]
            source.metadata["features"] = {k: v for k, v in features.items() if k != column}


class _Relabel:
    def __init__(
        self, own: Sequence[str], classes: Sequence[str], names: Sequence[str], column: str | None
    ) -> None:
        """`column` is that of a `ClassLabel`. Only there is a list known to be of labels."""
        self._own, self._names, self._column = own, list(names), column
        self._labels = {name: label for label, name in enumerate(classes)}
        self._largest = len(classes) - 1

    def __call__(self, entry: Entry | BadEntry) -> Entry | BadEntry:
        if isinstance(entry, BadEntry):
            return entry
        record = entry.record
        try:
            key = self._key(record)
            changed = dict(record) if isinstance(record, Mapping) else list(record)
            changed[key] = self._new(record[key])
        except ValueError as error:
            return BadEntry(entry.place, str(error))
        if isinstance(record, tuple):
            return entry._replace(record=getattr(record, "_make", tuple)(changed))
        return entry._replace(record=changed)

    def _key(self, record: Any) -> Any:
        """The field that `ds.targets` would be."""
        wanted: Sequence[Hashable] = LABEL_NAMES if self._column is None else [self._column]
        is_sequence = isinstance(record, tuple | list) and len(record) > 1
        for name in wanted:
            if isinstance(record, Mapping) and name in record:
                return name
            if is_sequence and name in self._names:
                return self._names.index(name)
        if is_sequence and self._column is None:
            return 1
        raise ValueError(f"it has no field {wanted[0]!r} for --classes to renumber")

    def _new(self, label: Any) -> Any:
        if label is None:
            return None
        if hasattr(label, "dtype"):
            array = np.asarray(label)
            new = self._new(array.tolist())
            fits = array.dtype.kind in "iu" and self._largest <= np.iinfo(array.dtype).max
            made = np.array(new, array.dtype if fits else np.int64)
            return made[()] if isinstance(label, np.generic) else made
        if type(label) is list and self._column is not None:
            return list(map(self._new, label))
        if type(label) is not int or label >= len(self._own):
            raise ValueError(f"its label {label!r:.60} is not the number of one of its classes")
        if label < 0:  # unlabelled
            return label
        if (name := self._own[label]) not in self._labels:
            raise ValueError(f"--classes does not list its class, {name!r}")
        return self._labels[name]
