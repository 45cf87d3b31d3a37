"""Turns Arrow columns into values that a store holds, guided by Hugging Face's features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dlstore.errors import SourceError
from dlstore.sources import require
from dlstore.sources.base import LazyFile
from dlstore.sources.folders.file_finder import FileFinder
from dlstore.sources.images.content import is_image
from dlstore.sources.number_types import Dtypes, converted
from dlstore.sources.tables.arrow_times import iso_texts
from dlstore.support.text import listed
from dlstore.values.images import UPRIGHT, ImageFile, marked_image

_AS_TEXT = "Dates and times became ISO 8601 text"
_AS_STORED = "Values of the type {} are kept as stored"


class Converter:
    """Works a column at a time. A bad value is a `ValueError`."""

    def __init__(self, dtypes: Dtypes) -> None:
        """Lists of numbers get their column's dtype here, where one cast does many rows."""
        self._dtypes = dtypes
        self._arrow = require("pyarrow")
        #: Finds the images that are given by their path alone.
        self.finder = FileFinder(".")
        self._changes: dict[str, dict[str, None]] = {}

    def notes(self) -> list[str]:
        return [f"{change}: {listed(names)}." for change, names in self._changes.items()]

    def _note(self, name: str, change: str) -> None:
        if name not in self._dtypes:
            self._changes.setdefault(change, {})[name] = None

    def see_field(self, field: Any, feature: Any) -> None:
        """Notes the types that a column's values will not show."""
        if self._arrow.types.is_timestamp(field.type):  # Parquet's INT96 comes as text
            self._note(field.name, _AS_TEXT)
        if (kind := (field.metadata or {}).get(b"ARROW:extension:name")) and not _type_of(feature):
            self._note(field.name, _AS_STORED.format(kind.decode(errors="replace")))

    def convert(self, array: Any, feature: Any, name: str) -> list[Any]:
        types, kind = self._arrow.types, array.type
        if isinstance(kind, self._arrow.BaseExtensionType):
            return self._extension(array, feature, name)
        if types.is_dictionary(kind):
            return self._dictionary(array, feature, name)
        if types.is_struct(kind):
            return self._struct(array, feature, name)
        if types.is_map(kind):
            self._note(name, "Maps became lists of (key, value)")
            pair = self._arrow.struct([kind.key_field, kind.item_field])
            maps = self._list(array.cast(self._arrow.list_(pair)), None, name)
            return [pairs and [tuple(pair.values()) for pair in pairs] for pairs in maps]
        if self._is_list(kind):
            return self._list(array, feature, name)
        if types.is_nested(kind) or types.is_interval(kind):
            raise SourceError(f"column {name!r} has the type {kind}; leave it out with --columns")
        return self._plain(array, name)

    def _dictionary(self, array: Any, feature: Any, name: str) -> list[Any]:
        if str(array.type.value_type).removeprefix("large_") not in ("string", "binary"):
            return self.convert(array.dictionary_decode(), feature, name)
        # Rows share their value, which may be long.
        used = array.indices.unique()
        values = dict(zip(used.to_pylist(), array.dictionary.take(used).to_pylist(), strict=True))
        return [values[index] for index in array.indices.to_pylist()]

    def _plain(self, array: Any, name: str) -> list[Any]:
        types, kind = self._arrow.types, array.type
        if types.is_duration(kind):
            self._note(name, f"Durations became whole numbers of {kind.unit}")
            array = array.cast("int64")
        elif types.is_temporal(kind):
            self._note(name, _AS_TEXT)
            return iso_texts(array)
        elif types.is_decimal(kind):
            self._note(name, "Decimals became text, which keeps every digit")
            return [None if v is None else format(v, "f") for v in array.to_pylist()]
        elif self._is_number(kind) and str(kind) not in ("int64", "double", "bool"):
            self._note(name, "Numbers of other widths became int or float, with the same values")
            array = array.cast("float64") if types.is_floating(kind) else array
        if self._is_number(array.type) and not array.null_count:
            array = array.to_numpy(zero_copy_only=False)
            return list(array.tolist())
        return list(array.to_pylist())

    def _is_number(self, kind: Any) -> bool:
        types = self._arrow.types
        return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))

    def _is_list(self, kind: Any) -> bool:
        return "list" in str(kind).partition("<")[0]  # five types, some only in newer releases

    def _list(self, array: Any, feature: Any, name: str) -> list[Any]:
        items, lengths = array.flatten(), self._lengths(array)
        spans = pairwise(accumulate((length or 0 for length in lengths), initial=0))
        if not self._is_number(items.type):
            values = self.convert(items, _item_feature(feature), name)
            rows = [values[start:end] for start, end in spans]
            if _type_of(feature).startswith("Array"):  # Array2D to Array5D, as nested lists
                rows = [_stacked(row) for row in rows]
        elif items.null_count:
            self._note(name, "Lists of numbers with nulls in them stay lists")
            rows = [self._numbers(items[start:end]) for start, end in spans]
        else:
            self._note(name, "Lists of numbers became arrays")
            numbers = items.to_numpy(zero_copy_only=False)
            if name in self._dtypes:
                with suppress(ValueError):  # `with_types` then finds the row and the item
                    numbers = converted(numbers, self._dtypes[name], name)
            rows = [numbers[start:end] for start, end in spans]
        return [None if n is None else row for row, n in zip(rows, lengths, strict=True)]

    def _lengths(self, array: Any) -> list[int | None]:
        return list(require("pyarrow.compute").list_value_length(array).to_pylist())

    def _numbers(self, items: Any) -> Any:
        return items.to_pylist() if items.null_count else items.to_numpy(zero_copy_only=False)

    def _struct(self, array: Any, feature: Any, name: str) -> list[Any]:
        keys = [field.name for field in array.type]
        if len(set(keys)) < len(keys):
            raise SourceError(f"column {name!r} repeats a field's name; see --columns")
        columns = [
            self.convert(child, _field_feature(feature, key), f"{name}.{key}")
            for key, child in zip(keys, array.flatten(), strict=True)
        ]
        rows = [
            {key: column[i] for key, column in zip(keys, columns, strict=True)} if valid else None
            for i, valid in enumerate(array.is_valid().to_pylist())
        ]
        if sorted(keys) != ["bytes", "path"] or _type_of(feature) not in ("Image", ""):
            return rows
        return [row and self._image(row, name, feature) for row in rows]

    def _image(self, row: dict[str, Any], name: str, feature: Any) -> Any:
        data, path = row["bytes"], row["path"]
        if feature is None and not (isinstance(data, bytes) and is_image("", data)):
            return row
        mode = UPRIGHT + str(feature.get("mode") or "") if _type_of(feature) else ""
        if data is not None:
            return marked_image(ImageFile(data).data, mode)
        try:
            return path and LazyFile(self.finder.find(path)[0], image_mode=mode)
        except ValueError as error:
            raise ValueError(f"column {name!r}: {error}") from None

    def _extension(self, array: Any, feature: Any, name: str) -> list[Any]:
        kind = array.type
        if kind.extension_name == "arrow.uuid":
            self._note(name, "UUIDs became text")
            return [value and str(value) for value in array.to_pylist()]
        if kind.extension_name == "arrow.fixed_shape_tensor":
            rows = self.convert(array.storage, None, name)
            axes = kind.permutation or range(len(kind.shape))
            return [r if r is None else np.reshape(r, kind.shape).transpose(axes) for r in rows]
        if not _type_of(feature):
            self._note(name, _AS_STORED.format(kind.extension_name))
        return self.convert(array.storage, feature, name)


