"""Some records of another view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dlstore import _core
from dlstore.store.schema import Path
from dlstore.values.indices import Selection, pick
from dlstore.views.base import Piece, View


class Selected(View):
    def __init__(self, source: View, key: slice | Selection) -> None:
        """`key` is a slice, or indices that lie in the source."""
        source, chosen = source.selected()
        chosen = chosen[key] if isinstance(key, slice) else pick(chosen, key)
        if isinstance(chosen, range):
            step = chosen.step if len(chosen) > 1 else 1
            core = _core.select_range(source.core, chosen.start, step, len(chosen))
        else:
            core, chosen = _core.select_indices(source.core, source.core.indices(chosen))
        super().__init__(core, (source,), source, chosen)
        self._chosen = chosen

    def selected(self) -> tuple[View, Selection]:
        return self.sources[0], self._chosen

    def pieces(self, path: Path | None, indices: Selection) -> Iterator[Piece]:
        return self.sources[0].pieces(path, pick(self._chosen, indices))

    def runs(self, path: Path, records: range) -> Iterator[tuple[View, Path, range]]:
        if isinstance(self._chosen, range) and self._chosen.step == 1:
            return self.sources[0].runs(path, self._chosen[records.start : records.stop])
        return super().runs(path, records)

    def narrowed(self, paths: Sequence[Path]) -> View:
        source = self.sources[0].narrowed(paths)
        return self if source is self.sources[0] else Selected(source, self._chosen)
