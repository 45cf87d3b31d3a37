"""`dlstore verify`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections import Counter
from collections.abc import Iterator

from dlstore.cli._stores import add_store_argument, open_store
from dlstore.dataset import reader_of
from dlstore.errors import CorruptError
from dlstore.support.progress import print_above_progress, with_progress
from dlstore.support.text import counted, format_size, printable
from dlstore.views import damage
from dlstore.views.base import View

HELP = "check every byte of a store, and list the damaged records"

_STEP_BYTES = 32 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)


def run(args: argparse.Namespace) -> int:
    with open_store(args) as ds:
        view = reader_of(ds).view
        lost, has_damaged_pages = _check(view)
        total = counted(len(ds), "record")
        if not (lost or has_damaged_pages):
            size = format_size(sum(shard.file_size for shard in view.shards))
            _say(f"{args.store} is intact: {total}, {size}")
            return 0
        problem = f"{args.store} is damaged: {lost:,} of {total} cannot be read"
        salvage = shlex.join(["dlstore", "build", args.store, "salvaged.dls", "--on-error", "skip"])
        remedy = f"; save the others with: {salvage}" if lost < len(ds) else ""
        if remedy and vars(args).get("storage_option"):  # They may hold secrets.
            remedy += ", with the same --storage-option"
        raise CorruptError(printable(problem + remedy))


def _check(view: View) -> tuple[int, bool]:
    """Prints the damage. Gives the number of lost records, and whether any page is damaged."""
    lost, steps = 0, list(_steps(view))
    # By file and part of it, since some damage belongs to no one record.
    page_counts: Counter[tuple[str, str]] = Counter()
    first_offsets: dict[tuple[str, str], int] = {}
    for shard, records, pages in with_progress(steps, "checking", len(steps), "parts"):
        # First, since it fetches afresh: remote records are then read from what it has cached.
        for offset, part in damage.damaged_pages(view, shard, pages):
            place = view.shards[shard].path, part
            page_counts[place] += 1
            first_offsets.setdefault(place, offset)
        for index, message in damage.damaged_records(view, records):
            lost += 1
            _say(f"Record {index}: {message}")
    for (path, part), offset in first_offsets.items():
        damaged = counted(page_counts[path, part], "damaged page")
        _say(f"{path}: {damaged} in its {part}, from byte {offset:,}")
    return lost, bool(page_counts)


def _steps(view: View) -> Iterator[tuple[int, range, range]]:
    """A shard's number, and equal shares of its records and pages, so that each is read once."""
    start = 0
    for number, shard in enumerate(view.shards):
        records = range(start, start := start + shard.count)
        pages = damage.pages_of(shard)
        count = 1 + min(max(shard.file_size, shard.raw_size) // _STEP_BYTES, len(pages))
        for step in range(count):
            yield number, _share(records, step, count), _share(pages, step, count)


def _share(whole: range, step: int, count: int) -> range:
    return whole[len(whole) * step // count : len(whole) * (step + 1) // count]


def _say(line: str) -> None:
    print_above_progress(printable(line), sys.stdout)
