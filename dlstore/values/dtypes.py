"""NumPy dtypes as the text that a store keeps for them."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

import numpy as np

from dlstore.errors import CorruptError, FormatError

_PLAIN = re.compile(r"[<|][biufcSUVmM]\d+(\[\w+\])?")


@functools.lru_cache(maxsize=1024)
def describe(dtype: np.dtype[Any]) -> tuple[bytes, np.dtype[Any]]:
    """The text for a dtype, and the dtype in native byte order."""
    if dtype.hasobject or dtype.kind == "T":
        raise TypeError(
            f"an array of dtype {dtype} cannot be stored; use a list, or a dtype of fixed size"
        )
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if _is_unsized(native):
        native = np.dtype(f"{native.kind}1")
    described = _to_json(native)
    text = described if isinstance(described, str) else json.dumps(described, separators=(",", ":"))
    return text.encode(), native


def as_dtype(given: Any) -> np.dtype[Any]:
    """From what `np.dtype` takes, or from a dtype of torch's."""
    if type(given).__module__ == "torch":
        import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16 and its like)

        given = str(given).removeprefix("torch.")
    dtype: np.dtype[Any] = np.dtype(given)
    return dtype


def array_type(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes, int, Any]:
    """As the C core takes it."""
    return describe(dtype)[0], dtype.itemsize, np.array(shape, np.int64)


def _is_unsized(dtype: np.dtype[Any]) -> bool:
    """NumPy widens such strings to one character whenever it makes an array of them."""
    return dtype.kind in "SU" and dtype.itemsize == 0


def _to_json(dtype: np.dtype[Any]) -> Any:
    if dtype.subdtype:
        return [_to_json(dtype.subdtype[0]), list(dtype.subdtype[1])]
    if dtype.names is not None and dtype.fields is not None:
        members = [dtype.fields[name] for name in dtype.names]
        if any(len(member) > 2 for member in members):
            raise TypeError(f"the dtype {dtype} has titles, which cannot be stored")
        return {
            "names": list(dtype.names),
            "formats": [_to_json(member[0]) for member in members],
            "offsets": [member[1] for member in members],
            "itemsize": dtype.itemsize,
        }
    if dtype.type.__module__.startswith("ml_dtypes"):
        return dtype.name
    if dtype.isbuiltin == 2 or not _PLAIN.fullmatch(dtype.str):
        raise TypeError(f"the dtype {dtype} cannot be stored")
    return dtype.str


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> np.dtype[Any]:
    try:
        dtype = _from_json(json.loads(text) if text.startswith("{") else text)
        if _is_unsized(dtype):
            raise ValueError(text)
        return dtype
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError) as error:
        raise CorruptError(f"malformed data: {text[:80]!r} is no dtype") from error


def _from_json(described: Any) -> np.dtype[Any]:
    if isinstance(described, list):
        return np.dtype((_from_json(described[0]), tuple(described[1])))
    if isinstance(described, dict):
        layout: Any = {key: described[key] for key in ("names", "offsets", "itemsize")}
        layout["formats"] = [_from_json(member) for member in described["formats"]]
        structured: np.dtype[Any] = np.dtype(layout)
        return structured
    if _PLAIN.fullmatch(described):
        return np.dtype(str(described))
    if not described.isidentifier():
        raise ValueError(described)
    import ml_dtypes

    scalar = getattr(ml_dtypes, described, None)
    if not (isinstance(scalar, type) and issubclass(scalar, np.generic)):
        raise FormatError(f"the dtype {described!r} needs a newer ml_dtypes")
    return np.dtype(scalar)
