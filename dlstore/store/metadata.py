"""Whether the metadata of stores that are opened together agree."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dlstore.support.callers import warn

# These formats add keys of their own, so only those count that the manifest lists as "stated".
_SELF_DESCRIBING = ("json", "coco", "npz", "zarr", "hdf5", "parquet", "arrow")


def stated(metadata: Mapping[Any, Any], manifest: Mapping[str, Any]) -> dict[Any, Any]:
    """What the user has said, without what a source records about itself, such as its date."""
    keys = manifest.get("stated")
    if keys is None:
        keys = () if manifest.get("build", {}).get("format") in _SELF_DESCRIBING else metadata
    return {k: v for k, v in metadata.items() if k in keys or "tokeni" in str(k).lower()}


def warn_if_different(parts: Iterable[tuple[str, Mapping[Any, Any]]]) -> None:
    """Each part has a label. A key that one of them lacks is no difference."""
    first: dict[Any, tuple[str, Any]] = {}
    found: dict[Any, str] = {}
    for label, metadata in parts:
        for key, value in metadata.items():
            other, expected = first.setdefault(key, (label, value))
            if key not in found and not _is_same(value, expected):
                shown = reprlib.repr(expected), reprlib.repr(value)
                found[key] = f"{key!r} is {shown[0]} in {other} and {shown[1]} in {label}"
    if found:
        warn(
            "the metadata disagree, so these records may not belong in one dataset: "
            + "; ".join(list(found.values())[:3])
        )


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple | np.ndarray) or isinstance(b, list | tuple | np.ndarray):
        a, b = (x.tolist() if isinstance(x, np.ndarray) else x for x in (a, b))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return bool(a is b or a == b or (a != a and b != b))
