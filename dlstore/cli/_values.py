"""Stored values as JSON, and as a line for people."""

from __future__ import annotations

import base64
import itertools
import json
import math
import sys
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

import numpy as np

from dlstore.building.image_check import undecoded_image
from dlstore.errors import Error
from dlstore.support.text import format_size
from dlstore.values.images import ImageFile

_MOST_ITEMS = 8
_MOST_CHARACTERS = 200
_WIDEST_NAME = 60
_MOST_EMPTY_LISTS = 1 << 24
# Python refuses to write or read over 4,300 digits, since that takes quadratic time.
_HUGE = 10**4300


def spelled(value: Any, spell: Callable[[Any], str] = str) -> str:
    """As by `str` or `repr`, but a huge integer is in hexadecimal."""
    try:
        return spell(value)
    except (ValueError, SystemError):  # see also `_showable`
        return hex(value) if type(value) is int else json.dumps(as_json(value))


def aligned(names: Iterable[Any]) -> list[str]:
    """Of one width, unless they are very long."""
    texts = list(map(spelled, names))
    width = min(max(map(len, texts), default=0), _WIDEST_NAME)
    return [text.ljust(width) for text in texts]


def as_json(value: Any) -> Any:
    """Arrays become lists, bytes and images {"base64": ...}, and what JSON lacks strings."""
    if isinstance(value, np.ndarray | np.generic):
        if not value.size and math.prod(itertools.takewhile(bool, value.shape)) > _MOST_EMPTY_LISTS:
            raise Error(f"an empty array of shape {value.shape} is too large to write as lists")
        value = _showable(value)
        if value.dtype.kind in "biu":
            return value.tolist()
        if value.dtype.kind in "mM":
            return value.astype(str).tolist()
        value = value.tolist()
    match value:
        case int() if abs(value) >= _HUGE:
            return hex(value)
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case dict():
            spell = str if len(set(map(spelled, value))) == len(value) else repr  # 1 beside "1"
            return {spelled(key, spell): as_json(item) for key, item in value.items()}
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
            head = ", ".join(map(str, _showable(value.reshape(-1)[:_MOST_ITEMS])))
            more = ", ..." if value.size > _MOST_ITEMS else ""
            return f"{value.dtype}{list(value.shape)}: {head}{more}"
        case np.generic():
            return f"{value} ({value.dtype})"
        case str() | bytes() if len(value) > _MOST_CHARACTERS:
            return f"{value[:_MOST_CHARACTERS]!r}... ({len(value):,} long)"
        case int() if abs(value) >= 10**_MOST_CHARACTERS:
            return f"{spelled(value)[:_MOST_CHARACTERS]}... ({value.bit_length():,} bits)"
        case dict():
            first = itertools.islice(value.items(), _MOST_ITEMS)
            items = [f"{spelled(key, repr)}: {brief(item)}" for key, item in first]
            return "{" + _joined(items, len(value)) + "}"
        case list() | tuple():
            inside = _joined([brief(item) for item in value[:_MOST_ITEMS]], len(value))
            return f"[{inside}]" if isinstance(value, list) else f"({inside})"
        case PurePath():
            return f"Path({str(value)!r})"
        case _:
            return repr(value)


def _showable(value: Any) -> Any:
    """NumPy cannot show dates without a unit, nor text with numbers that are no characters."""
    if value.dtype == np.dtype("M8"):
        return value.view(np.int64)
    is_text = value.dtype.kind == "U" and value.nbytes
    if is_text and np.frombuffer(value.tobytes(), np.uint32).max() > sys.maxunicode:
        return value.view(f"V{value.itemsize}")
    return value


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
