"""Finding out exactly what is damaged, for `verify`."""

from __future__ import annotations

import numpy as np

from dlstore.errors import CorruptError
from dlstore.selection import Indices
from dlstore.store.storage import Storage

_PAGE = 4096
_PAGES_AT_ONCE = 8192


def damaged_records(storage: Storage, indices: Indices) -> list[tuple[int, str]]:
    """Reads each record whole, linked files too. Gives those that fail, and why."""
    storage.arena.prefetch(indices)
    damaged = []
    for at, index in enumerate(indices.tolist()):
        try:
            storage.arena.values(indices[at : at + 1], None, None, False)
        except (CorruptError, OSError) as error:
            damaged.append((index, str(error)))
    return damaged


def damaged_pages(storage: Storage, shard: int) -> list[tuple[int, str]]:
    """Reads the file afresh. Gives the offset of each page that fails, and what lies on it."""
    sections = storage.shards[shard].sections
    end = sections["checksums"][0] // _PAGE
    damaged = []
    for first in range(1, end, _PAGES_AT_ONCE):
        sound = np.empty(min(_PAGES_AT_ONCE, end - first), bool)
        storage.arena.recheck(shard, first, sound)
        for offset in ((first + np.flatnonzero(~sound)) * _PAGE).tolist():
            parts = [
                name
                for name, (start, size) in sections.items()
                if size and start < offset + _PAGE and offset < start + size
            ]
            damaged.append((offset, " or ".join(parts) or "padding"))
    return damaged
