"""What all records of a dataset have in common."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Schema:
    """The values found at one place in the records; the root describes the records themselves."""

    #: none, bool, int, float, bigint, str, bytes, path, scalar (NumPy's), array, image, list,
    #: tuple or dict; "mixed" where the records disagree.
    kind: str
    #: How many records have a value here.
    count: int
    #: For numbers and arrays that agree on it.
    dtype: np.dtype[Any] | None = None
    #: For numbers and arrays that agree on the number of axes; None marks an axis that varies.
    shape: tuple[int | None, ...] | None = None
    #: The mode that images are converted to; empty where each keeps its own.
    mode: str = ""
    #: By key for a dict, by position for a tuple.
    children: dict[Hashable, Schema] = field(default_factory=dict)
