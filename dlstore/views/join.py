"""Records whose fields come from the same record of several views."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dlstore import _core
from dlstore.store.schema import Path, Schema
from dlstore.support.lazy import cached_property
from dlstore.values.indices import Selection
from dlstore.values.kinds import Kind
from dlstore.views.base import Piece, View, hash_of
from dlstore.views.fields import mover

#: By key or position, the number of the source that a field comes from, and its path there.
Origins = Mapping[Hashable, tuple[int, Path]]


class Join(View):
    def __init__(
        self, sources: Sequence[View], origins: Origins, names: Sequence[Hashable] | None
    ) -> None:
        """The records are tuples if `names` has one for each position, and otherwise dicts.

        Only the stores that hold a field are read, or without any fields all of them.
        """
        self._origins = {
            key: _followed(sources[number], path) for key, (number, path) in origins.items()
        }
        self._names = names
        paths: dict[View, list[Path]] = {}
        for view, path in self._origins.values():
            paths.setdefault(view, []).append(path)
        # The first source gives the records their identity, even if it is not read.
        first = sources[0].sources[0] if isinstance(sources[0], Join) else sources[0]
        read = sorted(paths or dict.fromkeys(sources), key=lambda view: view is not first)
        self._read = [view.narrowed(paths.get(view, [()])) for view in read]
        core = _core.join(
            tuple(view.core for view in self._read),
            names is None,
            tuple((key, *origin) for key, origin in _numbered(self._origins, read).items()),
        )
        kept = tuple(dict.fromkeys([first, *read]))
        super().__init__(core, kept, kept, _numbered(self._origins, kept), names)

    @cached_property
    def mean_record_size(self) -> float:
        return sum(view.mean_record_size for view in self._read)

    @cached_property
    def schema(self) -> Schema:
        total = max(source.schema.count for source in self.sources)
        children = {}
        for key, (view, path) in self._origins.items():
            children[key] = _recounted(view.schema.at(path), view.schema.count, total)
        return Schema("dict" if self._names is None else "tuple", total, children=children)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        classes = (source.manifest.get("classes") for source in self.sources)
        return {"classes": next(filter(None, classes), None), "names": self._names}

    @cached_property
    def metadata(self) -> dict[Any, Any]:
        return {k: v for source in reversed(self.sources) for k, v in source.metadata.items()}

    @cached_property
    def kinds(self) -> dict[Path, Kind]:
        fields: dict[View, list[tuple[Hashable, Path]]] = {}
        for key, (view, start) in self._origins.items():
            fields.setdefault(view, []).append((key, start))
        found = {
            new: kind
            for view, moved in zip(fields, map(mover, fields.values()), strict=True)
            for path, kind in view.kinds.items()
            for new in moved(path)
        }
        places = {key: at for at, key in enumerate(self._origins)}
        return dict(sorted(found.items(), key=lambda item: places[item[0][0]]))

    @cached_property
    def digest(self) -> bytes:
        # Columns that each rank computes may differ by rounding, and the seed must not.
        return hash_of(self.sources[0].fingerprint, round(self.mean_record_size))

    def pieces(self, path: Path | None, indices: Selection) -> Iterator[Piece]:
        if path is None:
            return self.sources[0].pieces(None, indices)
        if not path or path[0] not in self._origins:
            return super().pieces(path, indices)
        view, start = self._origins[path[0]]
        return view.pieces(start + path[1:], indices)

    def runs(self, path: Path, records: range) -> Iterator[tuple[View, Path, range]]:
        if not path or path[0] not in self._origins:
            return super().runs(path, records)
        view, start = self._origins[path[0]]
        return view.runs(start + path[1:], records)

    def narrowed(self, paths: Sequence[Path]) -> View:
        keys = dict.fromkeys(path[0] for path in paths if path)
        wants_only_some = bool(keys) and keys.keys() < self._origins.keys()
        if () in paths or not wants_only_some:
            return self
        origins = {key: self._origins[key] for key in keys}
        views = list(dict.fromkeys(view for view, _ in origins.values()))
        # C finds a position among the keys of a dict too, so the fields keep their paths.
        return Join(views, _numbered(origins, views), None)


def _followed(view: View, path: Path) -> tuple[View, Path]:
    """A field of another join is taken from that one's source, so that joins do not pile up."""
    origin = view._origins.get(path[0]) if path and isinstance(view, Join) else None
    return _followed(origin[0], origin[1] + path[1:]) if origin else (view, path)


def _numbered(origins: Mapping[Hashable, tuple[View, Path]], views: Sequence[View]) -> Origins:
    numbers = {view: number for number, view in enumerate(views)}
    return {key: (numbers[view], path) for key, (view, path) in origins.items()}


def _recounted(schema: Schema, old_total: int, total: int) -> Schema:
    """The sources may be selections of stores of different lengths."""
    if old_total == total:
        return schema
    children = {key: _recounted(child, old_total, total) for key, child in schema.children.items()}
    return replace(
        schema, count=total if schema.count == old_total else schema.count, children=children
    )
