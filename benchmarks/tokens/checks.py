"""What every side's rows must be."""

import functools
import itertools

import numpy as np

from benchmarks.tokens.corpus import BAND, BATCH, END, PADDING, ROW, WEIGHTS, Corpus

Rows = dict[str, np.ndarray]


@functools.cache
def documents_of(corpus: Corpus) -> dict[bytes, int]:
    every = itertools.chain.from_iterable(map(corpus.split, WEIGHTS))
    return {document.tobytes(): number for number, document in enumerate(every)}


def check_rows(corpus: Corpus, strategy: str, rows: Rows) -> None:
    tokens = rows["tokens"].astype(np.uint16)
    require(tokens.shape[1:] == (ROW,) and len(tokens) % BATCH == 0, "the shape is wrong")
    documents, found = documents_of(corpus), []
    for at, row in enumerate(tokens):
        size = np.count_nonzero(row != PADDING)
        bounds = sorted({0, *(np.flatnonzero(row == END) + 1), size})
        for start, stop in itertools.pairwise(bounds):
            if strategy == "best_fit" or (start > 0 and stop < ROW):
                found.append(documents.get(row[start:stop].tobytes()))
            if "positions" in rows:
                positions = rows["positions"][at, start:stop]
                require(np.array_equal(positions, np.arange(stop - start)), "positions are wrong")
        if "positions" in rows:
            changes = np.flatnonzero(np.diff(rows["segments"][at, :size])) + 1
            require(changes.tolist() == bounds[1:-1], "segments are wrong")
    require(None not in found, "a document is cut, or is not in the corpus")
    require(found != sorted(found), "the documents are not shuffled")


def check_mixture(rows: Rows) -> None:
    """The margin allows for the sides that draw each row's source at random."""
    counts = np.bincount(rows["tokens"].ravel() // BAND, minlength=1 + len(WEIGHTS))[1:]
    shares = counts / counts.sum()
    require(np.allclose(shares, list(WEIGHTS.values()), atol=0.07), f"the shares are {shares}")


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)
