"""`build`: from a source, through checks and the shuffle, to a store or a set of shards."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from dlstore.dataset import ArenaDataset
from dlstore.values.kinds import parse_kinds


def build(
    source: Any,
    out: str | os.PathLike[str],
    *,
    format: str | None = None,
    compress: str | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    on_error: str = "fail",
    link: bool = False,
    shard_size: int | str | None = None,
    shard: tuple[int, int] | str | None = None,
    set_name: str | None = None,
    short_side: int | None = None,
    quality: int | None = None,
    check_images: str | None = None,
    names: Sequence[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    quiet: bool = False,
    compression: str | None = None,
    kinds: Mapping[Any, str] | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    source_storage_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | Literal[False] | None = None,
    cache_size: int | str | None = None,
    transform: Callable[[Any], Any] | str | None = None,
    batched: bool = False,
    batch_size: int | None = None,
    append: bool = False,
    classes: Sequence[str]
    | Mapping[str, int]
    | str
    | os.PathLike[str]
    | ArenaDataset
    | None = None,
    **options: Any,
) -> ArenaDataset:
    """Packs a source into `out` and opens the result.

    The source is a path, a list of paths, "module:name", a map-style dataset or an iterable of
    records. The keywords are the flags of `dlstore build`, with those of the source's format in
    `options`. `names`, `metadata` and `kinds` are as for `Writer`, whose `compression` may stand
    for `compress`. A summary goes to stderr unless `quiet`.

    `out` may be a URL, as may a source that is a store. `storage_options`, `cache` and
    `cache_size` are as for `ArenaDataset`; `source_storage_options` replaces the first for
    the source.

    `transform` gets each record, and returns the one to store, None to drop it, or a generator of
    several. With `batched` it gets `batch_size` records, as a dict of lists if they are dicts and
    otherwise as a list, and returns any number in either form. `workers` processes run it.

    `append` adds the records to the folder `out`, after those that are there.

    `classes` numbers the labels in place of the source's own order: a list of names, a dict from
    name to index, a text file with a name on each line, or another store.
    """
    given = dict(locals())  # The keywords, which `Settings` has under the same names.
    # Imported here to keep the other commands quick to start.
    from dlstore.building.report import Report
    from dlstore.building.runner import run_build
    from dlstore.building.settings import Settings

    given |= {"compress": compress or compression, "metadata": metadata or {}}
    settings = Settings.of(given | {"kinds": parse_kinds(kinds)}, options)
    report = Report(None if quiet else sys.stderr, progress=not quiet)
    return run_build(source, out, settings, report)
