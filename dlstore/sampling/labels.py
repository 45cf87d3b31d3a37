"""Where a dataset's labels bear on its order."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlstore import _core
from dlstore.dataset import ArenaDataset, has_stored_targets, reader_of
from dlstore.sampling.items import Items
from dlstore.store.plans import shared
from dlstore.support.callers import warn
from dlstore.values.indices import Selection, pick
from dlstore.views.base import hash_of
from dlstore.views.fields import WHOLE

_PAIRS_SAMPLED = 256
_REMOTE_PLACES, _REMOTE_RUN = 8, 10
_LONGEST_COLUMN = 1 << 22  # beyond it, reading the sampled records is cheaper


def weight_sums(items: Items, weights: ArrayLike) -> NDArray[np.float64]:
    """The running sums of a sampler's `weights`."""
    given = weights_or_labels(items, weights)
    add_up = _balanced_sums if isinstance(weights, str) else _sums
    key = hash_of("weight sums", isinstance(weights, str), content_of(given))
    return shared(key, items.count, lambda: [add_up(given)])[0]


def weights_or_labels(items: Items, weights: ArrayLike) -> NDArray[Any]:
    """What a sampler's `weights` depend on: a number for each record, or its label."""
    if not isinstance(weights, str):
        values = np.asarray(weights)
        if values.shape != (items.count,):
            raise ValueError(
                f"weights must hold a number for each of the {items.count} records, "
                f"but its shape is {values.shape}"
            )
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    if weights != "balanced":
        raise ValueError(f"weights must be 'balanced' or a number a record, not {weights!r}")
    if (labels := items.collect(_classes, range(items.count))) is None:
        raise ValueError(
            "weights='balanced' needs one label a record in the dataset's targets: "
            "pass an array of weights instead"
        )
    return labels


def sums_in_order(given: NDArray[Any], are_labels: bool, order: NDArray[Any]) -> NDArray[Any]:
    """As `weight_sums`, for the records in another order."""
    return _balanced_sums(given[order]) if are_labels else _sums(given, order)


def content_of(array: NDArray[Any]) -> bytes:
    """For the key of a plan. A dataset's digest leaves out added columns and assigned targets."""
    return hash_of(array.dtype.str, np.ascontiguousarray(array).view(np.uint8))


def _sums(weights: NDArray[Any], order: NDArray[Any] | slice = slice(None)) -> NDArray[Any]:
    values = np.asarray(weights, np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        raise ValueError(f"weights[{bad[0]}] is {values[bad[0]]}: it must be finite and at least 0")
    if not values.any():
        raise ValueError("weights must have at least one value above 0")
    sums: NDArray[Any] = values[order] / values.max()
    return np.cumsum(sums, out=sums)


def _balanced_sums(labels: NDArray[Any]) -> NDArray[Any]:
    if not len(labels):
        return _sums(np.empty(0))  # for its error
    if labels.dtype.kind not in "biu" or labels.min() < 0 or labels.max() >= len(labels):
        labels = np.unique(labels, return_inverse=True)[1]
    return _core.balanced_sums(labels, int(labels.max()) + 1)


def _classes(dataset: Any, indices: Selection) -> NDArray[Any] | None:
    """The records' targets, if each is one number or text."""
    # A store's targets can be masks or boxes, and asking for those would read all of it.
    if isinstance(dataset, ArenaDataset) and "targets" not in vars(dataset):
        names, view = reader_of(dataset).names, reader_of(dataset).view
        if (field := names.label()) is WHOLE:
            return None
        kind = view.schema.at(path := names.path(field)).kind
        if kind not in ("bool", "int", "float", "scalar", "str"):
            return None
        is_dear = kind == "str" or len(dataset) > _LONGEST_COLUMN or view.sessions
        if len(indices) < len(dataset) and is_dear:
            core = view.narrowed([path]).core
            core.fetch(chosen := core.indices(indices))
            return np.ravel(core.values(chosen, names.finder(path), None, False))
        # Unlike `targets`, a column is not kept.
        if has_stored_targets(dataset) and len(dataset) == len(view):
            return _as_labels(dataset.column(field), indices)
    targets = getattr(dataset, "targets", None)
    if not isinstance(targets, Sized) or len(targets) != len(dataset):
        return None
    return _as_labels(targets, indices)


def _as_labels(targets: Any, indices: Selection) -> NDArray[Any] | None:
    try:
        labels = np.asarray(targets)
    except ValueError:  # ragged
        return None
    return pick(labels, indices) if labels.ndim == 1 and labels.dtype != object else None


def warn_if_sorted(items: Items) -> None:
    """Warns if neighbouring records share their label far more often than by chance."""
    if items.count < 2:
        return
    # On a server, each place costs several requests.
    places, run = (_REMOTE_PLACES, _REMOTE_RUN) if items.sessions else (_PAIRS_SAMPLED, 1)
    starts = np.random.default_rng(0).integers(items.count - 1, size=(places, 1))
    firsts = np.minimum(starts + np.arange(run), items.count - 2).ravel()
    try:
        labels = items.collect(_classes, np.concatenate([firsts, firsts + 1]))
    except IndexError:  # a subclass that numbers its samples in its own way
        return
    if labels is None or labels.dtype.kind == "O":
        return
    left, right = np.split(labels, 2)
    neighbours_differ = np.mean(left != right)
    strangers_differ = np.mean(left[:, None] != right)
    if strangers_differ > 0.1 and neighbours_differ < strangers_differ / 2:
        warn(
            "this dataset is sorted by label, so shuffle='block' gives batches with few classes, "
            "which trains a worse model. Pack it with `dlstore build --shuffle`, or use "
            "shuffle=True."
        )
