"""Keeps the pickles of release 0.1 loading, such as the datasets inside a Lightning checkpoint."""

import sys
from types import ModuleType
from typing import Any

from dlstore.store.storage import Storage
from dlstore.values.images import ImageFile, Link
from dlstore.views.reader import Reader
from dlstore.views.selection import Selected
from dlstore.views.shards import Shards
from dlstore.views.transforms import Transforms
from dlstore.views.windows import Windows


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """An ArenaDataset's state, in today's form."""
    if "_open_storage" not in state:
        return state
    source = state.pop("_open_storage")
    view = Selected(
        Shards(source) if isinstance(source, Storage) else source, state.pop("_selection")
    )
    reader = Reader(view, state.pop("_chosen_fields"), state.pop("_decode_option"))
    return state | {"_open_reader": reader}


def _windows(storage: Storage, selection: Any, *arguments: Any) -> Windows:
    return Windows(Selected(Shards(storage), selection), *arguments)


_MOVED: dict[str, dict[str, Any]] = {
    "dlstore.images": {"ImageFile": ImageFile, "Link": Link},
    "dlstore.reading": {"__path__": []},
    "dlstore.reading.samples": {"Transforms": Transforms},
    "dlstore.reading.windows": {"Windows": _windows},
}
for _name, _members in _MOVED.items():
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(_members)
