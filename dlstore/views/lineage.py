"""Which records a transformed store was made from, so that it is joined with no others.

A record's *id* is a hash of its set plus its number there. It is the same in any selection, and
stays when another set is appended to the folder.
"""

from __future__ import annotations

import hashlib
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import CorruptError
from dlstore.store.schema import Path
from dlstore.support.callers import warn
from dlstore.values.indices import Selection, as_indices, chunks
from dlstore.views.base import Piece, View, hash_of
from dlstore.views.columns import collect
from dlstore.views.join import Join
from dlstore.views.shards import Shards

Ids = NDArray[np.uint64]

_AT_ONCE = 1 << 20
_LARGEST_LIST = 64 << 10


def describe(source: View) -> dict[str, Any]:
    """The manifest's "made_from". It lists the ids, as runs of equal steps, if that is short."""
    hasher, packer, packed = hashlib.blake2b(digest_size=16), zlib.compressobj(), b""
    last = np.zeros(1, np.uint64)
    for chunk in chunks(range(len(source)), _AT_ONCE):
        ids = _ids(source, None, chunk)
        hasher.update(ids.data)
        if len(packed) <= _LARGEST_LIST:
            steps, last = np.diff(ids, prepend=last), ids[-1:]
            starts = np.flatnonzero(np.r_[True, steps[1:] != steps[:-1]])
            counts = np.diff(starts, append=len(steps)).astype(np.uint64)
            packed += packer.compress(np.stack([steps[starts], counts], 1).tobytes())
    packed += packer.flush()
    runs = packed if len(packed) <= _LARGEST_LIST else None
    return {"count": len(source), "hash": hasher.digest(), "runs": runs}


def _listed_ids(made_from: dict[str, Any]) -> Ids | None:
    if (type(made_from["count"]), type(made_from["hash"])) != (int, bytes):
        raise TypeError("it is of the wrong types")
    if not made_from["runs"]:
        return None
    steps, counts = np.frombuffer(zlib.decompress(made_from["runs"]), np.uint64).reshape(-1, 2).T
    if sum(counts.tolist()) != made_from["count"]:
        raise ValueError("its runs do not add up")
    return np.cumsum(np.repeat(steps, counts.astype(np.int64)))


def check_join(base: View, column: View, subject: str) -> None:
    """Raises ValueError if a record would get the fields that were made from another."""
    added, present = list(_parts(column)), list(_parts(base))
    if not added and not present:
        return
    paths: list[Path | None] = [None]
    keys = base.schema.children if list(base.find(Join)) else ()
    # One field of each store will do.
    holders = (tuple(piece.view for piece in base.pieces((key,), range(0))) for key in keys)
    paths += [(key,) for key in dict(zip(holders, keys, strict=True)).values()]
    for part in added:
        # Two stores that were made from the same records belong together too.
        is_sibling = any(part.matches_sibling(other) for other in present)
        candidates = (_ids(base, path, range(len(base)))[part.at] for path in paths)
        if not is_sibling and not any(map(part.matches, candidates)):
            ids = _ids(base, None, range(len(base)))[part.at]
            raise ValueError(f"{subject} {part.fault(ids, present)}")
    # A column with no history may have been computed for the base, but not if it is its source.
    # One that is in files may also be a source that has been built again.
    is_in_files = any(not store.storage.is_unnamed for store in column.find(Shards))
    for part in [] if added else present:
        ids = _ids(column, None, range(len(column)))[part.at]
        if part.is_from_any_of(ids):
            if not part.matches(ids):
                raise ValueError(f"this dataset {part.fault(ids, [])}")
        elif is_in_files and not part.matches(ids):
            warn(
                f"this dataset was made by a transform, but not from {subject} as that is now, so "
                "their records may not line up. To add fields that are checked, build them from "
                "this dataset with transform=."
            )
            return


