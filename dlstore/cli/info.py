"""`dlstore info`."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore.batches.column import LazyColumn
from dlstore.cli._stores import (
    add_store_argument,
    class_name,
    field_schemas,
    label_field,
    open_store,
)
from dlstore.cli._values import aligned, as_json, brief, spelled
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


class _Counts(NamedTuple):
    """Each label in order, and how many records have it."""

    labels: NDArray[Any]
    sizes: NDArray[Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")


def run(args: argparse.Namespace) -> int:
    with open_store(args) as ds:
        view = reader_of(ds).view
        is_large = len(ds) > _MOST_REMOTE_RECORDS or len(view.shards) > _MOST_REMOTE_SHARDS
        counts_labels = args.json or not (view.sessions and is_large)
        facts, counts = _gather(ds, args.store), _count_labels(ds) if counts_labels else None
        if args.json:
            facts["label_counts"] = None if counts is None else _described(ds, counts)
            print(json.dumps(as_json(facts), indent=2))
        else:
            lines = list(_lines(facts, list(_label_lines(ds, counts)) if counts else []))
            if not counts_labels and label_field(reader_of(ds)) is not None:
                lines.append(("Labels", "not counted in so large a remote set; --json does"))
            for heading, text in lines:
                print(printable(f"{heading:<12} {text}"))
    return 0


def _gather(ds: ArenaDataset, path: str) -> dict[str, Any]:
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
        "label_counts": None,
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


def _count_labels(ds: ArenaDataset) -> _Counts | None:
    """In memory that follows the number of labels, and not that of the records."""
    if (field := label_field(reader := reader_of(ds))) is None:
        return None
    dtype = np.uint64 if field_schemas(reader)[field].dtype == np.uint64 else np.int64
    classes = np.arange(len(ds.classes or ()), dtype=dtype)
    found = [_Counts(classes, np.zeros(len(classes), np.int64))]
    for part in LazyColumn(reader, field).parts():
        found.append(_Counts(*np.unique(part.astype(dtype, copy=False), return_counts=True)))
        if sum(len(each.labels) for each in found[1:]) > len(found[0].labels):
            found = [_added(found)]
    return _added(found)


def _added(parts: list[_Counts]) -> _Counts:
    labels = np.concatenate([part.labels for part in parts])
    labels.sort()
    labels = np.delete(labels, np.flatnonzero(labels[1:] == labels[:-1]))
    sizes = np.zeros(len(labels), np.int64)
    for part in parts:
        sizes[np.searchsorted(labels, part.labels)] += part.sizes
    return _Counts(labels, sizes)


def _described(ds: ArenaDataset, counts: _Counts, most: int | None = None) -> list[dict[str, Any]]:
    return [
        {"label": label, "class": class_name(ds, label), "records": size}
        for label, size in zip(*(each[:most].tolist() for each in counts), strict=True)
    ]


def _lines(facts: dict[str, Any], labels: list[str]) -> Iterator[tuple[str, str]]:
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
    yield from _section("Labels", labels, len(labels))
    metadata = [f"{spelled(key)}: {brief(value)}" for key, value in facts["metadata"].items()]
    yield from _section("Metadata", metadata, _MOST_FIELDS)


def _field_lines(fields: list[dict[str, Any]], records: int) -> Iterator[str]:
    for name, field in zip(aligned(field["name"] for field in fields), fields, strict=True):
        some = f", in {counted(field['records'], 'record')}" if field["records"] < records else ""
        yield f"{name}  {field['type']}{some}"


def _kind_lines(kinds: list[dict[str, Any]]) -> Iterator[str]:
    for name, each in zip(aligned(each["field"] for each in kinds), kinds, strict=True):
        yield ("" if each["field"] is None else f"{name}  ") + each["kind"]


def _label_lines(ds: ArenaDataset, counts: _Counts) -> Iterator[str]:
    if total := len(counts.labels):
        least, most = int(counts.sizes.min()), int(counts.sizes.max())
        each = f"{least:,} to {most:,} records" if least < most else counted(most, "record")
        yield f"{counted(total, 'class')} of {each}"
        labels = _described(ds, counts, _MOST_LABELS)
        digits = max(len(str(label["label"])) for label in labels)
        names = aligned(f"{label['label']:>{digits}} {label['class'] or ''}" for label in labels)
        for name, label in zip(names, labels, strict=True):
            yield f"{name}  {label['records']:>{len(f'{most:,}')},}"
        if total > len(labels):
            yield _more(total - len(labels))


def _section(heading: str, lines: list[str], most: int) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines[:most]):
        yield "" if number else heading, line
    if len(lines) > most:
        yield "", _more(len(lines) - most)


def _more(count: int) -> str:
    return f"and {count:,} more, which --json lists"
