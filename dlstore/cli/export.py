"""`dlstore export`."""

from __future__ import annotations

import argparse
import errno
import io
import json
import os
import sys
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from dlstore.cli import UsageError
from dlstore.cli._members import Members, safe_name
from dlstore.cli._stores import add_store_argument, fields_of, local_output, open_store
from dlstore.cli._values import as_json
from dlstore.dataset import reader_of
from dlstore.remote.urls import is_url
from dlstore.sources.stores import read_ahead
from dlstore.support.files import writing_to
from dlstore.support.progress import print_above_progress, with_progress
from dlstore.support.text import counted, printable
from dlstore.views.reader import Reader

HELP = "write a store's records to a folder, a tar or JSON Lines"

_FORMATS = {".tar": "tar", ".tar.gz": "tar", ".tgz": "tar", ".jsonl": "jsonl", ".jsonl.gz": "jsonl"}
# Whoever names one of these does not want a folder.
_OTHER_FILES = (
    *(".json", ".csv", ".tsv", ".txt", ".parquet", ".dls", ".npy", ".npz"),
    *(".zip", ".gz", ".bz2", ".xz", ".zst"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    parser.add_argument(
        "out", metavar="OUT", help="a new folder, a .tar[.gz] or .jsonl[.gz] file, or - for stdout"
    )
    parser.add_argument(
        "--format", choices=("folder", "tar", "jsonl"), help="overrides OUT's ending"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a file, never a folder")


def run(args: argparse.Namespace) -> int:
    from dlstore.cli import _staging

    local_output(args.out, "export")
    format = args.format or _format_of(args.out)
    with open_store(args) as ds:
        reader = reader_of(ds)
        indices = with_progress(read_ahead(ds, range(len(ds))), "exporting", len(ds))
        write_file = _write_tar if format == "tar" else _write_lines
        if args.out == "-":
            if format == "folder":
                raise UsageError("a folder cannot go to stdout")
            with writing_to("stdout"):
                write_file(reader, indices, sys.stdout.buffer)
            return 0
        out = Path(args.out).resolve()
        if not (format == "folder" and out.is_dir() and _staging.is_free_folder(out)):
            _check_free(out, format, args.overwrite, reader)
        with _staging.staged(out) as staged:
            if format == "folder":
                _write_folder(reader, indices, staged)
            else:
                with staged.open("wb") as file, _compressed(file, args.out) as stream:
                    write_file(reader, indices, stream)
        print(printable(f"Exported {counted(len(ds), 'record')} to {args.out}"))
    return 0


def _format_of(out: str) -> str:
    if out == "-":
        return "jsonl"
    for ending, format in _FORMATS.items():
        if out.lower().endswith(ending):
            return format
    if out.lower().endswith(_OTHER_FILES):
        raise UsageError(f"{out}: export writes a folder, a .tar or a .jsonl; see --format")
    return "folder"


def _check_free(out: Path, format: str, overwrite: bool, reader: Reader) -> None:
    if out.is_dir():
        raise FileExistsError(errno.EEXIST, "is a folder in use; name a new one", str(out))
    if out.exists():
        paths = [Path(shard.path) for shard in reader.view.shards if not is_url(shard.path)]
        is_source = any(out.samefile(path) or out == path.resolve() for path in paths)
        if format == "folder" or not out.is_file() or is_source:
            raise FileExistsError(errno.EEXIST, "exists; choose another name", str(out))
        if not overwrite:
            raise FileExistsError(errno.EEXIST, "exists; --overwrite replaces it", str(out))


@contextmanager
def _compressed(file: IO[bytes], name: str) -> Iterator[Any]:
    """Not a `GzipFile`, which since Python 3.12 prints a traceback if the disk fills up."""
    if not name.lower().endswith("gz"):
        yield file
        return
    deflater = zlib.compressobj(6, wbits=16 + zlib.MAX_WBITS)
    yield SimpleNamespace(write=lambda data: file.write(deflater.compress(data)))
    file.write(deflater.flush())


def _write_lines(reader: Reader, indices: Iterable[int], file: IO[bytes]) -> None:
    named = "names" in reader.view.manifest
    for index in indices:
        record = reader.stored(index)
        value = fields_of(reader.view, record) if named else record
        line = json.dumps(as_json(value), ensure_ascii=False)
        file.write(line.encode(errors="backslashreplace") + b"\n")


def _write_tar(reader: Reader, indices: Iterable[int], file: IO[bytes]) -> None:
    members = Members(reader, as_folder=False)
    previous = None
    with tarfile.open(fileobj=file, mode="w|") as tar:
        for index in indices:
            wanted, files = members.of(index)
            stem = safe_name(wanted)
            if stem == previous:  # WebDataset would read the two records as one.
                stem = _numbered(stem, index)
            _tell_if_renamed(index, wanted, previous := stem)
            for ending, data in files.items():
                member = tarfile.TarInfo(safe_name(stem + ending))
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
            tar.members.clear()  # type: ignore[attr-defined]  # It would list them all.


def _write_folder(reader: Reader, indices: Iterable[int], folder: Path) -> None:
    members = Members(reader, as_folder=True)
    folder.mkdir()
    for name in members.class_folders():
        (folder / safe_name(name)).mkdir(parents=True, exist_ok=True)
    for index in indices:
        wanted, files = members.of(index)
        stem = _free_stem(folder, safe_name(wanted), list(files), index)
        _tell_if_renamed(index, wanted, stem)
        for ending, data in files.items():
            path = folder / safe_name(stem + ending)
            path.parent.mkdir(parents=True, exist_ok=True)
            with writing_to(path), path.open("xb") as file:
                file.write(data)


def _free_stem(folder: Path, stem: str, endings: list[str], index: int) -> str:
    if any(parent.is_file() for parent in (folder / stem).parents[: stem.count("/")]):
        stem = safe_name(stem.replace("/", "_"))
    for _ in range(8):  # After that, creating the file reports the clash.
        if not any(os.path.lexists(folder / safe_name(stem + ending)) for ending in endings):
            break
        stem = _numbered(stem, index)
    return stem


def _numbered(stem: str, index: int) -> str:
    folder, name = os.path.split(stem)
    first, dot, rest = name.partition(".")
    return safe_name(os.path.join(folder, f"{first}_{index}{dot}{rest}"))


def _tell_if_renamed(index: int, wanted: str, stem: str) -> None:
    if stem != os.path.normpath(wanted):
        line = f"Record {index} is exported as {stem!r}, since {wanted!r} is unsafe or taken"
        print_above_progress(line, sys.stderr)
