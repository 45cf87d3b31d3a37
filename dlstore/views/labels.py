"""Keeps a dataset's `targets` and `classes` in step with its labels, or warns that they are not."""

from __future__ import annotations

from collections.abc import Sized
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore._core import Indexable
from dlstore.store.storage import class_list
from dlstore.support.callers import warn
from dlstore.views import columns
from dlstore.views.fields import WHOLE
from dlstore.views.reader import Reader
from dlstore.views.subclasses import numbers_itself


def _stored(reader: Reader) -> NDArray[Any] | None:
    """The labels, if they are numbers that can be had without reading the records."""
    field = reader.names.label()
    return None if field is WHOLE else columns.scalars(reader.view, reader.names.path(field))


def warn_if_unserved(reader: Reader, targets: Any) -> None:
    """ImageFolder's samples ignore `targets` too, but those of CIFAR and MNIST follow it."""
    if (type(targets) is list and not targets) or (stored := _stored(reader)) is None:
        return
    with suppress(TypeError, ValueError, RuntimeError):  # ragged, or on a device
        if np.array_equal(stored, targets):
            return
    field = reader.names.label()
    remedy = (
        f"ds = ds.with_columns({field}=targets)" if type(field) is str else "a target_transform"
    )
    warn(
        "ds.targets now differs from the stored labels, which samples and batches still have. "
        f"To change those, use {remedy}."
    )


def follow_new_labels(joined: Any, column: Any, old: Reader, new: Reader) -> None:
    """For the dataset `joined`, in which `column` has replaced the labels."""
    if not numbers_itself(joined):
        vars(joined).pop("targets", None)
    given: Any = column if isinstance(column, Indexable) else None
    if given is not None and given.classes is not None:
        vars(joined).pop("class_to_idx", None)
        joined.classes = given.classes
    elif classes := class_list(joined.classes):
        _warn_if_renumbered(old, new, classes)


def _warn_if_renumbered(old: Reader, new: Reader, classes: Sized) -> None:
    """Labels that were only corrected keep their classes; then a class seldom moves as a whole."""
    before, after = _stored(old), _stored(new)
    if before is None or after is None or not {before.dtype.kind, after.dtype.kind} <= {*"biu"}:
        return
    is_labelled = (before >= 0) & (after >= 0)
    before, after = before[is_labelled], after[is_labelled]
    if np.array_equal(before, after):
        return
    _, firsts, groups = np.unique(before, return_index=True, return_inverse=True)
    if after.max() >= len(classes) or np.array_equal(after[firsts][groups], after):
        warn(
            "the new labels seem to number the classes otherwise, but ds.classes and "
            "ds.class_to_idx stay as they were. Assign ds.classes on the result, or renumber "
            "both with build(ds, out, classes=...)."
        )
