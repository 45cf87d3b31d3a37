"""Finds where a long JSON value ends. Parsing it would take many times its size in memory."""

from __future__ import annotations

import numpy as np

_QUOTE, _OPENING, _CLOSING = 1, 2, 3
_MARKS = {'"': _QUOTE, "[": _OPENING, "{": _OPENING, "]": _CLOSING, "}": _CLOSING}
_TABLE = bytes(_MARKS.get(chr(code), 0) for code in range(256))


class EndFinder:
    """Follows the quotes and brackets of one string, array or object."""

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
