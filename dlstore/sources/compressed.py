"""Opens files that may be compressed, whatever their names say."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from dlstore.errors import SourceError
from dlstore.sources import require

_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
_BUFFER = 1 << 16


class Damaged(SourceError):
    """A file that cannot be read beyond some point."""

    def __init__(self, path: Path, cause: object) -> None:
        self.cause = f"damaged or cut short ({cause}); nothing after this point can be read"
        super().__init__(f"{path}: {self.cause}")


def suffix_of(path: str | Path) -> str:
    """Gives ".csv" for "a.CSV" and for "a.csv.gz"."""
    stem, suffix = os.path.splitext(str(path).lower())
    return os.path.splitext(stem)[1] if suffix in _SUFFIXES else suffix


def open_bytes(path: Path) -> BinaryIO:
    """The file's content, decompressed. Reading it may raise `Damaged`."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise SourceError(f"{path}: a pipe cannot be read twice; save its data to a file first")
    with path.open("rb") as file:
        magic = file.read(10)
    for pattern, opener in _OPENERS:
        if re.match(pattern, magic):
            return io.BufferedReader(_Decompressed(path, *opener(path)), _BUFFER)
    return path.open("rb", _BUFFER)


def _open_zstd(path: Path) -> tuple[Any, type[Exception]]:
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    zstd = require(module, module)
    options = {zstd.DecompressionParameter.window_log_max: 31}  # for `zstd --long`
    return zstd.open(path, options=options), zstd.ZstdError


_OPENERS: list[tuple[bytes, Callable[[Path], tuple[Any, type[Exception]]]]] = [
    (rb"\x1f\x8b\x08", lambda path: (gzip.GzipFile(path), zlib.error)),
    (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", lambda path: (bz2.BZ2File(path), OSError)),
    (rb"\xfd7zXZ\x00", lambda path: (lzma.LZMAFile(path), lzma.LZMAError)),  # noqa: SIM115
    (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _open_zstd),
]


class _Decompressed(io.RawIOBase):
    """Gives each decompressor's own exceptions one type."""

    def __init__(self, path: Path, stream: Any, error: type[Exception]) -> None:
        self._path, self._stream, self._errors = path, stream, (error, EOFError, OSError)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto1(buffer))
        except self._errors as error:
            raise Damaged(self._path, error) from error

    def close(self) -> None:
        self._stream.close()
        super().close()
