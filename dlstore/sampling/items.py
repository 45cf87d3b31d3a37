"""What a schedule puts in order."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from dlstore._core import Ticket
from dlstore.values.indices import Indices, Selection
from dlstore.views import columns
from dlstore.wrappers import Member, Ordered, contents, for_ordering


class Items:
    """The samples of any dataset with a length. A subclass may stand for batches of them."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._contents = dataset, contents(dataset, to_keep=True)
        self._describe(for_ordering(dataset))

    def _describe(self, ordered: Ordered) -> None:
        self.view, self.digest, self.size = ordered
        self.count = len(self.view)
        self.on_disk = not self.view.core.in_memory
        self.sessions = self.view.sessions
        #: Of all the stores that it draws on.
        self.stored_size = (
            sum(shard.file_size for shard in self.view.shards) if self.sessions else 0
        )
        #: The bytes that are read for one. `size`, which orders depend on, may be a guess.
        self.read_size = self.view.mean_record_size

    def renewed(self, thoroughly: bool) -> "Items":
        """Itself, unless the dataset has another length or, if asked for, other contents."""
        is_same = len(self._dataset) == self.count
        if is_same and (not thoroughly or contents(self._dataset) == self._contents):
            return self
        return Items(self._dataset)

    def prefetch(self, indices: Indices, key: int, keep: int) -> Ticket:
        """Starts to read the records that `indices` stand for in the order with this key."""
        return self.view.core.prefetch(indices, keep)

    def collect(
        self, read: Callable[[Any, Any], NDArray[Any] | None], indices: Selection
    ) -> NDArray[Any] | None:
        """Has `read` give a value for each sample of each innermost dataset, or else None."""

        def read_piece(piece: Any) -> NDArray[Any] | None:
            assert isinstance(piece.view, Member)
            return read(piece.view.dataset, piece.indices)

        return columns.collect(self.view, None, indices, read_piece)
