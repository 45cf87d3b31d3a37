"""The index of a pandas frame that is a range, which a file holds only in its metadata."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any, Protocol


class Part(Protocol):
    """One file of a table."""

    schema: Any
    partition: dict[str, Any]
    #: Gets the index's values, by the name of their column.
    ranges: dict[str, range]

    def count_rows(self) -> int: ...


def add_ranges(parts: Sequence[Part], chosen: Collection[str] | None) -> list[str]:
    """Makes a column of each such index that says more than a row's position. Gives the notes."""
    stated = [_stated_ranges(part.schema) for part in parts]
    notes = []
    for name, is_named in dict.fromkeys(key for ranges in stated for key in ranges):
        if chosen and name not in chosen:
            continue
        having = [
            (part, ranges[name, is_named])
            for part, ranges in zip(parts, stated, strict=True)
            if (name, is_named) in ranges
        ]
        holders, ranges = map(list, zip(*having, strict=True))
        is_stored = any(name in part.schema.names for part in parts)
        if not (is_named or is_stored or chosen) and _only_count(ranges):
            continue
        about = f"The pandas index {name!r}" if is_named else "The pandas index"
        if any(name in part.schema.names or name in part.partition for part in holders):
            notes.append(f"{about}, {ranges[0]}, is left out, since a column has its name.")
        elif not is_stored and len(holders) < len(parts):
            notes.append(f"{about}, {ranges[0]}, is left out, since not all files have one.")
        elif not (fitted := _fitted(holders, ranges)):
            notes.append(
                f"{about}, {ranges[0]}, is left out, since it does not fit the rows of the files; "
                "to keep it, write them after reset_index()."
            )
        else:
            for part, values in zip(holders, fitted, strict=True):
                part.ranges[name] = values
            order = "" if fitted == ranges else ", counted through the files in their order"
            notes.append(f"The pandas index became the column {name!r}{order}.")
    return notes


def _stated_ranges(schema: Any) -> dict[tuple[str, bool], range]:
    """By name, and whether that is the user's. Any other is what pyarrow calls a stored index."""
    found = {}
    try:
        for level, index in enumerate(json.loads(schema.metadata[b"pandas"])["index_columns"]):
            if isinstance(index, dict) and index["kind"] == "range":
                is_named = index["name"] is not None
                name = str(index["name"]) if is_named else f"__index_level_{level}__"
                found[name, is_named] = range(index["start"], index["stop"], index["step"])
    except (LookupError, TypeError, ValueError, RecursionError):
        return {}
    return found


def _only_count(ranges: list[range]) -> bool:
    """Whether each counts from 0, or on from where another one stops."""
    starts = {0, *(values.stop for values in ranges)}
    return all(not values or (values.step == 1 and values.start in starts) for values in ranges)


def _has_length(values: range, count: int) -> bool:
    return len(values[: count + 1]) == count  # `len` alone can overflow


def _fitted(parts: list[Part], ranges: list[range]) -> list[range] | None:
    """A writer that splits a frame leaves the whole frame's range in each file."""
    counts = [part.count_rows() for part in parts]
    if all(map(_has_length, ranges, counts)):
        return ranges
    is_in_order = not any(part.partition for part in parts)
    if is_in_order and len(set(ranges)) == 1 and _has_length(ranges[0], sum(counts)):
        return [ranges[0][start:end] for start, end in pairwise(accumulate(counts, initial=0))]
    return None
