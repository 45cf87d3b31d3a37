"""The C core. Nothing here is public."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[np.int64]
_Path: TypeAlias = tuple[Hashable, ...]
_Output: TypeAlias = tuple[np.dtype[Any], tuple[int | None, ...] | None]
_Input: TypeAlias = tuple[_Path, int, tuple[int | None, ...] | None]
_OnImage: TypeAlias = Callable[[bytes, str], object] | None

def io_backend() -> Literal["io_uring", "threads"]: ...
def io_uring_errno() -> int:
    """0 where io_uring works, or else why it was refused."""

def decode_key(key: bytes, /) -> Hashable: ...
def check_storable(record: object, trail: list[Hashable], /) -> None: ...

@final
class Writer:
    """On a refusal, `trail` gets the steps to the value at fault, innermost first."""

    def __new__(cls, path: bytes, destination: int, compresses: bool, /) -> Writer: ...
    def add(self, record: object, origin: int, name: bytes, trail: list[Hashable], /) -> None: ...
    def commit(
        self,
        manifest: object,
        metadata: object,
        link_root: bytes,
        place: tuple[bytes, int, int],
        trail: list[Hashable],
        /,
    ) -> None: ...
    def count(self) -> int: ...
    def size(self) -> int: ...
    def descriptor(self) -> int: ...

@final
class Fields:
    def __new__(cls, *paths: _Path) -> Fields: ...

@final
class Ticket:
    @property
    def done(self) -> bool: ...
    @property
    def bytes_read(self) -> int: ...
    def wait(self) -> None: ...
    def cancel(self) -> None: ...

@final
class Arena:
    """Open stores. A file is a path, and a descriptor to open instead or else -1."""

    def __new__(
        cls, files: tuple[tuple[bytes, int], ...], access: int, verifies: bool, /
    ) -> Arena: ...
    def __len__(self) -> int: ...
    @property
    def in_memory(self) -> bool: ...
    def shard(
        self, number: int, /
    ) -> tuple[
        int, int, int, int, int, bytes, bytes, int, int, dict[str, tuple[int, int]], int
    ]: ...
    def document(self, shard: int, section: str, /) -> Any: ...
    def read_section(
        self, shard: int, section: str, offset: int, out: NDArray[np.uint8], /
    ) -> None: ...
    def recheck(self, shard: int, first_page: int, sound: NDArray[np.bool_], /) -> None: ...
    def name(self, index: int, /) -> bytes: ...
    def describe(self, index: int, /) -> str:
        """How an error about the record begins."""

    def values(
        self,
        indices: _Numbers,
        fields: Fields | None,
        on_image: _OnImage,
        copies: bool,
        on_array: Callable[[NDArray[Any]], object] | None = None,
        on_link: Callable[[bytes, int, int, str], object] | None = None,
        /,
    ) -> list[Any]: ...
    def columns(
        self,
        indices: _Numbers,
        fields: Fields,
        on_image: _OnImage,
        copies: bool,
        on_array: Callable[[NDArray[Any]], object] | None = None,
        /,
    ) -> list[list[Any]]: ...
    def buffer(self, index: int, field: Fields, /) -> memoryview:
        """Raises KeyError where the record has no bytes there; `shape` does where no array."""

    def shape(self, index: int, field: Fields, /) -> tuple[int, ...]: ...
    def read_box(
        self, index: int, field: Fields, start: list[int], count: list[int], /
    ) -> NDArray[Any]: ...
    def fetch(self, indices: _Numbers, /) -> int:
        """Brings records into the page cache, and returns how many bytes that took."""

    def prefetch(self, indices: _Numbers, /) -> Ticket: ...
    def windows(
        self,
        path: _Path,
        records: _Numbers | None,
        row_ends: _Numbers,
        stride: int,
        dtype: bytes,
        item_size: int,
        shape: _Numbers,
        /,
    ) -> Arena: ...

class Records:
    """Indexing. Whatever is not an integer goes to the subclass's `_index_by_other`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    @property
    def _arena(self) -> Arena: ...
    def _attach(self, arena: Arena, selection: tuple[int, int, int] | _Numbers, /) -> None: ...
    def _configure(
        self,
        fields: Fields | None,
        on_image: _OnImage,
        copies: bool,
        finish: Callable[[Any], Any] | None,
        /,
    ) -> None: ...
    def _detach(self) -> None: ...
    def _locate(self, positions: object, /) -> _Numbers:
        """The arena's numbers for these positions in the dataset."""

@final
class Gather:
    """A plan for batches. Its outputs are the copies, then those of each stage."""

    def __new__(
        cls,
        arena: Arena,
        copies: tuple[tuple[_Path, _Output], ...],
        stages: tuple[tuple[Pipeline, tuple[_Input, ...], tuple[_Output, ...]], ...],
        /,
    ) -> Gather: ...
    def run(self, indices: _Numbers, /) -> list[NDArray[Any]]: ...

@final
class Pool:
    def __new__(cls, threads: int, /) -> Pool: ...

@final
class Task:
    """A gather under way on a pool. Dropping it stops it."""

    def __new__(
        cls,
        pool: Pool,
        gather: Gather,
        indices: _Numbers,
        epochs: _Numbers,
        positions: _Numbers,
        seed: int,
        piece: int,
        outputs: tuple[NDArray[Any] | None, ...],
        /,
    ) -> Task: ...
    def wait(self) -> list[tuple[int, int, int]]:
        """Returns the sample, stage and random key of all that needs Pillow."""

    def cancel(self) -> None: ...
    def take_ragged(self, output: int, /) -> list[Any]: ...
    def times(self) -> tuple[int, int, int, int]:
        """Nanoseconds in I/O, in decoding and in all, and the bytes of the store that were used."""

@final
class Pipeline:
    def __new__(cls, fields: list[Any], chains: list[Any], portable: bool, /) -> Pipeline: ...
    @property
    def kernels(self) -> str: ...
    def run(
        self, values: tuple[NDArray[Any] | bytes, ...], key: int, /
    ) -> list[NDArray[Any]] | None: ...

def pad_sequences(
    arrays: tuple[NDArray[Any], ...], fill: bytes, on_the_left: bool, out: NDArray[Any], /
) -> None: ...
def order_records(order: tuple[Any, ...], first: int, stride: int, length: int, /) -> _Numbers: ...
def order_window(order: tuple[Any, ...], position: int, /) -> tuple[int, int]: ...
def order_slots(order: tuple[Any, ...], first: int, length: int, /) -> _Numbers: ...
