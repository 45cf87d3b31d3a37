"""`dlstore verify`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlstore.cli._stores import add_store_argument
from dlstore.dataset import ArenaDataset
from dlstore.errors import CorruptError
from dlstore.support.progress import print_above_progress, with_progress
from dlstore.support.text import counted, format_size, printable

HELP = "check every byte of a store, and list the damaged records"

_PAGE_SIZE = 4096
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
        lost, damaged_shards = 0, set()
        steps = list(_steps(ds))
        for shard, records, pages in with_progress(steps, "checking", len(steps), "parts"):
            sound = np.empty(len(pages), bool)
            ds._storage.arena.recheck(shard, pages.start, sound)
            if not sound.all():
                damaged_shards.add(shard)
            for index, message in ds._damage(records.start, records.stop):
                lost += 1
                _say(f"Record {index}: {message}")
        for shard in sorted(damaged_shards):
            _report_pages(ds, shard)

        total = counted(len(ds), "record")
        if not (lost or damaged_shards):
            size = format_size(sum(shard.file_size for shard in ds._shards))
            _say(f"{args.store} is intact: {total}, {size}")
            return 0
        problem = f"{args.store} is damaged: {lost:,} of {total} cannot be read"
        salvage = shlex.join(["dlstore", "build", args.store, "salvaged.dls", "--on-error", "skip"])
        remedy = f"; save the others with: {salvage}" if lost < len(ds) else ""
        raise CorruptError(printable(problem + remedy))


def _steps(ds: ArenaDataset) -> Iterator[_Step]:
    start = 0
    for number, shard in enumerate(ds._shards):
        records = range(start, start := start + shard.count)
        # The header has a checksum of its own, and the last pages are the others' checksums.
        pages = range(1, shard.sections["checksums"][0] // _PAGE_SIZE)
        count = 1 + min(max(shard.file_size, shard.raw_size) // _STEP_BYTES, len(pages))
        for step in range(count):
            yield _Step(number, _share(records, step, count), _share(pages, step, count))


def _share(whole: range, step: int, count: int) -> range:
    return whole[len(whole) * step // count : len(whole) * (step + 1) // count]


def _report_pages(ds: ArenaDataset, shard: int) -> None:
    """Shows damage that belongs to no one record, too."""
    offsets = defaultdict(list)
    for offset, part in ds._damaged_pages(shard):
        offsets[part].append(offset)
    for part, found in offsets.items():
        damaged = counted(len(found), "damaged page")
        _say(f"{ds._shards[shard].path}: {damaged} in its {part}, from byte {found[0]:,}")


def _say(line: str) -> None:
    print_above_progress(printable(line), sys.stdout)
