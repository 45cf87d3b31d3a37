"""The records: each is one of a pool of contents, and then its number in eight bytes."""

import random
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.bucket.rows import Data

NOISE_POOL = 499


class Records:
    def __init__(self, data: Data) -> None:
        self.count = data.count
        if data.photos:
            self.pool = [path.read_bytes() for path in sorted(data.photos.glob("*/*"))]
        else:
            noise = random.Random(0)
            self.pool = [noise.randbytes(data.record_bytes - 8) for _ in range(NOISE_POOL)]

    def __iter__(self) -> Iterator[bytes]:
        for number in range(self.count):
            yield self.pool[number % len(self.pool)] + number.to_bytes(8, "little")

    def check(self, values: Sequence[bytes]) -> np.ndarray:
        """Compares every byte, and returns the records' numbers."""
        pool, numbers = self.pool, [int.from_bytes(value[-8:], "little") for value in values]
        for number, value in zip(numbers, values, strict=True):
            content = pool[number % len(pool)]
            # This compares without a copy, and far faster than == does on a memoryview.
            if len(value) != len(content) + 8 or not content.startswith(memoryview(value)[:-8]):
                raise AssertionError(f"record {number} is wrong")
        return np.array(numbers)
