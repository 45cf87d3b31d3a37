"""`dlstore show`."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dlstore.cli import UsageError
from dlstore.cli._stores import (
    add_store_argument,
    class_name,
    fields_of,
    label_field,
    local_output,
    open_store,
)
from dlstore.cli._values import aligned, brief
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.errors import Error
from dlstore.support.files import writing_to
from dlstore.support.text import counted, printable
from dlstore.values.kinds import parse_kind

HELP = "print records, or draw their images"

_PRINTED = 5
_DRAWN = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    parser.add_argument(
        "indices",
        nargs="*",
        metavar="INDEX",
        help="such as 7, -1 or 10:20 (default: the first few, or for --png an even spread)",
    )
    parser.add_argument("--png", metavar="FILE", help="draw a labelled contact sheet")


def run(args: argparse.Namespace) -> int:
    local_output(args.png or "", "--png")
    with open_store(args) as ds:
        ranges = [_parse_indices(text, len(ds)) for text in args.indices]
        indices = itertools.chain(*ranges)
        if args.png:
            count = min(len(ds), _DRAWN)
            spread = [step * len(ds) // count for step in range(count)]
            _draw(ds, indices if args.indices else spread, args.store, args.png)
            return 0
        for index in indices if args.indices else range(min(len(ds), _PRINTED)):
            for line in _lines(ds, index):
                print(printable(line))
    return 0


def _parse_indices(text: str, length: int) -> range:
    try:
        if ":" in text:
            return range(length)[slice(*(int(part) if part else None for part in text.split(":")))]
        index = range(length)[int(text)]
    except (ValueError, TypeError) as error:
        raise UsageError(f"{text!r} is not an index such as 7, -1 or 10:20") from error
    except IndexError as error:
        raise Error(f"there is no record {text}: the store has {length:,}") from error
    return range(index, index + 1)


def _lines(ds: ArenaDataset, index: int) -> Iterator[str]:
    reader = reader_of(ds)
    record, origin = reader.stored(index), reader.view.core.name(index)
    yield f"Record {index}" + (f", from {origin}" if origin else "")
    fields = fields_of(reader.view, record)
    if not fields:
        yield f"  {brief(record)}"
        return
    label = label_field(reader)
    for name, (field, value) in zip(aligned(fields), fields.items(), strict=True):
        known = class_name(ds, value) if label is not None and field == label else None
        yield f"  {name}  {brief(value)}" + (f" ({known})" if known else "")


def _draw(ds: ArenaDataset, wanted: Iterable[int], store: str, path: str) -> None:
    from dlstore.cli import _sheet

    indices = list(itertools.islice(wanted, _sheet.MOST_RECORDS + 1))
    if len(indices) > _sheet.MOST_RECORDS:
        raise UsageError(f"a sheet holds at most {_sheet.MOST_RECORDS:,} records")
    if not path.lower().endswith(".png"):
        raise UsageError("--png takes a file name that ends in .png")
    cells = []
    for index in indices:
        record = reader_of(ds).stored(index)
        try:
            pictures = list(_sheet.pictures_in(_drawable(ds, record)))
        except (Error, ValueError) as error:
            raise Error(f"{store}, record {index}: {error}") from error
        if pictures:
            cells.append(_sheet.Cell(pictures, printable(_caption(ds, index, record))))
    if not cells:
        raise Error(f"{store}: these records hold no image, nor an array shaped like one")
    sheet = _sheet.draw(cells)
    with writing_to(path):
        sheet.save(path, "PNG")
    print(printable(f"Drew {counted(len(cells), 'record')} in {path}"))


def _drawable(ds: ArenaDataset, record: Any) -> Any:
    """Without the arrays that are only shaped like images, and with all instances in one mask."""
    if not (fields := fields_of(reader_of(ds).view, record)):
        return record
    values, kinds = [], ds.kinds
    for field, value in fields.items():
        kind = parse_kind(kinds.get(field, "image"))
        if str(kind) == "mask:NHW" and isinstance(value, np.ndarray) and value.ndim == 3:
            values.append(np.zeros(value.shape[1:], np.int32))
            for number, mask in enumerate(value, 1):
                values[-1][mask != 0] = number
        elif kind.has_pixels:
            values.append(value)
    return values


def _caption(ds: ArenaDataset, index: int, record: Any) -> str:
    reader = reader_of(ds)
    if (field := label_field(reader)) is None:
        return f"#{index} {reader.view.core.name(index) or ''}"
    label = (fields_of(reader.view, record) or {})[field]
    return f"#{index} {class_name(ds, label) or f'label {label}'}"
