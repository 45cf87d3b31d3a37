"""The flags for stores at URLs."""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from typing import Any

from dlstore.cli import UsageError, as_usage_error
from dlstore.remote.session import Session, Settings
from dlstore.remote.urls import Url, is_url


def add_arguments(
    parser: argparse.ArgumentParser, has_destination: bool = False, has_cache: bool = True
) -> None:
    add = parser.add_argument_group("buckets").add_argument
    add(
        "--storage-option",
        action="append",
        metavar="NAME=VALUE",
        help="such as anon=true or profile=lab; keep secrets in the environment",
    )
    if has_destination:
        add(
            "--source-storage-option",
            action="append",
            metavar="NAME=VALUE",
            help="for the source, in place of --storage-option",
        )
    if has_cache:
        add("--cache", metavar="DIR", help="keeps what is fetched (default: $DLSTORE_CACHE)")
        add("--cache-size", metavar="SIZE", help="the cache's bound, such as 200GiB")


def settings(args: argparse.Namespace, is_source: bool = False) -> Settings:
    given = vars(args).get  # Not every command has each flag.
    pairs = (is_source and given("source_storage_option")) or given("storage_option")
    options = dict(map(_parse_option, pairs)) if pairs else None
    remote = Settings(options, given("cache") != "False" and given("cache"), given("cache_size"))
    if any(remote):
        with as_usage_error(TypeError, ValueError):
            Session.open(remote)  # It checks the values.
    return remote


def place(text: str, remote: Settings) -> str | Url:
    """As a `Url` it prints without its secrets."""
    with as_usage_error(ValueError):
        return Url.parse(text, remote.storage_options) if is_url(text) else text


def _parse_option(text: str) -> tuple[str, Any]:
    """A value is text, unless it is JSON: true, 30, {"s3": ...} or "30"."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UsageError("a storage option is NAME=VALUE, such as anon=true")
    with suppress(ValueError):
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    return name, value
