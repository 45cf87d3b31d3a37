"""The INT96 times of Spark, Hive and Impala: a day, and the nanoseconds in it.

pyarrow gives them in nanoseconds, which wrap around outside 1677 to 2262, or in microseconds. The
two readings together give the exact time.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from dlstore.sources import require
from dlstore.sources.tables.arrow_times import iso_texts

_WRAP_MICROS, _WRAP_NANOS = divmod(1 << 64, 1000)


class Int96Columns:
    def __init__(self, file: Any, leaves: Mapping[int, str]) -> None:
        """`leaves` has the top-level name of each wanted column of the `ParquetFile`."""
        self._arrow, schema = require("pyarrow"), file.schema
        names = {name for at, name in leaves.items() if schema[at].physical_type == "INT96"}
        self._is_by_pyarrow = bool(names) and "parquet-cpp" in file.metadata.created_by
        stated = self._is_by_pyarrow and (file.metadata.metadata or {}).get(b"ARROW:schema")
        self._are_whole_micros = bool(stated)
        if stated:  # Times that were in nanoseconds before they were written cannot wrap.
            original = self._arrow.ipc.read_schema(self._arrow.py_buffer(base64.b64decode(stated)))
            names -= {field.name for field in original if "timestamp[ns" in str(field.type)}
        self.names = list(names)

    def as_text(self, in_nanos: Any, in_micros: Any) -> Any:
        """The first batch, with these columns' times as text."""
        columns = dict(zip(in_nanos.schema.names, in_nanos.columns, strict=True))
        for name in self.names:
            columns[name] = self._column(columns[name], in_micros.column(name))
        return self._arrow.RecordBatch.from_pydict(columns)

    def _column(self, nanos: Any, micros: Any) -> Any:
        types, kind = self._arrow.types, nanos.type
        if kind == micros.type:
            return nanos
        if types.is_timestamp(kind):
            return self._texts(nanos, micros)
        nulls = nanos.is_null()
        if types.is_struct(kind):
            children = list(map(self._column, nanos.flatten(), micros.flatten()))
            return type(nanos).from_arrays(children, [field.name for field in kind], mask=nulls)
        items = self._column(nanos.values, micros.values)
        if types.is_fixed_size_list(kind):
            return type(nanos).from_arrays(items, kind.list_size, mask=nulls)
        children = items.flatten() if types.is_map(kind) else [items]
        return type(nanos).from_arrays(nanos.offsets, *children, mask=nulls)

    def _texts(self, nanos: Any, micros: Any) -> Any:
        fine, coarse = (times.view("int64").fill_null(0).to_numpy() for times in (nanos, micros))
        rests = fine - coarse * 1000
        if self._is_by_pyarrow:
            # Older releases wrote negative nanoseconds before 1970, which read as 2**64 too many.
            # That shows as nanoseconds in a time that can have had none.
            is_off = (rests != 0) & (self._are_whole_micros | (np.abs(coarse) > _WRAP_MICROS // 2))
            borrowed, rests = np.divmod(rests - is_off * _WRAP_NANOS, 1000)
            coarse = coarse - is_off * _WRAP_MICROS + borrowed
        nulls = nanos.is_null().to_numpy(zero_copy_only=False)
        texts = iso_texts(self._arrow.array(coarse, mask=nulls).view(micros.type))
        pairs = zip(texts, rests.tolist(), strict=True)
        return self._arrow.array([text and f"{text}{rest:03}" for text, rest in pairs], "string")
