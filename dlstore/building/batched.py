"""What a batched transform gets, and how its result becomes records."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dlstore.values.encoding import convert

# Where Hugging Face's tokenizers say which text each row is from.
_ROWS = "overflow_to_sample_mapping"


class BadResult(Exception):
    """The transform is at fault, and no record."""


def as_batch(records: list[Any]) -> Any:
    if not all(type(record) is dict or isinstance(record, Mapping) for record in records):
        return records
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key) for record in records] for key in keys}


def records_of(result: Any, count: int) -> tuple[Sequence[Any], Sequence[int] | None]:
    """The records, and the row of the batch that each comes from, if that can be told."""
    rows = None
    if isinstance(result, Mapping):
        columns = {key: _items(column, f"its column {key!r}") for key, column in result.items()}
        if len(set(map(len, columns.values()))) > 1:
            lengths = ", ".join(f"{key!r} has {len(items):,}" for key, items in columns.items())
            raise BadResult(f"its columns differ in length: {lengths}")
        rows = columns.get(_ROWS)
        records: Sequence[Any] = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    elif isinstance(result, tuple):
        raise BadResult("a tuple could be of records or of columns; give a list or a dict of lists")
    elif isinstance(result, Iterator):
        records = list(map(copy.deepcopy, result))  # It may reuse its buffers.
    else:
        records = _items(result, "its result")
    if rows is not None:
        rows = list(map(int, rows))
        return records, rows if rows == sorted(rows) and set(rows) <= set(range(count)) else None
    return records, range(count) if len(records) == count else None


def _items(value: Any, subject: str) -> Any:
    value = convert(value) if hasattr(value, "detach") else value
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return value
    raise BadResult(
        f"{subject} is {type(value).__name__}; with batched=True it gives a list or an array with "
        "an item for each record, or a dict of those"
    )
