"""Warns of boxes, labels and masks that will not belong to their image once the ops have run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dlstore.errors import CorruptError
from dlstore.ops.base import has_rows
from dlstore.ops.plan import Track
from dlstore.store.schema import Path
from dlstore.support.callers import warn
from dlstore.values.kinds import Kind
from dlstore.views import columns
from dlstore.views.annotations import unmoved_annotations
from dlstore.views.fields import name_of
from dlstore.views.reader import Reader

_REMEDY = "Put them under one key, or leave it out: a dataset's fields= gives tuples of the rest"


def check_leftovers(reader: Reader, results: Mapping[Path, Sequence[Track]]) -> None:
    """`results` has the tracks of all fields with ops."""
    tracks = {path: each[0] for path, each in results.items()}
    kinds = reader.kinds()
    for path in (path for path, kind in list(kinds.items()) if kind.box_format):
        labels = (*path[:-1], "labels")
        if reader.view.schema.at(labels).kind in ("array", "list"):
            kinds.setdefault(labels, Kind("labels"))
    for path, kind in kinds.items():
        if kind.role != "image" and reader.names.sample_paths(path):
            for fault in _faults(reader, path, kind, tracks):
                warn(f"ops: field {name_of(reader.view, path)!r} {fault}")
    if any(track.moves for track in tracks.values()):
        for message in unmoved_annotations(reader.names, [*kinds, *tracks]):
            warn(f"ops: {message}")


def _faults(reader: Reader, path: Path, kind: Kind, tracks: Mapping[Path, Track]) -> Iterator[str]:
    track = tracks.get(path)
    if track and track.in_python:  # a callable may do what is missing
        return
    source, moves = (track.source, track.moves) if track else (None, frozenset())
    images = [t for t in tracks.values() if t.source and t.source.kind.role in ("", "image")]
    is_per_box = source.has_rows if source else has_rows(kind, 2 + (kind.role == "keypoints"))
    drops_rows = any(t.source and t.source.drops_rows for t in tracks.values())
    if drops_rows and is_per_box and not (source and source.drops_rows):
        yield f"keeps the rows of boxes that SanitizeBoundingBoxes drops. {_REMEDY}"
    elif kind.role != "labels" and images and all(t.moves != moves for t in images):
        yield f"is {str(kind)!r}, but does not move with {images[0].field.name!r}. {_REMEDY}"
    elif track and track.chain and track.chain.has_empty_boxes:
        yield "has the empty boxes that RandomIoUCrop leaves; add SanitizeBoundingBoxes"
    if kind.box_format and moves and _are_fractions(reader, path):
        yield "seems to hold shares of the image's size, but ops take boxes in pixels"


def _are_fractions(reader: Reader, path: Path) -> bool:
    try:
        found = columns.sample(reader.view, path)
    except CorruptError:  # the record fails, or is skipped, when its turn comes
        return False
    return 0 < max(float(np.max(each, initial=0)) for each in found) <= 1
