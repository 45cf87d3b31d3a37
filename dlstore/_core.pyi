"""The C core. Nothing here is public."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[np.int64]
_Path: TypeAlias = tuple[Hashable, ...]
#: The text of a dtype, its item size, and a shape.
_ArrayType: TypeAlias = tuple[bytes, int, _Numbers]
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
    # `without` has, for each path, None or the keys to leave out of its dicts.
    def __new__(cls, *paths: _Path, without: tuple[frozenset[Any] | None, ...] = ...) -> Fields: ...

@final
class Ticket:
    @property
    def done(self) -> bool: ...
    @property
    def bytes_read(self) -> int: ...
    def wait(self) -> None: ...
    def cancel(self) -> None: ...

@final
class View:
    """See csrc/view/view.h. Indices may count from the end, unless they come in an array."""

    def __len__(self) -> int: ...
    @property
    def in_memory(self) -> bool: ...
    def indices(self, given: object, /) -> _Numbers:
        """Any sequence of integers, checked, as the array that the other methods take."""

    def name(self, index: int, /) -> str | None: ...
    def describe(self, index: int, /) -> str:
        """How an error about the record begins."""

    def survey(self, indices: _Numbers, /) -> bytes:
        """Pairs of int64: a record of each layout among these, and how many have that layout."""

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
    def shapes(self, indices: _Numbers, field: Fields, upright: bool, /) -> _Numbers:
        """A row for each record: its number of axes, or -1 where C cannot tell, and its shape."""

    def read_part(self, index: int, field: Fields, offset: int, size: int, /) -> tuple[bytes, int]:
        """Some bytes of an image or bytes field, and the size of the whole."""

    def read_box(
        self, index: int, field: Fields, start: list[int], count: list[int], /
    ) -> NDArray[Any]: ...
    def fetch(self, indices: _Numbers, /) -> int:
        """Brings records into the page cache, and returns how many bytes that took."""

    def prefetch(self, indices: _Numbers, keep: int = 0, /) -> Ticket:
        """`keep` is the bytes that the cache of remote pages may take in before they are used."""

    # Only for shards.
    def header(self, shard: int, /) -> tuple[Any, ...]: ...
    def document(self, shard: int, section: str, /) -> Any: ...
    def read_section(
        self, shard: int, section: str, offset: int, out: NDArray[np.uint8], /
    ) -> None: ...
    def fetch_sections(self, parts: list[tuple[int, str, int, int]], /) -> None:
        """Each is a shard, a section, an offset and a size."""

    def opening(self, shard: int, /) -> bytes: ...
    def contents(self, shard: int, /) -> bytes: ...
    def recheck(self, shard: int, first_page: int, sound: NDArray[np.bool_], /) -> None: ...

@final
class Session:
    """See csrc/remote/session.h. Objects are known by number."""

    def __new__(cls, cache: object, counts: int, key: int, patience_ns: int, /) -> Session: ...
    @property
    def room(self) -> int: ...
    @property
    def counts_number(self) -> int: ...
    def add(self, name: bytes, /) -> int: ...
    def read(self, numbers: tuple[int, ...], offset: int, size: int, /) -> list[bytearray]: ...
    def size(self, number: int, /) -> int:
        """-1 until some of it has been read."""

    def counts(self) -> tuple[int, ...]: ...
    def add_wait(self, nanoseconds: int, /) -> None: ...

def open_cache(disk: int, size: int, keeps_size: bool, memory: int, spare_size: int, /) -> object:
    """See csrc/remote/cache.h."""

def cache_trouble(cache: object, /) -> int: ...
def start_fetching(
    library: bytes, signer: Callable[[int, int, bool], tuple[Any, ...]], /
) -> None: ...
def stop_signing() -> None: ...
def open_shards(files: tuple[tuple[Any, ...], ...], access: int, verifies: bool, /) -> View:
    """A file is a path and a descriptor to open instead, or else -1; or a session, the number of
    an object, and the other members of a dls_remote_store."""

def narrow(source: View, paths: tuple[_Path, ...], /) -> View: ...
def select_range(source: View, start: int, step: int, count: int, /) -> View: ...
def select_indices(source: View, indices: _Numbers, /) -> tuple[View, _Numbers]: ...
def concatenate(*sources: View) -> View: ...
def windows(
    source: View, path: _Path, stretches: list[Any], stride: int, window: _ArrayType, /
) -> View:
    """A stretch is a `dlstore.views.offsets.Stretch`."""

def pack(
    source: View,
    fields: tuple[tuple[Hashable, int, _Path, _ArrayType, bytes], ...],
    stretches: list[Any],
    pieces: _Numbers | None,
    row_starts: _Numbers | None,
    longest: int,
    /,
) -> View:
    """See csrc/view/kinds.h. A field is its key, role, path, type and padding."""

def best_fit(lengths: _Numbers, row_length: int, /) -> tuple[_Numbers, _Numbers]: ...

#: The forks, the root, the number of sources and a key; see csrc/order/mixture.h.
_Tree: TypeAlias = tuple[_Numbers, int, int, int]

def mixture_sources(tree: _Tree, positions: _Numbers, /) -> _Numbers:
    """Two rows: each position's source, and how many samples that has given before."""

