"""Numbers of a type that the user names: `--types COLUMN=TYPE` and `--dtype`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Option, Source
from dlstore.store.kinds import RECORDS_SEARCHED
from dlstore.support.text import listed
from dlstore.values.dtypes import as_dtype

Dtypes = dict[str, np.dtype[Any]]


def parse_dtype(text: Any) -> np.dtype[Any]:
    with suppress(TypeError):
        dtype = as_dtype(text)
        if dtype.kind in "biufc":
            return dtype
    raise ValueError("it is a NumPy type of number, such as uint16")


DTYPE = Option("dtype", "the type of the numbers, such as uint16", parse_dtype)
TYPES = Option(
    "types",
    "COLUMN=TYPE: make a column's lists arrays, such as of uint32; in CSV, str, int, float or bool",
    many=True,
)


def named_types(options: Mapping[str, Any]) -> dict[str, str]:
    """The name of each column's type. A type on its own has the column ""."""
    found = {}
    for setting in options.get("types", ()):
        if isinstance(setting, Mapping):
            for name, kind in setting.items():
                found[name] = getattr(kind, "__name__", str(kind).removeprefix("torch."))
        else:
            name, _, kind = getattr(setting, "__name__", str(setting)).rpartition("=")
            found[name] = kind.removeprefix("torch.")
    return found


def dtypes_of(options: Mapping[str, Any]) -> Dtypes:
    found = {}
    for name, kind in named_types(options).items():
        with suppress(ValueError, SyntaxError):
            found[name] = parse_dtype(kind)
        if name not in found or found[name].kind == "c":
            raise SourceError(
                f"--types takes COLUMN=TYPE, with a type of number such as uint32, not {kind!r}"
            )
    return found


def with_types(source: Source, dtypes: Dtypes) -> Source:
    """Makes the source give those columns as arrays, or as NumPy's numbers."""
    untyped = source.entries

    def entries() -> Iterator[Entry | BadEntry]:
        # Some records may lack a column, but one that none has is misspelt.
        unseen, columns = dict.fromkeys(filter(None, dtypes)), dict[Any, None]()
        count = 0
        for entry in untyped():
            if isinstance(entry, Entry):
                count += 1
                if unseen and isinstance(entry.record, dict):
                    columns |= dict.fromkeys(entry.record)
                    unseen = {name: None for name in unseen if name not in columns}
                if unseen and count >= RECORDS_SEARCHED:
                    break
                entry = typed(entry, dtypes)
            yield entry
        for name in unseen if count else ():
            found = f"the columns are {listed(columns, 30)}" if columns else "give just the type"
            raise SourceError(f"--types: no column {name!r}; {found}")

    if dtypes:
        source.entries, source.entry_at = entries, None
    return source


def typed(entry: Entry, dtypes: Dtypes) -> Entry | BadEntry:
    record = entry.record
    try:
        for name, dtype in dtypes.items():
            if not name and isinstance(record, dict):
                raise SourceError(f"--types: name a column, as in --types COLUMN={dtype}")
            if not name:
                record = converted(record, dtype, "the record")
            elif isinstance(record, dict) and name in record:
                record[name] = converted(record[name], dtype, f"column {name!r}")
    except ValueError as error:
        return BadEntry(entry.place, str(error))
    return Entry(record, entry.place, entry.name)


def converted(value: Any, dtype: np.dtype[Any], subject: str) -> Any:
    """Floats may be rounded, but a number that would change otherwise is a `ValueError`."""
    if value is None or (type(value) is np.ndarray and value.dtype == dtype):
        return value
    try:
        numbers = np.asarray(value)
    except ValueError:
        raise ValueError(f"{subject}: its lists differ in length, so they make no array") from None
    # Beside a float, NumPy would round a large integer.
    is_exact = numbers.dtype.kind in "biu" or (
        numbers.dtype.kind == "f" and (dtype.kind == "f" or numbers is value)
    )
    if is_exact:
        with np.errstate(invalid="ignore", over="ignore"):
            result = numbers.astype(dtype)
            fits = _fits(numbers, result)
    else:
        numbers = np.array(value, object)
        fits = np.array([_can_hold(dtype, item) for item in numbers.flat], bool)
    if not fits.all():
        at = np.unravel_index(np.argmin(fits), numbers.shape)
        place = "".join(f"[{index}]" for index in at)
        item = numbers.item(at)
        raise ValueError(f"{subject}{place and ', at ' + place}: {dtype} cannot hold {item!r:.40}")
    return (result if is_exact else numbers.astype(dtype))[()]


def _fits(given: NDArray[Any], result: NDArray[Any]) -> Any:
    if given.dtype.kind == result.dtype.kind == "f":
        return np.isfinite(result) | ~np.isfinite(given)
    if result.dtype.kind == "f":
        return np.isfinite(result) & (result.astype(given.dtype) == given)
    if given.dtype.kind == "f" and result.dtype.kind != "b":  # a cast may saturate
        return (result == given) & (
            given.astype(np.float64) < float(np.iinfo(result.dtype).max + 1)
        )
    return result == given


def _can_hold(dtype: np.dtype[Any], item: Any) -> bool:
    if not isinstance(item, int | float):
        return False
    if dtype.kind == "f":
        return not float(np.finfo(dtype).max) < abs(item) < np.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= item <= high and item == int(item)
