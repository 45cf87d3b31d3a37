"""`BucketBatchSampler`: batches of images of similar aspect ratio."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlstore.dataset import ArenaDataset, reader_of
from dlstore.pytorch.batch_sampler import BatchSampler
from dlstore.pytorch.sampler import Sampler
from dlstore.sampling import aspects
from dlstore.sampling.batches import Batches
from dlstore.sampling.items import Items
from dlstore.sampling.plan import Uneven
from dlstore.store.schema import Path
from dlstore.support.arguments import one_of, whole_number
from dlstore.support.callers import warn
from dlstore.support.text import listed
from dlstore.values.indices import Indices
from dlstore.values.kinds import Kind
from dlstore.views.base import hash_of
from dlstore.views.fields import WHOLE, name_of
from dlstore.views.reader import Reader
from dlstore.views.selection import Selected
from dlstore.views.shapes import shapes as read_shapes

_PIXELS, _MULTIPLE, _MAX_RATIO = 512 * 512, 64, 4.0
# `Items.collect` takes one item for each record.
_SIZE = np.dtype([("height", np.int64), ("width", np.int64)])


class BucketBatchSampler(BatchSampler):
    """Yields batches whose images all have the same bucket: the one nearest in aspect ratio.

    Every epoch has the same number of batches, with other members and in another order.

    Args:
        dataset: As for `Sampler`, like the arguments not listed here. `uneven`, `len` and
            `consumed` count batches.
        batch_size: The records in a batch. Each bucket may have one shorter batch.
        buckets: Pairs of height and width. By default they have at most `pixels` pixels, sides
            that `multiple` divides, and a long side of at most `max_ratio` times the short one.
        field: The one that holds the images. Leave it out where there is only one such.
        shapes: Each record's height and width, in place of reading them from `field`.
        upright: Go by the size after EXIF orientation, as `ops.ExifTranspose` gives it.
        drop_last: Leave out each bucket's short batch, whose records are others every epoch.
        shuffle: False goes bucket by bucket, and through each in the dataset's order.
    """

    _batches: "_Batches"

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        buckets: Iterable[Sequence[int]] | None = None,
        field: Hashable = WHOLE,
        *,
        pixels: int = _PIXELS,
        multiple: int = _MULTIPLE,
        max_ratio: float = _MAX_RATIO,
        shapes: ArrayLike | None = None,
        upright: bool = False,
        drop_last: bool = False,
        shuffle: bool = True,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Uneven = "pad",
        infinite: bool = False,
        window: int | str = "1GiB",
        group: Any = None,
    ) -> None:
        batch_size = whole_number("batch_size", batch_size, 1)
        shuffle = one_of("shuffle", shuffle, False, True)
        drop_last = one_of("drop_last", drop_last, False, True)
        upright = one_of("upright", upright, False, True)
        if buckets is None:
            self._sizes = aspects.make_buckets(pixels, multiple, max_ratio)
        elif (pixels, multiple, max_ratio) == (_PIXELS, _MULTIPLE, _MAX_RATIO):
            self._sizes = aspects.checked_buckets(buckets)
        else:
            raise ValueError("give buckets, or pixels, multiple and max_ratio to make them from")
        records = Items(dataset)
        if shapes is None:
            shapes = _read_sizes(records, field, upright)
        elif field is not WHOLE or upright:
            raise ValueError("give shapes, or field and upright to read them by")
        numbers = aspects.nearest_buckets(_checked_sizes(shapes, records.count), self._sizes)
        self._batches = _Batches(records, numbers, batch_size, drop_last, shuffle)
        self.sampler = Sampler(
            self._batches, shuffle, seed, rank, world_size, uneven, infinite, window, group=group
        )

    @property
    def buckets(self) -> tuple[aspects.Size, ...]:
        """The height and width of each, whether or not a record has it."""
        return self._sizes

    def bucket_of(self, index: int) -> aspects.Size:
        """The height and width of a record's bucket, and so of its batch."""
        return self._sizes[self._batches.bucket_number(whole_number("index", index, None))]


