"""The rows of an array in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.store.schema import Path, Schema
from dlstore.values import dtypes
from dlstore.values.indices import Selection, pick
from dlstore.views.base import View


class Rows(View):
    def __init__(self, array: NDArray[Any]) -> None:
        """The array is not copied, and must not change."""
        self._array = array = np.require(array, dtypes.describe(array.dtype)[1], ("C", "A"))
        row = dtypes.array_type(array.dtype, array.shape[1:])
        super().__init__(_core.rows(array.ravel().view(np.uint8), len(array), row), (), array)
        kind = "array" if array.ndim > 1 else "scalar"
        self.schema = Schema(kind, len(array), array.dtype, array.shape[1:])
        self.manifest, self.metadata, self.mean_record_size = {}, {}, 0

    def stored_column(self, path: Path, indices: Selection) -> NDArray[Any] | None:
        return np.array(pick(self._array, indices)) if self._array.ndim == 1 else None


class Constant(View):
    """One number, for any count of records."""

    def __init__(self, value: int, count: int) -> None:
        one = Rows(np.array([value], np.int64))
        super().__init__(_core.select_range(one.core, 0, 0, count), (one,), value, count)
        self.schema = Schema("scalar", count, one.schema.dtype, ())
