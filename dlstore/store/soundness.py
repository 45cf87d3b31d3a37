"""Checks of what a store says about itself. Checksums show damage, but not a faulty writer."""

from __future__ import annotations

import math
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np

from dlstore.store.schema import Schema
from dlstore.store.shards import Shard

_LZ4_MOST_RATIO = 255
_DEEPEST = 200

_SCHEMA_ROW = (int | None, int | bytes | None, int, int, str | None, list | None, int | None)
_TUPLE, _DICT, _MIXED = 14, 15, 16
_MANIFEST = {"names": list, "classes": list, "link_root": str, "build": dict, "kinds": list}
_MANIFEST |= {"stated": list, "made_from": dict}


def capacity(shard: Shard) -> int:
    """The most bytes that a shard's records can expand to."""
    return (shard.stored_size + 1) * _LZ4_MOST_RATIO


def check_schema_rows(rows: Any) -> None:
    """Raises ValueError unless they are a tree, as docs/format.md describes it."""
    _require(type(rows) is list, "it is no list")
    depths: list[int] = []
    sizes = [0] * len(rows)
    for number, row in enumerate(rows):
        is_row = type(row) is tuple and len(row) == len(_SCHEMA_ROW)
        is_row = is_row and all(map(isinstance, row, _SCHEMA_ROW))
        _require(is_row, "a row is of the wrong types")
        parent, key, tag, count, _, sides, column = row
        _require(0 <= tag <= _MIXED and min(count, column or 0) >= 0, "a number is out of range")
        _require(all(type(side) is int for side in sides or ()), "a shape is not of integers")
        if number == 0:
            _require(parent is None, "the record has a parent")
        else:
            _require(parent is not None and 0 <= parent < number, "a field lacks its parent")
            keyed, placed = type(key) is bytes, key == sizes[parent]
            fits = {_TUPLE: placed, _DICT: keyed, _MIXED: True}.get(rows[parent][2], False)
            _require(fits, "a field does not fit its parent")
            sizes[parent] += 1
        depths.append(depths[parent] + 1 if number else 0)
        _require(depths[-1] <= _DEEPEST, "it is nested too deeply")


def check_schema(schema: Schema, shard: Shard) -> None:
    """Batches are allocated on the schema's word, so it must not claim more than the file holds."""
    _require(schema.count == shard.count, "it is of other records")
    _require(_least_size(schema) <= capacity(shard), "it describes more than the records hold")


def _least_size(schema: Schema) -> int:
    own = 0
    if schema.dtype is not None and schema.shape is not None:
        # One axis that varies has a row somewhere; two may be empty by turns.
        instances = {0: schema.count, 1: 1}.get(schema.shape.count(None), 0)
        sides = [side for side in schema.shape if side is not None]
        own = instances * schema.dtype.itemsize * math.prod(sides)
    return own + sum(map(_least_size, schema.children.values()))


def is_manifest(manifest: dict[Any, Any]) -> bool:
    return (
        all(type(manifest[key]) is kind for key, kind in _MANIFEST.items() if key in manifest)
        and all(type(name) is str for name in manifest.get("names", ()))
        and all(map(_is_field_and_kind, manifest.get("kinds", ())))
    )


def _is_field_and_kind(pair: Any) -> bool:
    """Any text passes, since a later release may know more kinds."""
    return type(pair) is tuple and len(pair) == 2 and _is_key(pair[0]) and type(pair[1]) is str


def _is_key(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_key, value))
    return isinstance(value, str | bytes | Number | np.bool_ | PurePath | None)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
