"""Reads JSON a value at a time, so that a document may be larger than memory.

ijson is no substitute: it rejects NaN, alters unpaired surrogates and gives no line numbers.
"""

from __future__ import annotations

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry
from dlstore.sources.limits import TooLarge, joined, out_of_memory
from dlstore.sources.text.text_files import TextFile

_CHUNK = 1 << 18
# The end of a longer value is found before it is parsed again.
_LONG = 1 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
# This near the buffer's end, a token such as "-Infinity" or a number may be cut short.
_MARGIN = 16
_QUOTE, _OPENING, _CLOSING = 1, 2, 3
_MARKS = {'"': _QUOTE, "[": _OPENING, "{": _OPENING, "]": _CLOSING, "}": _CLOSING}
_TABLE = bytes(_MARKS.get(chr(code), 0) for code in range(256))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice, so one value would be lost")
    return members


STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats)
_LENIENT = json.JSONDecoder()


def explain(error: ValueError | RecursionError) -> str:
    """Why text is not JSON, without the position."""
    if isinstance(error, RecursionError):
        return "JSON nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    reason = error.msg.removesuffix(" at").removesuffix(" starting")
    return (
        f"not valid JSON: {reason[0].lower()}{reason[1:]} at {repr(found) if found else 'the end'}"
    )


class JsonStream:
    """A cursor in a JSON document. Bad syntax ends the reading with a `SourceError`."""

    def __init__(self, file: TextFile) -> None:
        self._file, self._reader = file, file.open()
        self._text, self._at = "", 0
        self._line, self._counted = 1, 0
        #: What is left of a value that was too large.
        self._unread: Iterator[str] = iter(())
        #: The text of the last value read.
        self.raw = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def place(self) -> str:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return f"{self._file.path}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        place = self.place()
        try:
            value, cause = self._decode()
        except TooLarge as error:
            cause = str(error)
        if cause:
            raise BadEntry(place, cause).error()
        return value

    def items(self) -> Iterator[Entry | BadEntry]:
        """The items of the array that starts here."""
        for number in self._between("[", "]"):
            place = f"{self.place()}, item {number}"
            try:
                value, cause = self._decode()
            except TooLarge as error:
                yield self._file.too_large(place, error)
                deque(self._unread, maxlen=0)
            else:
                yield BadEntry(place, cause) if cause else Entry(value, place)

    def keys(self) -> Iterator[str]:
        """The keys of the object that starts here. The caller reads the value after each."""
        seen = set()
        for _ in self._between("{", "}"):
            if self.peek() != '"':
                raise self._expected("a key")
            key = self.value()
            if key in seen:
                raise SourceError(f"{self.place()}: the key {key!r} comes twice")
            seen.add(key)
            self._take(":")
            yield key

    def finish(self) -> None:
        if self.peek():
            raise SourceError(
                f"{self.place()}: more text after the end of the JSON value; "
                "for a value on each line, pass --format jsonl"
            )

    def _between(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        number = 0
        while self.peek() != closing:
            if number:
                self._take(",")
                if self.peek() == closing:  # a trailing comma is harmless
                    break
            number += 1
            yield number
        self._take(closing)

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise self._expected(repr(character))
        self._at += 1

    def _expected(self, what: str) -> SourceError:
        found = self._text[self._at : self._at + 20].partition("\n")[0]
        where = repr(found) if found else "the end of the file"
        return SourceError(f"{self.place()}: not valid JSON: expecting {what} at {where}")

    def _decode(self) -> tuple[Any, str | None]:
        """The value that starts here, and why it is a bad row, if it is one."""
        decoder, cause = STRICT, None
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos + _MARGIN > len(self._text) or error.msg.startswith("Unterminated")
                if not (cut and self._read_on()):
                    # In Shift JIS or GBK, the second byte of a character can be a backslash.
                    self._at, near = error.pos, self._text[max(error.pos - 1, 0) : error.pos + 2]
                    cause = self._file.undecodable(near) or explain(error)
                    raise SourceError(f"{self.place()}: {cause}") from None
            except MemoryError:
                raise SourceError(f"{self.place()}: {out_of_memory('the value')}") from None
            except (ValueError, RecursionError) as error:
                if decoder is _LENIENT:
                    raise SourceError(f"{self.place()}: {explain(error)}") from None
                decoder, cause = _LENIENT, explain(error)
            else:
                if end + _MARGIN <= len(self._text) or not self._read_on():
                    break
        self.raw, self._at = self._text[self._at : end], end
        return value, cause or (None if self.raw.isascii() else self._file.undecodable(self.raw))

    def _read_on(self) -> bool:
        """Takes in more of the value that starts here, and all of a long one."""
        if (held := len(self._text) - self._at) < _LONG:
            return self._read_more()
        self.place()
        line, self._unread = self._line, self._pieces()
        value = joined("the value", self._unread)
        self._read_more()
        self._text = value + self._text[self._at :]
        self._line, self._at, self._counted = line, 0, 0
        return len(self._text) > held

    def _pieces(self) -> Iterator[str]:
        """The text of the value that starts here. The cursor moves past each piece."""
        finder, length = EndFinder(), None
        while length is None and (self._at < len(self._text) or self._read_more()):
            piece = self._text[self._at :]
            piece = piece[: (length := finder.find(piece))]
            self._at += len(piece)
            yield piece

    def _read_more(self) -> bool:
        # A value is parsed again after each read, so doubling keeps the total time linear.
        more = self._reader.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self.place()
            self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(more)


class EndFinder:
    """Finds where a long value ends by its quotes and brackets. Parsing takes far more memory."""

    def __init__(self) -> None:
        self._depth, self._in_string, self._in_escape = 0, False, False

    def find(self, piece: str) -> int | None:
        """How much of the next piece of text belongs to the value, if it ends there."""
        data = piece.encode("ascii", "replace")  # a byte for each character
        data = b" " + data[1:] if self._in_escape else data
        data = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        self._in_escape = data.endswith(b"\\")
        codes = np.frombuffer(data.translate(_TABLE), np.uint8)
        if not len(places := np.flatnonzero(codes != 0)):
            return None
        marks = codes[places]
        in_string = np.logical_xor.accumulate(marks == _QUOTE) ^ self._in_string
        steps = (marks == _OPENING).astype(np.int8) - (marks == _CLOSING)
        depths = self._depth + np.cumsum(steps * ~in_string)
        self._depth, self._in_string = int(depths[-1]), bool(in_string[-1])
        ends = places[(depths <= 0) & ~in_string]
        return int(ends[0]) + 1 if len(ends) else None
