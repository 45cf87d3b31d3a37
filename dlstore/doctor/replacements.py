"""The code that turns a collection of Python objects into one that workers share."""

import dataclasses
import re
from pathlib import PurePath
from typing import Any

import numpy as np

from dlstore.doctor.object_counts import contents, is_a, sample
from dlstore.doctor.words import joined_with_and
from dlstore.support.text import printable

_PACK = "dlstore.ArenaDataset.from_records"
_PLAIN = (type(None), bool, int, float, str, bytes, list, tuple, dict)


def replacement(names: list[str], value: Any, types: set[type]) -> str:
    """`names` are expressions for the same `value`, and `types` those found inside it."""
    name, target = names[0], " = ".join(names)
    if is_a(type(value), "pandas", "DataFrame"):
        return f'{target} = {_PACK}({name}.to_dict("records"))  # a row is now [i], not .iloc[i]'
    items = sample((contents(value) or [[]])[-1])
    if isinstance(value, set | frozenset):
        return f"{target} = np.array(sorted({name}))  # search it with np.searchsorted"
    if not isinstance(value, dict):
        records = name if isinstance(value, list | tuple) else f"list({name})"
        return f"{target} = {_packed(records, items, types - {type(value)})}"
    if all(type(key) is int and key == position for position, key in enumerate(value)):
        return f"{target} = {_packed(f'list({name}.values())', items, types - {type(value)})}"
    records = f"[{name}[key] for key in sorted({name})]"
    keys = "_".join([*re.findall(r"[A-Za-z]\w*", name, re.ASCII)[-1:], "keys"])
    return (
        f"# Look a key up as {name}[np.searchsorted({keys}, key)] afterwards.\n"
        f"{keys} = np.array(sorted({name}))\n"
        f"{target} = {_packed(records, items, types - {type(value)})}"
    )


def _packed(records: str, items: list[Any], types: set[type]) -> str:
    kinds = {type(item) for item in items}
    if kinds in ({float}, {bool}) or (kinds == {int} and max(map(abs, items)) < 1 << 63):
        return f"np.array({records})"

    remarks = []
    if len(kinds) == 1 and (convert := _as_dict(items[0])):
        records = f"{convert} for item in {records}"
        types = types - kinds
        remarks.append("each is now a dict")
    if any(is_a(kind, "torch", "Tensor") for kind in types):
        remarks.append("tensors come back as arrays")
    if others := sorted(printable(kind.__name__) for kind in types if not _can_be_stored(kind)):
        remarks.append(f"first turn each {joined_with_and(others)} into plain values")
    return f"{_PACK}({records})" + (f"  # {'; '.join(remarks)}" if remarks else "")


def _as_dict(item: object) -> str | None:
    """An expression that makes a dict of `item`, if it needs to be one."""
    if _can_be_stored(type(item)):
        return None
    if isinstance(item, dict):
        return "dict(item)"
    if isinstance(item, tuple):
        return "item._asdict()" if hasattr(item, "_asdict") else None
    if hasattr(item, "__dict__"):
        return "vars(item)"
    return "dataclasses.asdict(item)" if dataclasses.is_dataclass(item) else None


def _can_be_stored(kind: type) -> bool:
    return (
        kind in _PLAIN
        or issubclass(kind, PurePath | np.ndarray | np.generic)
        or is_a(kind, "torch", "Tensor")
        or is_a(kind, "PIL.Image", "Image")
    )