class _Batches(Batches):
    owner = "BucketBatchSampler"

    def __init__(
        self, records: Items, buckets: NDArray[Any], size: int, drop_last: bool, shuffle: bool
    ) -> None:
        self._counts = counts = np.bincount(buckets)
        self._starts, self._batch_size = np.cumsum(counts) - counts, min(size, records.count + 1)
        size = self._batch_size
        ends = self._starts + counts - (counts % size if drop_last else 0)
        cuts = [np.arange(start, end, size) for start, end in zip(self._starts, ends, strict=True)]
        super().__init__(records, buckets, np.concatenate([*cuts, [records.count]]), shuffle)
        self.digest = hash_of(self.digest, size)
        if drop_last and (unseen := counts[counts < size].sum()):
            warn(
                f"drop_last=True leaves out {unseen:,} of the {records.count:,} records in every "
                "epoch, since their buckets cannot fill one batch; use fewer buckets, as by a "
                "lower max_ratio, or a smaller batch_size"
            )

    def bucket_number(self, index: int) -> int:
        return int(self._buckets[index])

    def members(self, number: int, key: int) -> Indices:
        # What `drop_last` leaves out lies between a batch and the next cut.
        return super().members(number, key)[: self._batch_size]

    def spares(self, members: list[int], key: int, count: int) -> list[int]:
        """Others of the same bucket first, so that a batch seldom has a record twice."""
        bucket = self.bucket_number(members[0])
        if self._counts[bucket] == 1:  # a batch of one has a single bucket, whichever that is
            bucket = int(self._counts.argmax())
        start, length = self._starts[bucket], self._counts[bucket]
        places = (members[0] + np.arange(min(count + len(members), length))) % length
        others = self._by_bucket(key)[start + places]
        return [*others[~np.isin(others, members)].tolist(), *members]


def _read_sizes(records: Items, field: Hashable, upright: bool) -> Indices:
    found = records.collect(partial(_sizes_in, field, upright), np.arange(records.count))
    if found is None:
        raise TypeError("only a store has images to measure: give shapes= as an N x 2 array")
    return found.view(np.int64).reshape(-1, 2)


def _sizes_in(field: Hashable, upright: bool, store: Any, indices: Indices) -> NDArray[Any] | None:
    if not isinstance(store, ArenaDataset) or len((reader := reader_of(store)).view) != len(store):
        return None
    path = _only_image(reader) if field is WHOLE else reader.names.path(field)
    try:
        view = reader.view if _is_all(indices, len(store)) else Selected(reader.view, indices)
        found = read_shapes(view, path, upright)
    except Exception as error:
        if getattr(error, "index", None) is not None:
            error.add_note('ds[ds.shapes(field, on_error="skip")[:, 0] > 0] has the other records')
        raise
    first = _height_axis(found.shape[1], reader.kinds().get(path, Kind()))
    return np.ascontiguousarray(found[:, first : first + 2]).view(_SIZE)[:, 0]


def _is_all(indices: Indices, count: int) -> bool:
    return np.array_equal(indices, np.arange(count))


def _height_axis(axes: int, kind: Kind) -> int:
    layout = kind.layout
    if axes == 2 or (axes == 3 and layout is None):
        return 0
    if layout is None or len(layout.spatial) != 2 or len(str(layout)) != axes:
        raise ValueError(
            f"the field has {axes} axes, which are not those of an image; say which two are height "
            "and width with the dataset's kinds=, such as 'TCHW', or give shapes="
        )
    return len(layout.leading)


def _only_image(reader: Reader) -> Path:
    schema, kinds = reader.view.schema, reader.kinds()
    if not schema.has_fields:
        return ()
    images = []
    for path, leaf in schema.leaves():
        role = kinds.get(path, Kind()).role
        is_image = leaf.kind == "image" or path in reader.decoding.modes
        is_chosen = bool(reader.names.sample_paths(path))
        if is_chosen and (role == "image" or (is_image and not role)):
            images.append(path)
    if len(images) != 1:
        names = [name_of(reader.view, path) for path in images] or reader.names.stored
        raise TypeError(f"say which field has the images, with field=: {listed(names)}")
    return images[0]


def _checked_sizes(shapes: ArrayLike, count: int) -> Indices:
    found = np.asarray(shapes)
    if count == 0 and found.size == 0:
        return np.empty((0, 2), np.int64)
    if found.shape != (count, 2) or found.dtype.kind not in "iu":
        raise ValueError(
            f"shapes must hold a height and a width, as integers, for each of the {count} records, "
            f"but it has shape {found.shape} and dtype {found.dtype}"
        )
    if len(bad := np.flatnonzero(((found < 1) | (found > aspects.LARGEST_SIDE)).any(axis=1))):
        raise ValueError(
            f"record {bad[0]} has the size {tuple(found[bad[0]].tolist())}, which no image has; "
            f"leave out the {len(bad)} such records"
        )
    return found.astype(np.int64)
