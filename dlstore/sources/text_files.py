"""Opens text in whatever encoding it was saved."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Option
from dlstore.sources.compressed import Damaged, open_bytes

ENCODING = Option("encoding", "the encoding of text, such as cp1251 (default: detected)")

_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32-LE",
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
    codecs.BOM_UTF8: "UTF-8",
}
_UNDECODED = re.compile("[\udc00-\udcff]")
# What other code pages look like when read as Windows-1252: whole words of accented letters,
# capitals or symbols inside a word, and letters that Western languages hardly use.
_NOT_WESTERN = (
    "[À-ÿ]{4}|(?<![A-Za-zÀ-ÿ])[À-ÿ]{3}(?![A-Za-z])|[a-z][À-ÖØ-ÞŠŽŸ]|[\udc00-\udcff]"
    "|[a-zà-ÿ][¡-¬¯-³¶¹»-¿‰][a-zà-ÿ]|[†‡ƒ¤¦¨¬¯\u02c6\xb8]|[¼½¾][À-ÿ]|[À-ÿ][¡-¨±¶¼½¾¿]|ÿþ|þÿ"
)


def _keep_undecoded(error: UnicodeError) -> tuple[str, int]:
    """Like "surrogateescape", but for UTF-16 too, so that one bad line does not end a file."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("dlstore", _keep_undecoded)


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    #: The length of the byte-order mark.
    start: int = 0

    @classmethod
    def detect(cls, path: Path, options: Mapping[str, Any], blocks: int = 16) -> TextFile:
        """Finds the encoding, looking through at most `blocks` MiB for bytes outside ASCII."""
        with open_bytes(path) as file:
            head = file.read1(4096)  # type: ignore[attr-defined]
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return cls(path, encoding, len(mark))
        if encoding := options.get("encoding", ""):
            try:
                "".encode(encoding)
            except LookupError:
                raise SourceError(f"--encoding {encoding}: no such encoding") from None
            if (name := codecs.lookup(encoding).name) in ("utf-16", "utf-32"):
                raise SourceError(
                    f"{path}: no byte-order mark; pass --encoding {name}-le or --encoding {name}-be"
                )
            return cls(path, encoding)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise SourceError(f"{path}: a workbook or a zip file, not text; save it as CSV")
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > max(len(head) / 10, 8 * min(even, odd)):
            return cls(path, "UTF-16-LE" if odd > even else "UTF-16-BE")
        return cls(path, "Windows-1252" if _is_western(_non_ascii(path, blocks)) else "UTF-8")

    def open(self, newline: str | None = None) -> TextIO:
        file = open_bytes(self.path)
        file.read(self.start)
        return io.TextIOWrapper(file, self.encoding, errors="dlstore", newline=newline)

    def head(self, characters: int = _BLOCK) -> str:
        """The start of the text. Damage is left for the reading proper to report."""
        parts = []
        with self.open(newline="") as file, suppress(Damaged):
            while characters > 0 and (part := file.read(4096)):
                parts.append(part)
                characters -= len(part)
        return "".join(parts)

    def lines(self) -> Iterator[tuple[str, str] | BadEntry]:
        """Each line without its end, and its place."""
        head = self.head(1 << 16)
        # A stray CR is text, or records would fall out of step with a parallel file's lines.
        newline = "\r" if "\r" in head and "\n" not in head else "\n"
        number, prefix = 0, f"{self.path}, line "
        with self.open(newline) as file:
            try:
                for number, line in enumerate(file, 1):
                    if not line.isascii() and (cause := self.undecodable(line)):
                        yield BadEntry(f"{prefix}{number}", cause)
                    else:  # Joined files leave byte-order marks at the start of lines.
                        yield line.strip("\r\n").removeprefix("\ufeff"), f"{prefix}{number}"
            except Damaged as error:
                yield BadEntry(f"{prefix}{number + 1}", error.cause)

    def undecodable(self, text: str) -> str | None:
        """Why the text is not what the file holds, if that is so."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            return (
                f"byte 0x{ord(text[error.start]) & 0xFF:02x} is not {self.encoding}; name the "
                "file's encoding with --encoding, such as cp1252, cp1251, shift_jis or gbk"
            )
        return None


def encoding_notes(files: list[TextFile], options: Mapping[str, Any]) -> list[str]:
    """Owns up to guessed code pages, which no test can tell apart for certain."""
    guessed = [file for file in files if file.encoding == "Windows-1252"]
    if not guessed or options.get("encoding"):
        return []
    others = f" and {len(guessed) - 1:,} more" if len(guessed) > 1 else ""
    word = re.search(r"\w*[^\0-\x7f]\w*", guessed[0].head())
    example = f", as in {word[0][:40]!r}" if word else ""
    return [
        f"{guessed[0].path}{others}: not UTF-8, so read as Windows-1252{example}; "
        "if that is wrong, pass --encoding."
    ]


def encodings(files: list[TextFile]) -> str:
    return " and ".join(dict.fromkeys(file.encoding for file in files))


def _non_ascii(path: Path, blocks: int) -> bytes:
    """The first stretch of the file that is not ASCII."""
    with open_bytes(path) as file, suppress(Damaged):
        for _ in range(blocks):
            block = file.read(_BLOCK)
            if not block.isascii():
                return block + file.readline(_BLOCK)
            if not block:
                break
    return b""


def _is_western(sample: bytes) -> bool:
    """Whether the bytes are not UTF-8, and read well as Windows-1252."""
    as_utf8 = sample.decode("utf-8", "dlstore")
    if not _UNDECODED.search(as_utf8):
        return False
    invalid = len(_UNDECODED.findall(as_utf8))
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - invalid
    odd = len(re.findall(_NOT_WESTERN, sample.decode("cp1252", "dlstore")))
    return 100 * (valid + odd) < invalid
