"""Reads the members of a tar or a zip file, within the size limits."""

from __future__ import annotations

import lzma
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

from dlstore.errors import SourceError
from dlstore.sources import limits
from dlstore.sources.compressed import Damaged, open_bytes
from dlstore.sources.folders.walking import HIDDEN, is_hidden
from dlstore.support.text import format_size

TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz")
#: For all of one member's headers: its long name, its pax attributes and its sparse map.
_LARGEST_HEADER = 4 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class Member(NamedTuple):
    #: A folder's ends with a slash.
    name: str
    size: int
    #: Gives so many of its first bytes. Call it at most once, and before the next member is taken.
    read: Callable[[int], bytes]

    def content(self) -> bytes:
        """A `ValueError` says why it cannot be had."""
        limits.MEMBER.check(f"the member {self.name}", self.size)
        try:
            return self.read(self.size)
        except MemoryError:
            size = format_size(self.size)
            raise limits.TooLarge(
                f"the member {self.name} is too large for memory: {size}"
            ) from None


def members(path: Path, passed_over: Counter[str]) -> Iterator[Member]:
    """The visible files and folders. Damage raises `Damaged`, also from `read`."""
    is_zip = path.suffix.lower() == ".zip"
    for member in _zip_members(path) if is_zip else _tar_members(path, passed_over):
        if not any(is_hidden(step) for step in member.name.split("/") if step.strip(".")):
            yield member
        elif not member.name.endswith("/"):
            passed_over[HIDDEN] += 1


def first_members(path: Path, count: int) -> list[tuple[str, bytes]]:
    """The names and first bytes of some files. The build itself reports any damage."""
    found = []
    with suppress(SourceError, ValueError):
        files = (member for member in members(path, Counter()) if not member.name.endswith("/"))
        for member in islice(files, count):
            found.append((member.name, member.read(min(member.size, 256))))
            if member.size > limits.UNMEASURED:  # To pass it may mean to decompress it.
                break
    return found


def _zip_members(path: Path) -> Iterator[Member]:
    def read(info: zipfile.ZipInfo, size: int) -> bytes:
        try:
            with archive.open(info) as file:
                return file.read(size + (size == info.file_size))[:size]  # The end checks the CRC.
        except _ZIP_ERRORS as error:
            raise ValueError(f"{info.filename} cannot be read: {error}") from error

    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise Damaged(path, error) from error
    with archive:
        # Some of Windows' tools write backslashes. The order is that of a folder's files.
        named = [(info.filename.replace("\\", "/"), info) for info in archive.infolist()]
        for name, info in sorted(named, key=lambda pair: _folder_order(pair[0])):
            yield Member(name, info.file_size, partial(read, info))


def _folder_order(name: str) -> tuple[list[str], str]:
    folder, _, own = name.rpartition("/")
    return folder.split("/", 1), own


class _Stream:
    """What `tarfile` reads. It goes forwards only, and bounds what a header may take."""

    def __init__(self, file: BinaryIO, size: int | None) -> None:
        self._file, self.size, self._position = file, size, 0
        #: While a header is read, the position that it must not pass.
        self.bound: int | None = None

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if self.size is not None:
            self._position = self._file.seek(min(position, self.size))
        while self._position < position and self.read(min(position - self._position, 1 << 16)):
            pass

    def read(self, size: int) -> bytes:
        if size < 0 or (self.bound is not None and self._position + size > self.bound):
            raise tarfile.ReadError(
                f"a header at byte {self._position:,} is too large: over the limit of "
                + format_size(_LARGEST_HEADER)
            )
        data = self._file.read(size)
        self._position += len(data)
        return data


class _Header(tarfile.TarInfo):
    """Makes damage an error. `tarfile` takes a bad header or a sudden end for the proper end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        after_zeros, archive.after_zeros = getattr(archive, "after_zeros", False), False
        stream, outer = archive.fileobj, archive.fileobj.bound  # An extended header leads to more.
        stream.bound = outer or stream.tell() + _LARGEST_HEADER
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.after_zeros = True
            raise
        except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
            if after_zeros:
                raise
            raise tarfile.ReadError("it has no end marker") from None
        except (tarfile.HeaderError, ValueError, IndexError) as error:
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None
        except RecursionError:
            raise tarfile.ReadError("a member has endless extended headers") from None
        finally:
            stream.bound = outer


def _tar_members(path: Path, passed_over: Counter[str]) -> Iterator[Member]:
    def read(header: tarfile.TarInfo, size: int) -> bytes:
        try:
            # The data follows the header, and `extractfile` would cost more than the read.
            data: bytes = (archive.extractfile(header) if header.issparse() else stream).read(size)
        except tarfile.TarError as error:
            raise Damaged(path, error) from error
        if len(data) < size:
            raise Damaged(path, f"it ends inside {header.name}")
        return data

    try:
        with open_bytes(path) as file:
            stream: Any = _Stream(file, path.stat().st_size if file.seekable() else None)
            # Reading past zeros finds the members of joined tars, and tests gzip's checksum.
            archive: Any = tarfile.TarFile(None, "r", stream, tarinfo=_Header, ignore_zeros=True)
            while header := archive.next():
                archive.members.clear()
                if header.size < 0 or (stream.size and archive.offset > stream.size):
                    claim = f"which claims {format_size(header.size)}"
                    raise tarfile.ReadError(f"it ends inside {header.name}, {claim}")
                if header.isdir():
                    yield Member(header.name + "/", 0, bytes)
                elif header.isreg():
                    yield Member(header.name, header.size, partial(read, header))
                else:
                    passed_over["links and special members"] += 1
    except tarfile.TarError as error:
        raise Damaged(path, error) from error
