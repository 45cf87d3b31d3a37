"""`dlstore verify`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dlstore.cli._stores import add_store_argument
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.errors import CorruptError
from dlstore.support.progress import print_above_progress, with_progress
from dlstore.support.text import counted, format_size, printable
from dlstore.views import damage

HELP = "check every byte of a store, and list the damaged records"

_STEP_BYTES = 32 << 20


class _Step(NamedTuple):
    """A like share of a shard's records and of its pages, so that the disk reads them once."""

    shard: int
    records: range
    pages: range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)


def run(args: argparse.Namespace) -> int:
    with ArenaDataset(args.store) as ds:
        lost, has_damaged_pages = _check(ds)
        total = counted(len(ds), "record")
        if not (lost or has_damaged_pages):
            size = format_size(sum(shard.file_size for shard in reader_of(ds).view.shards))
            _say(f"{args.store} is intact: {total}, {size}")
            return 0
        problem = f"{args.store} is damaged: {lost:,} of {total} cannot be read"
        salvage = shlex.join(["dlstore", "build", args.store, "salvaged.dls", "--on-error", "skip"])
        remedy = f"; save the others with: {salvage}" if lost < len(ds) else ""
        raise CorruptError(printable(problem + remedy))


def _check(ds: ArenaDataset) -> tuple[int, bool]:
    """Prints the damage. Gives the number of lost records, and whether any page is damaged."""
    lost, steps = 0, list(_steps(ds))
    # By file and part of it, since some damage belongs to no one record.
    page_counts: Counter[tuple[str, str]] = Counter()
    first_offsets: dict[tuple[str, str], int] = {}
    for shard, records, pages in with_progress(steps, "checking", len(steps), "parts"):
        for offset, part in damage.damaged_pages(reader_of(ds).view, shard, pages):
            place = reader_of(ds).view.shards[shard].path, part
            page_counts[place] += 1
            first_offsets.setdefault(place, offset)
        for index, message in damage.damaged_records(reader_of(ds).view, records):
            lost += 1
            _say(f"Record {index}: {message}")
    for (path, part), offset in first_offsets.items():
        damaged = counted(page_counts[path, part], "damaged page")
        _say(f"{path}: {damaged} in its {part}, from byte {offset:,}")
    return lost, bool(page_counts)


def _steps(ds: ArenaDataset) -> Iterator[_Step]:
    start = 0
    for number, shard in enumerate(reader_of(ds).view.shards):
        records = range(start, start := start + shard.count)
        pages = damage.pages_of(shard)
        count = 1 + min(max(shard.file_size, shard.raw_size) // _STEP_BYTES, len(pages))
        for step in range(count):
            yield _Step(number, _share(records, step, count), _share(pages, step, count))


def _share(whole: range, step: int, count: int) -> range:
    return whole[len(whole) * step // count : len(whole) * (step + 1) // count]


def _say(line: str) -> None:
    print_above_progress(printable(line), sys.stdout)
