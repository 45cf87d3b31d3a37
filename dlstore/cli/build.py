"""`dlstore build`."""

from __future__ import annotations

import argparse
import os
import sys

from dlstore import sources
from dlstore.building.settings import CHOICES, Settings, SettingsError, parse_kinds_flag
from dlstore.cli import _remote, as_usage_error
from dlstore.sources.commands import flag

HELP = "pack files, folders or a Python dataset into a store"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="files, folders, module:name, or a store's URL")
    add("out", metavar="OUT", help="the store, or the folder for shards; a path or a URL")
    add("--format", choices=sorted(sources.formats()), help="overrides what is recognised")
    add("--compress", choices=CHOICES["compress"], help="compress the records")
    add("--shuffle", action="store_true", help="store the records in a random order")
    add("--seed", type=int, default=0, help="for --shuffle and a dataset's own draws (default 0)")
    add("--workers", type=int, metavar="N", help="processes for code, threads for files")
    add("--overwrite", action="store_true", help="replace OUT once the new store is complete")
    add("--on-error", choices=CHOICES["on_error"], default="fail", help="for a bad row or file")
    add(
        "--kinds",
        nargs="+",
        action="extend",
        metavar="FIELD=KIND",
        help="what fields are to ops, such as boxes=xyxy mask=mask bands=CHW",
    )
    add(
        "--classes",
        metavar="FILE|STORE",
        help="number the labels by this file, with a class on each line, or as this store does",
    )
    add("--quiet", action="store_true", help="print only errors, what is skipped, and doubts")

    add = parser.add_argument_group("transform").add_argument
    add("--transform", metavar="MODULE:NAME", help="store what this function makes of each record")
    add("--batched", action="store_true", help="call it with a dict of lists, or a list of records")
    add("--batch-size", type=int, metavar="N", help="records for each such call (default 1000)")

    add = parser.add_argument_group("shards").add_argument
    add("--append", action="store_true", help="add shards to the folder OUT, after its records")
    add("--shard-size", metavar="SIZE", help="start a new shard after this much, such as 1GiB")
    add("--shard", metavar="I/N", help="build only shard I of N; torchrun sets it by rank")
    add("--set-name", metavar="NAME", help="for adding a set to a folder (default: shard)")

    add = parser.add_argument_group("images").add_argument
    add("--link", action="store_true", help="read the original files in place of a copy")
    add("--short-side", type=int, metavar="N", help="shrink larger images to this, as JPEG")
    add("--quality", type=int, metavar="Q", help="re-encode as JPEG at this quality (default 90)")
    add(
        "--check-images",
        choices=CHOICES["check_images"],
        help="full decodes every image (default: quick, or none with --link)",
    )

    _remote.add_arguments(parser, has_destination=True)

    add = parser.add_argument_group("formats").add_argument
    for name, option in sorted(sources.options().items()):
        help = f"{option.help} [{', '.join(sources.takers(name))}]".replace("%", "%%")
        if option.is_switch:
            add(flag(name), action="store_true", default=None, help=help)
        elif option.entry_form:
            add(flag(name), nargs="+", action="extend", metavar=option.entry_form, help=help)
        else:
            add(flag(name), action="append" if option.many else "store", help=help)


def run(args: argparse.Namespace) -> int:
    from dlstore.building.report import Report
    from dlstore.building.runner import run_build

    with as_usage_error(SettingsError):
        settings = _settings(args)
        first_here = os.environ.get("LOCAL_RANK", "0") == "0"
        report = Report(None if args.quiet else sys.stdout, progress=first_here and not args.quiet)
        run_build(args.source, args.out, settings, report).close()
    return 0


def _settings(args: argparse.Namespace) -> Settings:
    given = vars(args) | {
        "shard": args.shard or _shard_from_torchrun(),
        "kinds": args.kinds and parse_kinds_flag(args.kinds),
        **_remote.settings(args)._asdict(),
        "source_storage_options": _remote.settings(args, is_source=True).storage_options,
    }
    return Settings.of(given, {name: given[name] for name in sources.options()})


def _shard_from_torchrun() -> str | None:
    if {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"} <= os.environ.keys():
        return f"{os.environ['RANK']}/{os.environ['WORLD_SIZE']}"
    return None
