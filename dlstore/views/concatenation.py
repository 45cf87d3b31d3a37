"""The records of several views, one after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dlstore import _core
from dlstore.store.schema import Path, Schema, merge_all
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Selection, as_indices
from dlstore.values.kinds import Kind
from dlstore.views.base import Piece, View, overlaps
from dlstore.views.kinds import agreed


class Concatenation(View):
    def __init__(self, sources: Sequence[View]) -> None:
        super().__init__(_core.concatenate(*(s.core for s in sources)), tuple(sources), sources)

    @cached_property
    def schema(self) -> Schema:
        return merge_all(s.schema for s in [*filter(len, self.sources)] or self.sources)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """A position has a name if the sources that name it agree."""
        merged = {key: value for s in self.sources for key, value in s.manifest.items() if value}
        given = [source.manifest.get("names") or () for source in self.sources]
        names = []
        for at in range(len(self.schema.children) if self.schema.kind == "tuple" else 0):
            found = {each[at] for each in given if at < len(each)} - {at}
            names.append(found.pop() if len(found) == 1 else at)
        return merged | {"names": names if any(given) else None}

    @cached_property
    def metadata(self) -> dict[Any, Any]:
        return {key: value for source in self.sources for key, value in source.metadata.items()}

    @cached_property
    def kinds(self) -> dict[Path, Kind]:
        return agreed([source.kinds for source in self.sources])

    @cached_property
    def mean_record_size(self) -> float:
        return sum(s.mean_record_size * len(s) for s in self.sources) / max(len(self), 1)

    def narrowed(self, paths: Sequence[Path]) -> View:
        sources = tuple(source.narrowed(paths) for source in self.sources)
        return self if sources == self.sources else Concatenation(sources)

    def runs(self, path: Path, records: range) -> Iterator[tuple[View, Path, range]]:
        for number, own in overlaps(records, map(len, self.sources)):
            yield from self.sources[number].runs(path, own)

    def pieces(self, path: Path | None, indices: Selection) -> Iterator[Piece]:
        indices = as_indices(indices)
        order = np.argsort(indices, kind="stable")
        starts = np.cumsum([0, *map(len, self.sources[:-1])])
        places = np.split(order, np.searchsorted(indices[order], starts[1:]))
        for source, start, at in zip(self.sources, starts, places, strict=True):
            for piece in (
                source.pieces(path, indices[at] - start) if len(at) or not len(order) else ()
            ):
                yield piece._replace(at=at[piece.at])
