"""Stored values as JSON, and as a line for people."""

from __future__ import annotations

import base64
import math
from pathlib import PurePath
from typing import Any

import numpy as np

from dlstore.building.image_check import undecoded_image
from dlstore.support.text import format_size
from dlstore.values.images import ImageFile

_MOST_ITEMS = 8
_MOST_CHARACTERS = 200


def as_json(value: Any) -> Any:
    """Arrays become lists, bytes and images {"base64": ...}, and NaN and infinities strings."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biu":
            return value.tolist()
        if value.dtype.kind in "mM":
            return value.astype(str).tolist()
        value = value.tolist()
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case dict():
            spell = str if len(set(map(str, value))) == len(value) else repr  # 1 beside "1"
            return {spell(key): as_json(item) for key, item in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
        case ImageFile():
            return as_json(value.data)
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case _:
            return str(value)


def brief(value: Any) -> str:
    """One line, with what is long cut short."""
    match value:
        case ImageFile():
            return _brief_image(value)
        case np.ndarray():
            head = ", ".join(map(str, value.flat[:_MOST_ITEMS]))
            more = ", ..." if value.size > _MOST_ITEMS else ""
            return f"{value.dtype}{list(value.shape)}: {head}{more}"
        case np.generic():
            return f"{value} ({value.dtype})"
        case str() | bytes() if len(value) > _MOST_CHARACTERS:
            return f"{value[:_MOST_CHARACTERS]!r}... ({len(value):,} long)"
        case dict():
            items = [f"{key!r}: {brief(item)}" for key, item in list(value.items())[:_MOST_ITEMS]]
            return "{" + _joined(items, len(value)) + "}"
        case list() | tuple():
            inside = _joined([brief(item) for item in value[:_MOST_ITEMS]], len(value))
            return f"[{inside}]" if isinstance(value, list) else f"({inside})"
        case PurePath():
            return f"Path({str(value)!r})"
        case _:
            return repr(value)


def _joined(items: list[str], total: int) -> str:
    while len(items) > 1 and sum(map(len, items)) > 2 * _MOST_CHARACTERS:
        items.pop()
    return ", ".join(items) + (f", ... {total - len(items):,} more" if total > len(items) else "")


def _brief_image(image: ImageFile) -> str:
    data = image.data
    try:
        with undecoded_image(data) as picture:
            found = f"{picture.format} image, {picture.width}x{picture.height} {picture.mode}"
    except ValueError as error:
        found = f"unreadable image ({error})"
    return f"{found}, {format_size(len(data))}"
