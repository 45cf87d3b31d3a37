"""The id of a sharded build: the same on any machine, and found without reading all the source."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dlstore.building.inputs import Input
from dlstore.building.kinds import kinds_of
from dlstore.building.recipes import code_of
from dlstore.building.settings import Settings
from dlstore.sources.base import Entry
from dlstore.sources.folders.walking import scan
from dlstore.store.kinds import for_manifest
from dlstore.store.writer import StoreWriter
from dlstore.support.files import open_regular

_SAMPLED_FILES = 256
_SAMPLE_SIZE = 16 << 10


class Identity(NamedTuple):
    set_id: bytes
    #: When the source last changed, or None for a Python object. It stays out of `set_id`, since
    #: copies of a source differ in it, but a shard that is older is out of date.
    changed_ns: int | None
    #: Of the source's files, or 0 if that is not known.
    size: int
    #: The part of `set_id` that does not depend on how the records are laid out.
    source_id: bytes


def identify(input: Input, settings: Settings, scratch: Path) -> Identity:
    """Leaves out `on_error`, so that a build that met a bad file can go on with "skip"."""
    facts = (
        (input.format, input.source.count, sorted(settings.options.items())),
        (settings.compress, bool(settings.shuffle), int(settings.seed), bool(settings.link)),
        (settings.shard_size, settings.shard and int(settings.shard[1])),
        (settings.short_side, settings.quality, settings.names and list(settings.names)),
    )
    digest = hashlib.blake2b(ascii(facts).encode(), digest_size=16)
    if kinds := kinds_of(input.source, settings):
        digest.update(ascii(sorted(map(ascii, for_manifest(kinds, None)))).encode())
    if settings.classes:
        digest.update(ascii(settings.classes).encode())
    of_source = hashlib.blake2b(ascii(facts[0]).encode(), digest_size=16)

    def update(data: bytes) -> None:
        digest.update(data)
        of_source.update(data)

    if settings.has_transform:
        update(ascii((code_of(settings.transform), settings.records_per_batch)).encode())
    changed_ns, size = _survey(input, scratch, update)
    return Identity(digest.digest(), changed_ns, size, of_source.digest())


def _survey(input: Input, scratch: Path, update: Callable[[bytes], None]) -> tuple[int | None, int]:
    if input.remote_shards:  # Their digests cover every byte, so no time is needed.
        update(b"".join(shard.digest for shard in input.remote_shards))
        return 0, sum(shard.file_size for shard in input.remote_shards)
    if input.is_python:
        update(ascii((input.label, _first_record(input, scratch))).encode())
        return None, 0

    changed_ns = size = 0
    for number, (path, name) in enumerate(_files(input)):
        with suppress(OSError):  # The build reports a file that it cannot read.
            status = os.stat(path)
            changed_ns = max(changed_ns, status.st_mtime_ns, status.st_ctime_ns)
            size += status.st_size
            update(ascii((name, status.st_size)).encode())
            if number < _SAMPLED_FILES:
                update(_both_ends(path, status.st_size))
    return changed_ns, size


def _files(input: Input) -> Iterator[tuple[str, str]]:
    """Each file's path and relative name. The output may lie among them, and is left out."""
    for path in input.source.folders or input.paths:
        if not path.is_dir():
            yield str(path), ""
            continue
        for name in scan(path, Counter()):
            if isinstance(name, str) and (input.format == "store" or not name.endswith(".dls")):
                yield os.path.join(path, name), name


def _both_ends(path: str, size: int) -> bytes:
    with open_regular(path) as file:
        head = file.read(_SAMPLE_SIZE)
        file.seek(max(size - _SAMPLE_SIZE, 0))
        return head + file.read(_SAMPLE_SIZE)


def _first_record(input: Input, scratch: Path) -> object:
    """The digest of a Python source's first record."""
    source = input.source
    entries = source.entries()
    first = list(itertools.islice(entries, 1))
    if not source.entry_at:  # A generator cannot start again.
        source.entries = lambda: itertools.chain(first, entries)
    writer = StoreWriter.temporary(scratch)
    with suppress(TypeError, ValueError, FileNotFoundError):
        writer.extend(entry.record for entry in first if isinstance(entry, Entry))
    return writer.finish().shards[0].digest
