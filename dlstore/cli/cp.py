"""`dlstore cp`."""

from __future__ import annotations

import argparse
import time

from dlstore.cli import UsageError, _remote, as_usage_error
from dlstore.store.outputs import parse_output
from dlstore.store.shards import absolute, in_complete_sets
from dlstore.store.storage import Storage
from dlstore.support.text import counted, format_size, printable

HELP = "copy a store or a set between disks and buckets, and check it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help="a store, or a folder or glob of shards; a path or a URL")
    add("out", metavar="DST", help="a folder, or for one store its new name; a path or a URL")
    add("--overwrite", action="store_true", help="replace stores that have other contents")
    add("--quiet", action="store_true", help="print only errors")
    _remote.add_arguments(parser, has_destination=True, has_cache=False)
    parser.set_defaults(cache=False)


def run(args: argparse.Namespace) -> int:
    from dlstore.building.copying import Copy

    began = time.monotonic()
    reading, writing = _remote.settings(args, is_source=True), _remote.settings(args)
    given = _remote.place(args.source, reading)
    with as_usage_error(ValueError):
        out = parse_output(args.out, writing.storage_options)
    source = Storage.open(given, "read", True, remote=reading)
    is_one_file = source.shards[0].path == (
        absolute(given) if isinstance(given, str) else str(given)
    )
    if not is_one_file and str(out).endswith(".dls"):
        raise UsageError(f"{given} is a folder or a glob, so DST must be a folder, not {out}")
    if source.session and not is_one_file:  # By its shards, since its index may be out of date.
        source = Storage.open([url for url in source.urls if url], "read", True, remote=reading)
        in_complete_sets(source.shards)
    copy = Copy(source, is_one_file, out, (reading, writing), args.overwrite)
    copy.run(shows_progress=not args.quiet)

    sent = [file.shard.file_size for file in copy.files if file.name not in copy.kept]
    if copy.kept:
        copy.notes.append(f"Kept {counted(len(copy.kept), 'file')} that had been copied before.")
    where = copy.folder.path(copy.files[0].name) if is_one_file else copy.folder
    took = f"{time.monotonic() - began:.1f} s"
    result = f"Copied {counted(len(sent), 'file')}, {format_size(sum(sent))}, to {where} in {took}"
    for line in [] if args.quiet else [*copy.notes, result]:
        print(printable(line))
    return 0
