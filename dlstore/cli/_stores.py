"""What the commands that read a store share."""

from __future__ import annotations

import argparse
from collections.abc import Hashable
from numbers import Integral
from typing import Any

from dlstore.dataset import ArenaDataset, reader_of
from dlstore.store.schema import Schema


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a store, or a folder or glob of shards")


def field_schemas(ds: ArenaDataset) -> dict[Hashable, Schema]:
    """By field name, or by position where a tuple has no names. A bare record has no fields."""
    return dict(zip(ds.fields, reader_of(ds).view.schema.children.values(), strict=False))


def fields_of(ds: ArenaDataset, record: Any) -> dict[Hashable, Any] | None:
    """A record's fields by name, or None for a bare value."""
    if isinstance(record, tuple):
        return dict(
            zip(reader_of(ds).view.manifest.get("names") or range(len(record)), record, strict=True)
        )
    return record if isinstance(record, dict) else None


def label_field(ds: ArenaDataset) -> Hashable | None:
    """The field behind `ds.targets`, if it is an integer in every record."""
    field = reader_of(ds).names.label()
    schema = field_schemas(ds).get(field)
    if schema and schema.count == len(ds) and schema.kind in ("int", "scalar"):
        return field if schema.dtype is not None and schema.dtype.kind in "iu" else None
    return None


def class_name(ds: ArenaDataset, label: Any) -> str | None:
    classes = ds.classes or ()
    is_class = isinstance(label, Integral) and 0 <= int(label) < len(classes)
    return str(classes[int(label)]) if is_class else None
