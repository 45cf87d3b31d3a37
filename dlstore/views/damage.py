"""Finding out exactly what is damaged, for `verify`."""

from __future__ import annotations

import numpy as np

from dlstore.errors import CorruptError, is_remote
from dlstore.store.shards import Shard
from dlstore.values.indices import as_indices
from dlstore.views.base import View

_PAGE = 4096


def damaged_records(view: View, records: range) -> list[tuple[int, str]]:
    """Reads each record whole, linked files too. Gives those that fail, and why."""
    indices = as_indices(records)
    view.core.prefetch(indices)
    damaged = []
    for at, index in enumerate(records):
        try:
            view.core.values(indices[at : at + 1], None, None, False)
        except (CorruptError, OSError) as error:
            if is_remote(error):
                raise
            damaged.append((index, str(error)))
    return damaged


def pages_of(shard: Shard) -> range:
    """The header has a checksum of its own, and the last pages are the others' checksums."""
    return range(1, shard.sections["checksums"][0] // _PAGE)


def damaged_pages(view: View, shard: int, pages: range) -> list[tuple[int, str]]:
    """Reads the pages afresh. Gives the offset of each that fails, and what lies on it."""
    sound = np.empty(len(pages), bool)
    view.core.recheck(shard, pages.start, sound)
    offsets = ((pages.start + np.flatnonzero(~sound)) * _PAGE).tolist()
    return [(offset, _contents(view.shards[shard], offset)) for offset in offsets]


def _contents(shard: Shard, offset: int) -> str:
    parts = [
        name
        for name, (start, size) in shard.sections.items()
        if size and start < offset + _PAGE and offset < start + size
    ]
    return " or ".join(parts) or "padding"
