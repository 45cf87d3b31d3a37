"""`dlstore info`."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from dlstore.cli._stores import (
    add_store_argument,
    class_name,
    field_schemas,
    label_field,
    open_store,
)
from dlstore.cli._values import as_json, brief
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.store.schema import Schema
from dlstore.store.storage import Storage
from dlstore.support.text import counted, format_size, printable
from dlstore.views.shards import Shards

HELP = "describe a store: records, fields, sizes and label counts"

_MOST_LABELS = 20
_MOST_FIELDS = 100
_SAMPLED = 64
# Counting labels fetches 8 bytes a record, in three requests a shard.
_MOST_REMOTE_RECORDS, _MOST_REMOTE_SHARDS = 4_000_000, 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")


def run(args: argparse.Namespace) -> int:
    with open_store(args) as ds:
        view = reader_of(ds).view
        is_large = len(ds) > _MOST_REMOTE_RECORDS or len(view.shards) > _MOST_REMOTE_SHARDS
        counts_labels = args.json or not (view.sessions and is_large)
        facts = _gather(ds, args.store, counts_labels)
        if args.json:
            print(json.dumps(as_json(facts), indent=2))
        else:
            lines = list(_lines(facts))
            if not counts_labels and label_field(reader_of(ds)) is not None:
                lines.append(("Labels", "not counted in so large a remote set; --json does"))
            for heading, text in lines:
                print(printable(f"{heading:<12} {text}"))
    return 0


def _gather(ds: ArenaDataset, path: str, counts_labels: bool) -> dict[str, Any]:
    reader = reader_of(ds)
    view, shards = reader.view, reader.view.shards
    stored, raw = sum(s.stored_size for s in shards), sum(s.raw_size for s in shards)
    history = view.manifest.get("build", {})
    reencoded = {key: history.get(key) for key in ("short_side", "quality")}
    return {
        "path": path,
        "records": len(ds),
        "shards": len(shards),
        "format_version": max(shard.version for shard in shards),
        "file_bytes": sum(shard.file_size for shard in shards),
        "stored_bytes": stored,
        "uncompressed_bytes": raw,
        "compression": next((shard.compression for shard in shards if shard.compression), None),
        "compression_ratio": round(raw / stored, 3) if stored else 1.0,
        "source_format": history.get("format"),
        "shuffled": isinstance(view, Shards) and _is_shuffled(view.storage),
        "linked_to": view.manifest.get("link_root"),
        "reencoded": reencoded if reencoded["quality"] else None,
        "record_type": _type_of(view.schema),
        "fields": [
            {"name": name, "type": _type_of(schema), "records": schema.count}
            for name, schema in field_schemas(reader).items()
        ],
        "kinds": [{"field": field, "kind": kind} for field, kind in ds.kinds.items()],
        "classes": ds.classes,
        "label_counts": _count_labels(ds) if counts_labels else None,
        "metadata": dict(ds.metadata),
    }


def _is_shuffled(storage: Storage) -> bool:
    """A store does not say so, but it keeps each record's position in its source. A shuffle shows
    in the first few of each set."""
    parts, seen = [], Counter[str]()
    for number, shard in enumerate(storage.shards):
        if "origins" in shard.sections and shard.count > 1 and seen[shard.set_name] < _SAMPLED:
            parts.append((number, "origins", 0, np.empty(min(shard.count, _SAMPLED), np.int64)))
            seen[shard.set_name] += shard.count
    storage.read_sections(parts)
    return any((part[1:] < part[:-1]).any() for *_, part in parts)


def _type_of(schema: Schema) -> str:
    if schema.kind == "image":
        return f"image, read as {schema.mode}" if schema.mode else "image"
    if schema.kind == "scalar" and schema.dtype is not None:
        return str(schema.dtype)
    if schema.kind == "array":
        axes = ["..."] if schema.shape is None else ["*" if n is None else n for n in schema.shape]
        dtype = "array" if schema.dtype is None else schema.dtype
        return f"{dtype}[{', '.join(map(str, axes))}]"
    return "int" if schema.kind == "bigint" else schema.kind


def _count_labels(ds: ArenaDataset) -> list[dict[str, Any]] | None:
    if (field := label_field(reader_of(ds))) is None:
        return None
    labels, sizes = np.unique(ds.column(field), return_counts=True)
    counts = dict.fromkeys(range(len(ds.classes or ())), 0)
    counts.update(zip(labels.tolist(), sizes.tolist(), strict=True))
    return [
        {"label": label, "class": class_name(ds, label), "records": count}
        for label, count in sorted(counts.items())
    ]


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    records = facts["records"]
    yield "Store", facts["path"]
    yield "Records", f"{records:,}" + (f" of type {facts['record_type']}" if records else "")
    shards = f" in {counted(facts['shards'], 'shard')}" if facts["shards"] > 1 else ""
    mean = f", {format_size(facts['stored_bytes'] / records)} a record" if records else ""
    yield "Size", format_size(facts["file_bytes"]) + shards + mean
    if facts["compression"]:
        raw = format_size(facts["uncompressed_bytes"])
        yield "Compression", f"{facts['compression']}, {facts['compression_ratio']:.2f}x from {raw}"
    else:
        yield "Compression", "none"
    if facts["source_format"]:
        yield "Built from", facts["source_format"]
    if facts["shuffled"]:
        yield "Order", "shuffled; source_index has each record's position in the source"
    if facts["linked_to"]:
        yield "Linked to", facts["linked_to"]
    if images := facts["reencoded"]:
        side = f", short side {images['short_side']}" if images["short_side"] else ""
        yield "Images", f"re-encoded as JPEG, quality {images['quality']}{side}"
    yield from _section("Fields", list(_field_lines(facts["fields"], records)), _MOST_FIELDS)
    yield from _section("Kinds", list(_kind_lines(facts["kinds"])), _MOST_FIELDS)
    yield from _section("Labels", list(_label_lines(facts["label_counts"] or [])), _MOST_LABELS + 1)
    metadata = [f"{key}: {brief(value)}" for key, value in facts["metadata"].items()]
    yield from _section("Metadata", metadata, _MOST_FIELDS)


def _field_lines(fields: list[dict[str, Any]], records: int) -> Iterator[str]:
    width = max((len(str(field["name"])) for field in fields), default=0)
    for field in fields:
        some = f", in {counted(field['records'], 'record')}" if field["records"] < records else ""
        yield f"{field['name']!s:<{width}}  {field['type']}{some}"


def _kind_lines(kinds: list[dict[str, Any]]) -> Iterator[str]:
    width = max((len(str(each["field"])) for each in kinds), default=0)
    for each in kinds:
        field = "" if each["field"] is None else f"{each['field']!s:<{width}}  "
        yield field + each["kind"]


def _label_lines(labels: list[dict[str, Any]]) -> Iterator[str]:
    if labels:
        least, most = (pick(label["records"] for label in labels) for pick in (min, max))
        each = f"{least:,} to {most:,} records" if least < most else counted(most, "record")
        yield f"{counted(len(labels), 'class', 'classes')} of {each}"
        digits = max(len(str(label["label"])) for label in labels[:_MOST_LABELS])
        names = [f"{label['label']:>{digits}} {label['class'] or ''}" for label in labels]
        width = max(map(len, names[:_MOST_LABELS]))
        for name, label in zip(names, labels, strict=True):
            yield f"{name:<{width}}  {label['records']:>{len(f'{most:,}')},}"


def _section(heading: str, lines: list[str], most: int) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines[:most]):
        yield "" if number else heading, line
    if len(lines) > most:
        yield "", f"and {len(lines) - most:,} more, which --json lists"
