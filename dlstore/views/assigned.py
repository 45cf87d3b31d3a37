"""What users assign over a dataset's own attributes, such as `targets`, follows its records."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from dlstore.values.indices import Indices, as_indices
from dlstore.views.subclasses import numbers_itself

FOR_EACH_RECORD = ("targets", "samples", "source_index")


def check_length(dataset: Any, name: str, values: Any) -> None:
    is_sized = isinstance(values, Sized) and getattr(values, "ndim", 1) != 0
    if is_sized and not numbers_itself(dataset):
        given = values.shape[0] if hasattr(values, "shape") else len(values)  # sparse has no len
        if given != (length := len(dataset)):
            raise ValueError(
                f"{name} needs an item for each of the {length:,} records, but has {given:,}; "
                "to keep only some records, take ds[indices] or ds[mask]"
            )


def check_lengths(dataset: Any) -> None:
    """A list may have changed since it was assigned, or have come before the store was open."""
    for name in FOR_EACH_RECORD:
        check_length(dataset, name, vars(dataset).get(name))


def _for_each_record(dataset: Any, length: int) -> dict[str, Any]:
    found: dict[str, Any] = {name: vars(dataset).get(name) for name in FOR_EACH_RECORD}
    return {
        name: values
        for name, values in found.items()
        if (isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0)
        and len(values) == length
    }


def shares(dataset: Any, length: int, key: slice | Indices) -> dict[str, Any]:
    """Those of `dataset[key]`."""
    found = {}
    for name, values in _for_each_record(dataset, length).items():
        chosen = as_indices(range(length)[key]) if isinstance(key, slice) else key
        is_array = hasattr(values, "shape")
        found[name] = (
            getattr(values, "iloc", values)[chosen] if is_array else [values[i] for i in chosen]
        )
    return found


def concatenated(parts: Sequence[Any]) -> dict[str, Any]:
    """Those of `ArenaDataset(parts)`."""
    found = {
        name: vars(part)[name]
        for part in parts
        for name in ("classes", "class_to_idx")
        if vars(part).get(name) is not None
    }
    for name in {name for part in parts for name in _for_each_record(part, len(part))}:
        each = [getattr(part, name) for part in parts]
        are_arrays = all(isinstance(values, np.ndarray) for values in each)
        found[name] = np.concatenate(each) if are_arrays else [v for values in each for v in values]
    return found
