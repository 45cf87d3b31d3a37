"""Three sources of random documents, and the work that a side is given."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROW, BATCH = 4096, 8
WEIGHTS = {"web": 0.6, "code": 0.3, "books": 0.1}
PADDING, END = 0, 1
#: The tokens of the n-th source, counted from 1, are from n * BAND to (n + 1) * BAND.
BAND = 16_000
#: A larger source repeats a block of this many documents, so that it is quick to write.
BLOCK = 1_000_000


def log_normal(count: int, median: int, seed: int) -> np.ndarray:
    """None is longer than a row, since the peers' best fit refuses or drops those."""
    lengths = np.random.default_rng(seed).lognormal(np.log(median), 1, count)
    return lengths.round().clip(2, ROW).astype(np.int32)


@dataclass(frozen=True)
class Corpus:
    documents: int  # the sources share them by their weights
    median: int

    def blocks(self, source: str) -> int:
        return max(1, round(self.documents * WEIGHTS[source]) // BLOCK)

    @functools.cache  # noqa: B019
    def block(self, source: str) -> tuple[np.ndarray, np.ndarray]:
        """Its tokens and its lengths. Each document's last token is END."""
        number = 1 + list(WEIGHTS).index(source)
        count = min(BLOCK, round(self.documents * WEIGHTS[source]))
        lengths = log_normal(count, self.median, number)
        random = np.random.default_rng(number)
        tokens = random.integers(number * BAND, (number + 1) * BAND, lengths.sum(), np.uint16)
        tokens[lengths.cumsum() - 1] = END
        return tokens, lengths

    def split(self, source: str) -> list[np.ndarray]:
        """The documents of a block."""
        tokens, lengths = self.block(source)
        ends = lengths.cumsum().tolist()
        return [tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@dataclass(frozen=True)
class Job:
    folder: Path  # the side's copy of the corpus
    cache: Path  # empty at first
    strategy: str = "concat"


def with_bounds(tokens: np.ndarray) -> dict[str, np.ndarray]:
    """Positions and segments, from where END is, for the peers that give neither."""
    is_first = np.empty(tokens.shape, bool)
    is_first[:, 0] = True
    np.equal(tokens[:, :-1], END, out=is_first[:, 1:])
    starts = np.flatnonzero(is_first).astype(np.int32)
    lengths = np.diff(starts, append=tokens.size)
    positions = np.arange(tokens.size, dtype=np.int32) - starts.repeat(lengths)
    segments = np.arange(len(starts), dtype=np.int32).repeat(lengths)
    shape = tokens.shape
    return {
        "tokens": tokens,
        "positions": positions.reshape(shape),
        "segments": segments.reshape(shape),
    }
