"""`ds.column`: one field of all records, as one batch."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dlstore.batches.builder import BatchBuilder
from dlstore.values.dtypes import as_dtype
from dlstore.views import columns
from dlstore.views.fields import WHOLE
from dlstore.views.reader import Reader
from dlstore.views.selection import Selected

_AT_ONCE = 1 << 17
_MOST_LOOKUPS = 256


def read_column(reader: Reader, field: Hashable, dtype: DTypeLike | None, missing: Any) -> Any:
    view, path = reader.view, reader.names.path(field)
    schema = view.schema.at(path)
    column: Any = columns.scalars(view, path)
    if column is None and dtype is not None and schema.has_fields:
        column = list(columns.values(view, path))
    elif column is None:
        builder = BatchBuilder(reader, False, roots=[path])
        (column,) = builder.read(view.core.indices(range(len(view))))
    if missing is not None and type(column) is list:
        column = [missing if value is None else value for value in column]
    subject = "" if field is WHOLE else f", field {field!r}"
    return column if dtype is None else _cast(column, dtype, subject)


class LazyColumn(Sequence[Any]):
    """A column that is read in parts, until so many single values are wanted that it is kept."""

    def __init__(self, reader: Reader, field: Hashable) -> None:
        self._reader, self._field = reader, field
        self._whole: Any = None
        self._lookups = 0

    def __len__(self) -> int:
        return len(self._reader.view)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyColumn(self._reader.over(Selected(self._reader.view, index)), self._field)
        self._lookups += 1
        if self._whole is None and self._lookups > _MOST_LOOKUPS:
            self._whole = self._read()
        if self._whole is not None:
            return self._whole[index]
        (start,) = self._reader.view.core.indices([index]).tolist()
        return self[start : start + 1]._read()[0]

    def __iter__(self) -> Iterator[Any]:
        for part in self.parts():
            yield from part

    def parts(self) -> Iterator[Any]:
        """Consecutive ones, each as `ds.column` would give it."""
        # Each part of an irregular selection may span the whole stored column.
        size = _AT_ONCE if isinstance(self._reader.view.selected()[1], range) else max(len(self), 1)
        return (self[start : start + size]._read() for start in range(0, len(self), size))

    def _read(self) -> Any:
        has_fields = self._reader.view.schema.at(self._reader.names.path(self._field)).has_fields
        return read_column(self._reader, self._field, object if has_fields else None, None)


def _cast(column: Sequence[Any] | NDArray[Any], dtype: DTypeLike, subject: str) -> NDArray[Any]:
    """The values as one array. The first that would not survive is an error that names it."""
    dtype = as_dtype(dtype)
    if dtype.kind == "O":
        return np.fromiter(column, object, len(column))
    if (array := _faithful(column, dtype)) is not None:
        return array
    for index, value in enumerate(column):
        if value is None:
            raise ValueError(f"record {index}{subject} has no value; give one with missing=")
        if _faithful([value], dtype) is None:
            raise ValueError(f"record {index}{subject}: {value!r:.80} does not fit {dtype.name}")
        if np.shape(value) != np.shape(column[0]):
            raise ValueError(
                f"record {index}{subject}: its shape is {np.shape(value)}, and record 0's is "
                f"{np.shape(column[0])}; for values that differ, use dtype=object"
            )
    return np.array([np.array(value, dtype) for value in column])


def _faithful(column: Any, dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """NumPy alone would make NaN or "None" of None, True of "false", and 1 of 1.5."""
    try:
        # As objects, large integers beside floats are not rounded, nor numbers beside text spelt.
        given = column if isinstance(column, np.ndarray) else np.array(column, object)
        kinds = set(map(type, given.flat)) if given.dtype.kind == "O" else {given.dtype.type}
        if dtype.kind in "biuf" and any(issubclass(kind, np.complexfloating) for kind in kinds):
            return None
        with np.errstate(invalid="ignore", over="raise"):
            array: NDArray[Any] = given.astype(dtype)
    except (TypeError, ValueError, ArithmeticError):
        return None
    if kinds & {type(None), dict, list, tuple, np.ndarray}:
        return None
    if dtype.kind in "SU":
        return (
            array if not dtype.itemsize or np.array_equal(array, given.astype(dtype.kind)) else None
        )
    is_parsed = kinds == {str} and dtype.kind != "b"
    return array if dtype.kind not in "biu" or is_parsed or np.array_equal(array, given) else None