def mixture_counts(tree: _Tree, position: int, /) -> _Numbers: ...
def shuffle_each(keys: _Numbers, counts: _Numbers, draws: _Numbers, /) -> _Numbers:
    """For each, the record at that draw from so many, which are shuffled anew for each round."""

def join(
    sources: tuple[View, ...], is_dict: bool, fields: tuple[tuple[Hashable, int, _Path], ...], /
) -> View:
    """A field is its key, the number of its source, and its path there."""

def rows(data: NDArray[np.uint8], count: int, row: _ArrayType, /) -> View: ...

class Indexable:
    """Whatever is not an integer goes to the subclass's `_index_by_other`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def _attach(
        self,
        view: View,
        fields: Fields | None,
        on_image: _OnImage,
        copies: bool,
        finish: Callable[[Any], Any] | None,
        /,
    ) -> None: ...
    def _detach(self) -> None: ...

@final
class Gather:
    """`fields` are those to copy, then the pipelines' inputs. `copies` are empty batches."""

    def __new__(
        cls,
        view: View,
        fields: Fields,
        copies: tuple[NDArray[Any], ...],
        pipelines: tuple[Pipeline, ...],
        /,
    ) -> Gather: ...
    def run(self, indices: _Numbers, /) -> list[Any]: ...

@final
class Pool:
    def __new__(cls, threads: int, /) -> Pool: ...

@final
class Task:
    """Some batches under way on a pool. Dropping it stops it.

    An output is an array with a row for each sample or, if it has a batch step, its dtype.
    """

    def __new__(
        cls,
        pool: Pool,
        gather: Gather,
        indices: _Numbers,
        epochs: _Numbers,
        positions: _Numbers,
        sizes: _Numbers,
        seed: int,
        piece: int,
        is_read_ahead: bool,
        outputs: tuple[Any, ...],
        /,
    ) -> Task: ...
    def wait(self) -> list[tuple[int, int, int]]:
        """Returns the sample, pipeline and random key of all that needs Pillow."""

    def keys(self) -> NDArray[np.uint64]:
        """For each pipeline, the random key of each sample."""

    def put(self, sample: int, output: int, array: NDArray[Any], /) -> None: ...
    def take(self) -> list[list[Any]]:
        """For each output, its value in each batch. It works once."""

    def cancel(self) -> None: ...
    def costs(self) -> tuple[int, int, int, int, int, bool]:
        """Nanoseconds in I/O, decoding and all; bytes read and made ragged; if any was cold."""

@final
class Pipeline:
    def __new__(
        cls,
        fields: list[Any],
        chains: list[Any],
        kernels: str,
        foreground: int,
        record_count: int,
        /,
    ) -> Pipeline: ...
    @property
    def kernels(self) -> str: ...
    def run(
        self, values: tuple[NDArray[Any] | bytes, ...], key: int, /
    ) -> list[NDArray[Any]] | int:
        """One sample's outputs, or the number of a field that needs Pillow."""

    def run_batch(self, *arrays: NDArray[Any]) -> Any:
        """What the first chain's batch step makes of them."""

def is_sound_image(file: bytes, everything: bool, /) -> bool | None:
    """See dls_image_check. None where only Pillow can tell."""

def mix(
    batch: NDArray[Any],
    dtype: str,
    height: int,
    is_reversed: bool,
    shares: NDArray[np.float64],
    boxes: _Numbers,
    first_line: int,
    lines: int,
    /,
) -> None:
    """See csrc/media/mix.h. The batch's axes are samples, lines, pixels and their items."""

def order_records(order: tuple[Any, ...], first: int, stride: int, length: int, /) -> _Numbers: ...
def order_draws(order: tuple[Any, ...], strata: _Numbers, /) -> _Numbers: ...
def order_window(order: tuple[Any, ...], position: int, /) -> tuple[int, int]: ...
def order_slots(order: tuple[Any, ...], first: int, length: int, /) -> _Numbers: ...
def length_buckets(lengths: NDArray[Any], /) -> tuple[NDArray[Any], _Numbers, NDArray[Any]]: ...
def sort_by_bucket(buckets: NDArray[Any], count: int, key: int | None, /) -> NDArray[Any]: ...
def balanced_sums(classes: NDArray[Any], count: int, /) -> NDArray[Any]: ...

@final
class Mapping:
    """A file, mapped writable and shared. It holds no descriptor."""

    def __new__(cls, descriptor: int, size: int, /) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def memory_file() -> int:
    """The descriptor of a new, empty memfd."""

def sealed_copy(contents: bytes, /) -> int:
    """That of one which holds these bytes, and cannot be changed."""

def keep_freed_memory() -> None:
    """Has malloc keep what is freed, for this process to use again."""

def stream_copy(to: NDArray[Any], source: NDArray[Any], /) -> None:
    """Copies the bytes of one contiguous array to another, without bringing that into the cache."""
