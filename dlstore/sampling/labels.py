"""Where a dataset's labels bear on its order."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlstore.sampling.records import Records

_PAIRS_SAMPLED = 256


def weight_sums(records: Records, weights: ArrayLike) -> NDArray[np.float64]:
    """The running sums of a sampler's `weights`."""
    if isinstance(weights, str):
        if weights != "balanced":
            raise ValueError(f"weights must be 'balanced' or a number a record, not {weights!r}")
        weights = _balanced(records)
    values = np.asarray(weights, np.float64)
    if values.shape != (records.count,):
        raise ValueError(
            f"weights must hold a number for each of the {records.count} records, "
            f"but its shape is {values.shape}"
        )
    if len(bad := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        raise ValueError(f"weights[{bad[0]}] is {values[bad[0]]}: it must be finite and at least 0")
    if not values.any():
        raise ValueError("weights must have at least one value above 0")
    return np.cumsum(values / values.max())


def _targets(dataset: Any) -> object:
    return getattr(dataset, "targets", None)


def _balanced(records: Records) -> NDArray[Any]:
    labels = records.pick(_targets, np.arange(records.count))
    if labels is None or labels.ndim != 1:
        raise ValueError(
            "weights='balanced' needs one label a record in the dataset's targets: "
            "pass an array of weights instead"
        )
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / sizes[classes]


def warn_if_sorted(records: Records) -> None:
    """Warns if neighbouring records share their label far more often than by chance."""
    if records.count < 2:
        return
    firsts = np.random.default_rng(0).integers(records.count - 1, size=_PAIRS_SAMPLED)
    try:
        labels = records.pick(_targets, np.concatenate([firsts, firsts + 1]))
    except (ValueError, IndexError):  # ragged targets, which are not classes
        return
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "biuSU":
        return
    left, right = np.split(labels, 2)
    neighbours_differ = np.mean(left != right)
    strangers_differ = np.mean(left[:, None] != right)
    if strangers_differ > 0.1 and neighbours_differ < strangers_differ / 2:
        warnings.warn(
            "this dataset is sorted by label, so shuffle='block' gives batches with few classes, "
            "which trains a worse model. Pack it with `dlstore build --shuffle`, or use "
            "shuffle=True.",
            stacklevel=4,
        )
