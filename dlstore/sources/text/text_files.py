"""Opens text in whatever encoding it was saved."""

from __future__ import annotations

import codecs
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Doubt, Entry, Option, Source
from dlstore.sources.compressed import Damaged, open_bytes
from dlstore.sources.folders.named_files import NamedFiles
from dlstore.sources.folders.partitions import partitions, with_partition
from dlstore.sources.folders.parts import find_parts
from dlstore.sources.limits import LINE, TooLarge, joined
from dlstore.support.text import abridged

ENCODING = Option("encoding", "the encoding of text, such as cp1251 (default: detected)")

_BLOCK = 1 << 20
# UTF-32 is first, because its little-endian byte-order mark starts with UTF-16's.
_WIDE: tuple[str, ...] = ("UTF-32-LE", "UTF-32-BE", "UTF-16-LE", "UTF-16-BE")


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
    #: Whether the first bad entry will end the build.
    is_strict: bool = False

    @classmethod
    def detect(cls, path: Path, options: Mapping[str, Any], blocks: int = 16) -> TextFile:
        """Finds the encoding, looking through at most `blocks` MiB for bytes outside ASCII."""
        is_strict = options.get("on_error") == "fail"
        with open_bytes(path) as file:
            head = file.read1(4096)  # type: ignore[attr-defined]
        for encoding in (*_WIDE, "UTF-8"):
            if head.startswith(mark := "\ufeff".encode(encoding)):
                return cls(path, encoding, len(mark), is_strict)
        if encoding := options.get("encoding", ""):
            try:
                "".encode(encoding)
            except LookupError:
                raise SourceError(f"--encoding {encoding}: no such encoding") from None
            if (name := codecs.lookup(encoding).name) in ("utf-16", "utf-32"):
                raise SourceError(
                    f"{path}: no byte-order mark; pass --encoding {name}-le or --encoding {name}-be"
                )
            return cls(path, encoding, 0, is_strict)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise SourceError(f"{path}: a workbook or a zip file, not text; save it as CSV")
        return cls(path, _guess(path, head, blocks), 0, is_strict)

    def open(self, newline: str | None = None) -> TextIO:
        file = open_bytes(self.path)
        file.read(self.start)
        return io.TextIOWrapper(file, self.encoding, errors="dlstore", newline=newline)

    def head(self, characters: int = _BLOCK) -> str:
        """The start of the text. Damage is ignored here, and reported when the rows are read."""
        parts = []
        with self.open(newline="") as file, suppress(Damaged):
            while characters > 0 and (part := file.read(4096)):
                parts.append(part)
                characters -= len(part)
        return "".join(parts)

    def lines(self) -> Iterator[tuple[str, str] | BadEntry]:
        """Each line without its end, and its place."""
        head = self.head(1 << 16)
        # In a file with LFs, a lone CR ends no line, so parallel files stay aligned.
        newline = "\r" if "\r" in head and "\n" not in head else "\n"
        number, prefix = 0, f"{self.path}, line "
        with self.open(newline) as file:
            try:
                for number, line in enumerate(bounded_lines(file, newline), 1):
                    if not isinstance(line, str):
                        yield self.too_large(f"{prefix}{number}", line)
                    elif not line.isascii() and (cause := self.undecodable(line)):
                        yield BadEntry(f"{prefix}{number}", cause)
                    else:  # Joined files leave byte-order marks at the start of lines.
                        yield line.strip("\r\n").removeprefix("\ufeff"), f"{prefix}{number}"
            except Damaged as error:
                yield BadEntry(f"{prefix}{number + 1}", error.cause)

    def too_large(self, place: str, cause: object) -> BadEntry:
        """Raises where it can, since a first pass would go on to read all of an endless line."""
        if self.is_strict:
            raise SourceError(f"{place}: {cause}; --on-error skip leaves it out")
        return BadEntry(place, str(cause))

    def undecodable(self, text: str) -> str | None:
        """An error message if the text holds a byte that could not be decoded."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            return (
                f"byte 0x{ord(text[error.start]) & 0xFF:02x} is not {self.encoding}; name the "
                "file's encoding with --encoding, such as cp1252, cp1251, shift_jis or gbk"
            )
        return None


def bounded_lines(file: TextIO, ends: str) -> Iterator[str | TooLarge]:
    """Each line with its end, which is one of `ends`. One that is too large is passed over."""
    step = min(_BLOCK, LINE.most())

    def pieces(piece: str) -> Iterator[str]:
        yield piece
        while len(piece) == step and piece[-1] not in ends:
            yield (piece := file.readline(step))

    while line := file.readline(step):
        if len(line) == step:
            rest = pieces(line)
            try:
                line = joined("the line", rest)
            except TooLarge as error:
                yield error
                deque(rest, maxlen=0)
                continue
        yield line


class TextParts:
    """The files of a source in a text format, which are read one after another."""

    def __init__(
        self,
        paths: Sequence[Path],
        suffixes: Sequence[str],
        options: Mapping[str, Any],
        blocks: int = 16,
    ) -> None:
        self._options = options
        self.passed_over: Counter[str] = Counter()
        found = find_parts(paths, suffixes, options, self.passed_over)
        self.files = [TextFile.detect(path, options, blocks) for path in found]
        self._partitions = partitions(found, paths)

    def source(self, kind: str, read: Callable[[TextFile], Iterator[Entry | BadEntry]]) -> Source:
        """`kind` starts the summary, and `read` gives the entries of one file."""

        def entries() -> Iterator[Entry | BadEntry]:
            named = NamedFiles(self._options, notes)
            for file in self.files:
                entries = with_partition(read(file), self._partitions.get(file.path))
                yield from named.attach(entries, file.path)

        encodings = " and ".join(dict.fromkeys(file.encoding for file in self.files))
        notes = encoding_notes(self.files, self._options)
        return Source(
            f"{kind}, {encodings}",
            entries,
            passed_over=self.passed_over,
            notes=notes,
            may_hold_files="files" in self._options,
        )


def encoding_notes(files: list[TextFile], options: Mapping[str, Any]) -> list[str]:
    """A note that Windows-1252 was guessed, since other code pages can look like it."""
    guessed = [file for file in files if file.encoding == "Windows-1252"]
    if not guessed or options.get("encoding"):
        return []
    paths = abridged([file.path for file in guessed], 1)
    word = re.search(r"(?<!\w)\w*[^\0-\x7f]\w*", guessed[0].head())
    example = f", as in {word[0][:40]!r}" if word else ""
    note = f"{paths}: not UTF-8, so read as Windows-1252{example}"
    return [Doubt(f"{note}; if that is wrong, pass --encoding.")]


def _non_ascii(path: Path, blocks: int) -> bytes:
    """The first stretch of the file that is not ASCII."""
    with open_bytes(path) as file, suppress(Damaged):
        unbroken = 0
        for _ in range(blocks):
            block = file.read(_BLOCK)
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + len(block)
            if not block.isascii():
                return block + file.readline(_BLOCK)
            if not block or unbroken > LINE.most():
                break
    return b""


def _guess(path: Path, head: bytes, blocks: int) -> str:
    """Asks charset-normalizer, but only about encodings that the file could be in.

    It rules an encoding out for one bad byte, so given a free choice it reads damaged UTF-8 as
    UTF-16 or Windows-1252. Such a file must stay UTF-8, so that its bad lines are reported.
    """
    nuls = [head[i::4].count(0) for i in range(4)]
    if sum(nuls) > max(len(head) / 10, 16 * min(nuls)):
        # Symbols, escape codes or half of a character would count against the right byte order.
        # Byte 1 stays, since an emoji in UTF-32 is invalid without it.
        sample = re.sub(rb"[^\0\1\w\s]", b" ", head[: len(head) & ~1])
        names, threshold = _WIDE, 10.0
    elif _is_mostly_utf8(sample := _non_ascii(path, blocks)):
        return "UTF-8"
    else:
        # It scores only a few short stretches, so it gets the words outside ASCII. It would reject
        # long compounds if they were not split, and "£3" without plain words in between.
        words = dict.fromkeys(re.findall(rb"[A-Za-z\0\x80-\xff]{1,20}", sample))
        sample = b"".join([word + b" word " for word in words if not word.isascii()][:300])
        names, threshold = ("Windows-1252",), 0.3
    from charset_normalizer import from_bytes

    best = from_bytes(sample, threshold=threshold, cp_isolation=list(names)).best()
    return next((name for name in names if best == name), "UTF-8")


def _is_mostly_utf8(sample: bytes) -> bool:
    """Windows-1252 forms a valid UTF-8 character only by rare chance."""
    text = sample.decode("utf-8", "ignore")
    valid = len(text) - len(text.encode("ascii", "ignore"))
    return 100 * valid >= len(sample) - len(text.encode())
