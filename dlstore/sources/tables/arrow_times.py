"""Dates and times of Arrow columns as ISO 8601 text, however far they are from today."""

from __future__ import annotations

import functools
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from dlstore.sources import require

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Between these days from 1970, pyarrow's own text is right. Outside them it gives up on the year,
# and in a time zone it drops the seconds of an offset and knows no summer time.
_PLAIN_DAYS, _ZONED_DAYS = (-10_000_000, 10_000_000), (1096, 24_472)


def iso_texts(array: Any) -> list[str | None]:
    """For dates, times and timestamps. A time that its zone cannot state exactly is in UTC."""
    arrow, kind = require("pyarrow"), array.type
    if arrow.types.is_time(kind):
        return list(array.cast("string").to_pylist())
    unit = getattr(kind, "unit", "D" if kind.bit_width == 32 else "ms")
    ticks = array.view(f"int{kind.bit_width}").fill_null(0).to_numpy().astype(np.int64)
    days = ticks if unit == "D" else ticks // (86_400 * _PER_SECOND[unit])
    zone = getattr(kind, "tz", None)
    first, last = _PLAIN_DAYS if zone in (None, "UTC") else _ZONED_DAYS
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    is_far = ((days < first) | (days >= last) | np.isnat(ticks.view("M8[s]"))) & ~is_null
    try:
        near = arrow.array(ticks, f"int{kind.bit_width}", mask=is_null | is_far).view(kind)
        texts = [text and text.replace(" ", "T") for text in near.cast("string").to_pylist()]
    except arrow.ArrowInvalid:  # a zone that it does not know
        texts, is_far = [None] * len(array), ~is_null
    far = np.flatnonzero(is_far)
    moments = (
        days[far].view("M8[D]") if arrow.types.is_date(kind) else ticks[far].view(f"M8[{unit}]")
    )
    for index, text in zip(far.tolist(), _texts(moments, zone), strict=True):
        texts[index] = text
    return texts


def _texts(moments: NDArray[Any], zone_name: str | None) -> list[str | None]:
    texts = [None if text == "NaT" else text for text in np.datetime_as_string(moments).tolist()]
    if not zone_name:
        return texts
    zone = _zone(zone_name)
    seconds = moments.view(np.int64) // _PER_SECOND[np.datetime_data(moments.dtype)[0]]
    return [
        text and (_local(second, text, zone) or f"{text}Z")
        for second, text in zip(seconds.tolist(), texts, strict=True)
    ]


def _local(second: int, in_utc: str, zone: tzinfo | None) -> str | None:
    """None outside the years 1 to 9999, and where the offset is not whole minutes."""
    if zone is None:
        return None
    try:
        local = (_EPOCH + timedelta(seconds=second)).astimezone(zone).isoformat()
    except OverflowError:
        return None
    offset = local[19:].replace(":", "")
    return local[:19] + "".join(in_utc.partition(".")[1:]) + offset if len(offset) == 5 else None


@functools.lru_cache
def _zone(name: str) -> tzinfo | None:
    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo
    with suppress(ValueError, KeyError, OSError):
        # pandas names a zone of dateutil's by its file.
        return None if name == "UTC" else ZoneInfo(name.rpartition("zoneinfo/")[2])
    return None
