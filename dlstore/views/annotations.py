"""Finds COCO's annotations as the JSON has them, which nothing moves with their image."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from dlstore.errors import CorruptError
from dlstore.store.schema import Path
from dlstore.views.fields import FieldNames, name_of

_RECORDS_READ = 8


def unmoved_annotations(names: FieldNames, known: Collection[Path]) -> Iterator[str]:
    """A warning for each such field of the samples, unless a `known` path leads into it."""
    view = names.view
    for key, schema in view.schema.children.items():
        path = (key,)
        if schema.kind != "list" or schema.dtype is not None or not names.sample_paths(path):
            continue
        if not any(each[:1] == path for each in known) and _holds_boxes(names, path):
            yield (
                f"field {name_of(view, path)!r} has COCO's boxes, which do not move with the "
                "image. Build the store from the JSON with --arrays, or leave the field out "
                "with the dataset's fields="
            )


def _holds_boxes(names: FieldNames, path: Path) -> bool:
    core = names.view.narrowed([path]).core
    for index in range(min(len(core), _RECORDS_READ)):
        with contextlib.suppress(CorruptError, OSError):  # it fails when its turn comes
            ((items,),) = core.values(core.indices([index]), names.finder(path), None, False)
            if type(items) is list and items:
                return type(items[0]) is dict and "bbox" in items[0]
    return False
