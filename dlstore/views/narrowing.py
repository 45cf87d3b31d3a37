"""The records of remote stores, of which only some fields are fetched ahead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dlstore import _core
from dlstore.store.schema import Path, Schema
from dlstore.values.indices import Selection
from dlstore.views.base import Piece, View

_NUMBERS = ("none", "bool", "int", "float", "scalar")
_LARGE = ("image", "bytes", "array", "mixed")


class Narrowed(View):
    def __init__(self, source: View, paths: Sequence[Path]) -> None:
        super().__init__(_core.narrow(source.core, tuple(paths)), (source,), source, paths)

    def pieces(self, path: Path | None, indices: Selection) -> Iterator[Piece]:
        return self.sources[0].pieces(path, indices)

    def narrowed(self, paths: Sequence[Path]) -> View:
        return self.sources[0].narrowed(paths)


def leaves_out_payloads(schema: Schema, paths: Sequence[Path]) -> bool:
    """Whether what makes the records large may lie outside these fields."""
    wanted, others = set[str](), set[str]()
    whole, starts = set(paths), {path[:depth] for path in paths for depth in range(len(path))}
    for leaf, field in schema.leaves():
        is_wanted = leaf in starts or any(leaf[:depth] in whole for depth in range(len(leaf) + 1))
        (wanted if is_wanted else others).add(field.kind)
    return bool(others & set(_LARGE) or (others - set(_NUMBERS) and not wanted & set(_LARGE)))