class _Part:
    """The records of a view that lie in one transformed set."""

    def __init__(self, made_from: dict[str, Any], is_exact: bool, at: Any, positions: Any) -> None:
        self._made_from, self._is_exact = made_from, is_exact
        #: Their places in the view, and the positions that they had in the source.
        self.at, self._positions = at, positions
        self._source = _listed_ids(made_from)
        if is_exact and not 0 <= positions.min() <= positions.max() < made_from["count"]:
            raise ValueError("a record lies outside its source")

    def matches(self, ids: Ids) -> bool:
        if not self._is_exact:
            return False
        if self._source is not None:
            return np.array_equal(self._source[self._positions], ids)
        source = np.zeros(self._made_from["count"], np.uint64)
        source[self._positions] = ids
        if not np.array_equal(source[self._positions], ids):
            return False
        if not source.all():
            warn(
                "this store was made from a large selection, so whether a part of it lines up "
                "cannot be checked; join the whole of both, and then select"
            )
            return True
        return bool(
            hashlib.blake2b(source.data, digest_size=16).digest() == self._made_from["hash"]
        )

    def matches_sibling(self, other: _Part) -> bool:
        places = np.minimum(np.searchsorted(other.at, self.at), len(other.at) - 1)
        if not (self._is_exact and other._is_exact and np.array_equal(other.at[places], self.at)):
            return False
        if self._made_from["hash"] == other._made_from["hash"]:
            return np.array_equal(other._positions[places], self._positions)
        return other._source is not None and self.matches(other._source[other._positions[places]])

    def is_from_any_of(self, ids: Ids) -> bool:
        return self._source is not None and bool(np.isin(ids[:1024], self._source).any())

    def fault(self, ids: Ids, others: list[_Part]) -> str:
        if not self._is_exact:
            return (
                "was made by a batched transform that changed the number of records, so nothing "
                "shows which record each belongs to; let the transform pass the fields on"
            )
        if self.is_from_any_of(ids) or any(
            self._made_from["hash"] == other._made_from["hash"] for other in others
        ):
            return (
                "does not line up with the records that it was made from; "
                "source[made.source_index].with_columns(made) puts those in its order"
            )
        return (
            "was made from other records than these: from another store or selection, or before "
            "this one was built again; join it with its source, or build it again from this one"
        )


def _parts(view: View) -> Iterator[_Part]:
    if not any(map(_made_sets, view.find(Shards))):
        return
    for piece in view.pieces(None, range(len(view))):
        if not isinstance(piece.view, Shards) or not (sets := _made_sets(piece.view)):
            continue
        indices, at = as_indices(piece.indices), np.arange(len(view))[piece.at]
        order = np.argsort(at, kind="stable")
        indices, at = indices[order], at[order]
        positions, storage = piece.view.source_index(indices), piece.view.storage
        for shards, records, made_from in sets:
            if (inside := (indices >= records.start) & (indices < records.stop)).any():
                is_exact = not any(storage.document(n, "manifest").get("inexact") for n in shards)
                try:
                    yield _Part(made_from, is_exact, at[inside], positions[inside])
                except (KeyError, TypeError, ValueError, zlib.error) as error:
                    path = storage.shards[shards[-1]].path
                    raise CorruptError(f"{path}: malformed data: its lineage: {error}") from None


def _sets(view: Shards) -> Iterator[tuple[range, range]]:
    """The numbers of each one's shards, and of its records."""
    for first, end in itertools.pairwise([0, *(last + 1 for last in view.storage.ends)]):
        yield range(first, end), range(view.starts[first], view.starts[end])


def _made_sets(view: Shards) -> list[tuple[range, range, dict[str, Any]]]:
    if "made_from" not in view.manifest:
        return []
    found = ((s, r, view.storage.document(s[-1], "manifest")) for s, r in _sets(view))
    return [(s, r, manifest["made_from"]) for s, r, manifest in found if "made_from" in manifest]


def _ids(view: View, path: Path | None, indices: Selection) -> Ids:
    found = collect(view, path, indices, _ids_in)
    assert found is not None
    return found


def _ids_in(piece: Piece) -> Ids:
    view, indices = piece.view, as_indices(piece.indices)
    sets = [(0, view.digest)]
    if isinstance(view, Shards):
        sets = [(r.start, hash_of(*(view.shards[n].digest for n in s))) for s, r in _sets(view)]
    starts = np.array([start for start, _ in sets])
    firsts = np.array([int.from_bytes(digest[:8], "little") for _, digest in sets], np.uint64)
    which = np.searchsorted(starts, indices, "right") - 1
    return firsts[which] + (indices - starts[which]).astype(np.uint64)  # type: ignore[no-any-return]
