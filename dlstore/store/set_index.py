"""A set's index: what opening reads of each shard, in one file. See docs/format.md."""

from __future__ import annotations

import os
import re
import struct
import zlib
from typing import Any, NamedTuple

PAGE = 4096

_MAGIC = b"\x89DLX\r\n\x1a\x01"
_SIZES = struct.Struct("<IIII")
_LARGEST = 1 << 30


class Opening(NamedTuple):
    name: str
    #: Without the zeros before its checksum.
    header: bytes
    #: The bytes from the start of the layouts to the end of the schema, or none.
    sections: bytes = b""
    #: Pairs of u64: the offset of a column of lengths, and their sum.
    sums: bytes = b""

    @property
    def file_size(self) -> int:
        return int.from_bytes(self.header.ljust(PAGE, b"\0")[16:24], "little")

    @property
    def total(self) -> int:
        """The shards in its set, or 0."""
        return int.from_bytes(self.header.ljust(PAGE, b"\0")[68:72], "little")


def name_of(set_name: str) -> str:
    return f".{set_name}.index"


def is_index(name: str) -> bool:
    return bool(re.fullmatch(r"\.[^./][^/]*\.index", name))


def trimmed(header: bytes | bytearray) -> bytes:
    return bytes(header[: PAGE - 8].rstrip(b"\0") + header[PAGE - 8 : PAGE])


def encode(storage: Any) -> bytes:
    """For the `Storage` of a complete set."""
    rows = []
    for shard, sums in enumerate(storage.length_sums()):
        name, header, sections, _ = storage.opening(shard)
        rows.append((os.fsencode(name), header, sections, sums))
    return _MAGIC + zlib.compress(b"".join(_SIZES.pack(*map(len, r)) + b"".join(r) for r in rows))


def decode(data: bytes) -> list[Opening]:
    """Empty for a damaged index, or one of a later version, since the shards can do without."""
    expander, openings, at = zlib.decompressobj(), [], 0
    try:
        body = expander.decompress(data[len(_MAGIC) :], _LARGEST)
        while at < len(body):
            sizes, at = _SIZES.unpack_from(body, at), at + _SIZES.size
            name, *parts = [body[at : (at := at + size)] for size in sizes]
            openings.append(Opening(os.fsdecode(name), *parts))
    except (zlib.error, struct.error):
        return []
    is_sound = data.startswith(_MAGIC) and expander.eof and at == len(body)
    are_names = all(re.fullmatch(r"[^./\0][^/\0]*\.dls", opening.name) for opening in openings)
    return openings if is_sound and are_names else []