def _stacked(rows: list[Any]) -> Any:
    arrays = [row for row in rows if isinstance(row, np.ndarray)]
    regular = len(arrays) == len(rows) and len({array.shape for array in arrays}) == 1
    return np.stack(arrays) if regular else rows


def _type_of(feature: Any) -> str:
    kind = feature.get("_type") if isinstance(feature, Mapping) else None
    return kind if isinstance(kind, str) else ""


def _item_feature(feature: Any) -> Any:
    if isinstance(feature, list):
        return feature[0] if feature else None
    if _type_of(feature).startswith("Array"):
        return feature
    return feature.get("feature") if _type_of(feature) else None


def _field_feature(feature: Any, key: str) -> Any:
    if _type_of(feature) == "Sequence":  # An old form: a sequence of dicts is a dict of lists.
        return [_field_feature(feature.get("feature"), key)]
    return feature.get(key) if isinstance(feature, Mapping) and not _type_of(feature) else None


def class_names(feature: Any, name: str = "") -> dict[str, list[str]]:
    """The names of the classes of each ClassLabel, by column."""
    if _type_of(feature) == "ClassLabel":
        names = feature.get("names")
        return {name: names} if names and isinstance(names, list) else {}
    if isinstance(feature, list) or "feature" in (feature if _type_of(feature) else ()):
        return class_names(_item_feature(feature), name)
    found: dict[str, list[str]] = {}
    if isinstance(feature, Mapping) and not _type_of(feature):
        for key, child in feature.items():
            found |= class_names(child, f"{name}.{key}" if name else key)
    return found


def label_column(classes: Mapping[str, Any], columns: Iterable[str]) -> str | None:
    """Of the columns that have classes, the one whose classes are the store's."""
    labels = [name for name in columns if name in classes]
    return "label" if "label" in labels else next(iter(labels), None)
