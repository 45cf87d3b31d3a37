"""One iteration over a rank's samples."""

import sys
from collections.abc import Iterator
from operator import length_hint

from dlstore.sampling.looks import Watched
from dlstore.sampling.plan import Place, Plan
from dlstore.sampling.read_ahead import ReadAhead, Samples


class Pass(Watched):
    """Samples that were only taken ahead do not count in `place`; `consume` makes them count."""

    def __init__(
        self, plan: Plan, start: Place, read_ahead: ReadAhead, infinite: bool, look: int
    ) -> None:
        super().__init__(look)
        self.plan, self.start = plan, start
        self.read_ahead = read_ahead
        self._is_endless = infinite
        self._end = sys.maxsize if infinite else plan.length(start)
        #: It gets an item at a rewind. Whoever holds samples that were taken ahead must drop them.
        self.rewinds: list[None] = []
        self._drawing: list[int] = []
        self._taken = self._consumed = start.consumed
        self._undrawn: Iterator[int] = iter(())
        self.ended = False
        self.is_passed_on = False  # whether the next pass has been given its read-ahead

    @property
    def remaining(self) -> int:
        """The samples still to be taken; about `sys.maxsize` in an endless pass."""
        return 0 if self.ended else max(self._end - self._taken, 0)

    @property
    def place(self) -> Place:
        return self.start._replace(consumed=self._consumed - length_hint(self._undrawn))

    @property
    def exhausted(self) -> bool:
        return self.ended or self.place.consumed >= self._end

    @property
    def used(self) -> int:
        return self.place.consumed - self.start.consumed

    def ready(self, count: int) -> bool:
        """Whether `take(count)` would return without waiting for the disk."""
        return not self.remaining or self.read_ahead.ready(min(count, self.remaining))

    def take(self, count: int) -> Samples:
        """The next `count` samples, once they are read; fewer only at the end of the pass."""
        count = min(count, self.remaining)
        draw = self.read_ahead.take(count)
        self._taken += count
        return draw

    def consume(self, count: int) -> None:
        """Reports that `count` more samples have been handed over."""
        self._consumed += count

    def rewind(self, plan: Plan, read_ahead: ReadAhead) -> None:
        """Goes on in another order, from the last sample that was handed over."""
        self._taken = self._consumed = self.place.consumed
        self._drawing.clear()
        self.read_ahead.cancel()
        self.plan, self.read_ahead = plan, read_ahead
        self._end = sys.maxsize if self._is_endless else plan.length(self.start)
        self.rewinds[:] = [None]

    def finish(self) -> None:
        """Reports that the last batch has been handed over, even if samples are left."""
        self.ended = True

    def close(self, is_complete: bool = False) -> None:
        """Stops the reads of an abandoned pass."""
        super().close(is_complete)
        if not self.exhausted:
            self.read_ahead.cancel()

    def runs(self) -> Iterator[tuple[int, Iterator[int]]]:
        """Epochs with iterators of indices, which count as consumed as they are drawn."""
        try:
            while self.remaining:
                draw = self.take(self.read_ahead.rest_of_chunk())
                self._drawing = draw.indices.tolist()
                self._undrawn = iter(self._drawing)
                self.consume(len(draw.indices))
                yield int(draw.epochs[0]), self._undrawn
            self.finish()
        finally:
            self.close(is_complete=self.ended)
