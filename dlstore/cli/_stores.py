"""What the commands that read a store share."""

from __future__ import annotations

import argparse
from collections.abc import Hashable
from numbers import Integral
from typing import Any

from dlstore.cli import _remote, as_usage_error
from dlstore.cli._values import spelled
from dlstore.dataset import ArenaDataset
from dlstore.store import outputs
from dlstore.store.schema import Schema
from dlstore.store.storage import Storage
from dlstore.views.base import View
from dlstore.views.reader import Reader


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "store", metavar="STORE", help="a store, or a folder or glob of shards; a path or a URL"
    )
    _remote.add_arguments(parser)


def open_store(args: argparse.Namespace) -> ArenaDataset:
    """Takes any secret out of `args.store`, so that it can be printed."""
    remote = _remote.settings(args)
    place = _remote.place(args.store, remote)
    args.store = str(place)
    return ArenaDataset(Storage.open(place, "auto", True, remote=remote))


def local_output(path: str, command: str) -> None:
    with as_usage_error(ValueError):
        outputs.local_output(path, f"{command} writes only local files, and not to a URL")


def field_schemas(reader: Reader) -> dict[Hashable, Schema]:
    """By field name, or by position where a tuple has no names. A bare record has no fields."""
    return dict(zip(reader.names.stored, reader.view.schema.children.values(), strict=False))


def fields_of(view: View, record: Any) -> dict[Hashable, Any] | None:
    """A record's fields by name, or None for a bare value."""
    if isinstance(record, tuple):
        names = view.manifest.get("names") or ()
        return dict(
            zip(names, record, strict=True) if len(names) == len(record) else enumerate(record)
        )
    return record if isinstance(record, dict) else None


def label_field(reader: Reader) -> Hashable | None:
    """The field behind `ds.targets`, if it is an integer in every record."""
    field = reader.names.label()
    schema = field_schemas(reader).get(field)
    if schema and schema.count == len(reader.view) and schema.kind in ("int", "scalar"):
        return field if schema.dtype is not None and schema.dtype.kind in "iu" else None
    return None


def class_name(ds: ArenaDataset, label: Any) -> str | None:
    classes = ds.classes or ()
    is_class = isinstance(label, Integral) and 0 <= int(label) < len(classes)
    return spelled(classes[int(label)]) if is_class else None
