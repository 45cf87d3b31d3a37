"""Records whose fields come from the same record of several views."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlstore import _core
from dlstore.store.schema import Path, Schema
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Selection
from dlstore.views.base import Piece, View, hash_of

#: By key or position, the number of the source that a field comes from, and its path there.
Origins = Mapping[Hashable, tuple[int, Path]]


class Join(View):
    def __init__(
        self, sources: Sequence[View], origins: Origins, names: Sequence[Hashable] | None
    ) -> None:
        """The records are tuples if `names` has one for each position, and otherwise dicts."""
        fields = tuple((key, *origin) for key, origin in origins.items())
        core = _core.join(tuple(source.core for source in sources), names is None, fields)
        super().__init__(core, tuple(sources), sources, origins, names)
        self._origins, self._names = origins, names

    @cached_property
    def schema(self) -> Schema:
        total = max(source.schema.count for source in self.sources)
        children = {}
        for key, (number, path) in self._origins.items():
            whole = self.sources[number].schema
            children[key] = _recounted(whole.at(path), whole.count, total)
        return Schema("dict" if self._names is None else "tuple", total, children=children)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        classes = (source.manifest.get("classes") for source in self.sources)
        return {"classes": next(filter(None, classes), None), "names": self._names}

    @cached_property
    def metadata(self) -> dict[Any, Any]:
        return {k: v for source in reversed(self.sources) for k, v in source.metadata.items()}

    @cached_property
    def digest(self) -> bytes:
        # Columns that each rank computes may differ by rounding, and the seed must not.
        return hash_of(self.sources[0].fingerprint, round(self.mean_record_size))

    def pieces(self, path: Path | None, indices: Selection) -> Iterator[Piece]:
        if path is None:
            return self.sources[0].pieces(None, indices)
        if not path or path[0] not in self._origins:
            return super().pieces(path, indices)
        number, start = self._origins[path[0]]
        return self.sources[number].pieces(start + path[1:], indices)


def _recounted(schema: Schema, old_total: int, total: int) -> Schema:
    """The sources may be selections of stores of different lengths."""
    children = {key: _recounted(child, old_total, total) for key, child in schema.children.items()}
    return replace(
        schema, count=total if schema.count == old_total else schema.count, children=children
    )
