"""`Loader`: its arguments, and what it is made of."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from dlstore import _core, wrappers
from dlstore.batches.collation import collate
from dlstore.loader.delivery import Delivery
from dlstore.loader.indices import BatchSampler, IndexSource
from dlstore.loader.makers import choose_maker
from dlstore.loader.queue import BatchQueue, Maker
from dlstore.loader.scheduled import Scheduled, ScheduleSampler
from dlstore.loader.stats import Meter, Stats
from dlstore.loader.supplied import Supplied
from dlstore.loader.threads import Threads
from dlstore.ops.binding import Ops
from dlstore.sampling.plan import Shuffle, Uneven
from dlstore.sampling.schedule import Schedule
from dlstore.support import resources
from dlstore.support.arguments import one_of, whole_number
from dlstore.values.tensors import has_torch


class Loader:
    """Iterates over batches, which threads make ahead. It stands in for torch's DataLoader.

    Args:
        dataset: A store, torch's wrappers around stores, or any map-style dataset.
        shuffle, seed, rank, world_size, uneven, infinite, window: As for `Sampler`. Unshuffled,
            the data is split among ranks only if `world_size` is given.
        sampler, batch_sampler: Decide the order instead, and are never split again.
        collate_fn: Gets the list of a batch's samples.
        ops: For each field or tuple of fields, a list of `dlstore.ops`; for bare records, a list.
        threads: By default the usable cores, shared among the ranks on the machine.
        pin_memory: Gather into pinned memory.
        device: Copy batches there ahead of their use.
        output: "torch" or "numpy", which is the default only where torch is not installed.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: Shuffle = False,
        seed: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Uneven = "pad",
        infinite: bool = False,
        window: int | str = "1GiB",
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        ops: Ops | None = None,
        threads: int | None = None,
        pin_memory: bool = False,
        device: Any = None,
        output: Literal["torch", "numpy"] | None = None,
    ) -> None:
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
            raise TypeError(f"Loader needs a dataset with a length, not {type(dataset).__name__}")
        if isinstance(dataset, str | bytes):
            raise TypeError(f"Loader takes a dataset, such as ArenaDataset({dataset!r})")
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"collate_fn must be callable, not {type(collate_fn).__name__}")
        if batch_sampler is None:
            batch_size = whole_number("batch_size", 1 if batch_size is None else batch_size, 1)
        elif batch_size not in (None, 1) or drop_last or sampler is not None:
            raise ValueError("batch_sampler leaves no room for batch_size, drop_last or sampler")
        self.dataset, self.drop_last, self.pin_memory = dataset, drop_last, pin_memory
        self.batch_size = None if batch_sampler is not None else batch_size
        self.threads = threads
        self._collate_fn = None if collate_fn is collate else collate_fn
        self._ops, self._device = ops, device
        self._as_tensors = _wants_tensors(output)
        if pin_memory or device is not None:
            if not self._as_tensors:
                raise ValueError("pin_memory and device need output='torch'")
            Delivery(False, device)  # refuses a bad device now
        self._meter = Meter()
        self._made: tuple[object, Maker] | None = None
        self._pool: tuple[int, _core.Pool] | None = None
        reads_whole_records = not self._maker().reads_patches

        self.sampler: Any = sampler
        self._indices: IndexSource
        self._seed = None
        if sampler is None and batch_sampler is None:
            schedule = Schedule(
                *(dataset, shuffle, seed, rank, world_size, uneven, infinite, window),
                split=bool(shuffle),
                prefetch=reads_whole_records,
            )
            self.sampler = ScheduleSampler(schedule)
            self._indices = Scheduled(schedule, batch_size or 1, drop_last)
        elif (
            shuffle or infinite or (rank, world_size, uneven, window) != (None, None, "pad", "1GiB")
        ):
            raise ValueError(
                "a sampler decides the order, so give shuffle, rank, world_size, uneven, infinite "
                "and window to it, not to the Loader"
            )
        else:
            self._seed = None if seed is None else whole_number("seed", seed, None)
            self._indices = self._source_for(sampler, batch_sampler)
        self.batch_sampler: Any = batch_sampler
        if batch_sampler is None:
            self.batch_sampler = BatchSampler(self.sampler, batch_size or 1, drop_last)

    def _source_for(self, sampler: Any, batch_sampler: Any) -> IndexSource:
        batch_size, drop_last = self.batch_size, self.drop_last
        if _is_exactly(batch_sampler, "dlstore.pytorch.tokens", "TokenBatchSampler"):
            return Scheduled(_schedule_of(batch_sampler.sampler), 1, False, of_batches=True)
        if _is_exactly(batch_sampler, "torch.utils.data", "BatchSampler"):
            sampler, batch_size = batch_sampler.sampler, batch_sampler.batch_size
            drop_last = batch_sampler.drop_last
        if _is_exactly(sampler, "dlstore.pytorch.sampler", "Sampler"):
            return Scheduled(_schedule_of(sampler), batch_size or 1, drop_last)
        seed = Schedule(self.dataset, seed=self._seed, prefetch=False).seed
        return Supplied(batch_sampler if sampler is None else sampler, batch_size, drop_last, seed)

    @property
    def threads(self) -> int:
        """Unless it was given, it follows the ranks on the machine, which may appear late."""
        return self._threads or resources.threads()

    @threads.setter
    def threads(self, count: int | None) -> None:
        self._threads = None if count is None else whole_number("threads", count, 1)

    def _maker(self) -> Maker:
        """Looked up for each pass, since a dataset may be given a transform or other indices."""
        can_gather = all(map(wrappers.is_gatherable, wrappers.innermost(self.dataset)))
        if self._made is None or self._made[0] != (can_gather and wrappers.contents(self.dataset)):
            key = can_gather and wrappers.contents(self.dataset, to_keep=True)
            settings = self._ops, self.batch_size, self._collate_fn, self._as_tensors
            self._made = key, choose_maker(self.dataset, can_gather, *settings)
        return self._made[1]

    def __iter__(self) -> Iterator[Any]:
        maker, count = self._maker(), self.threads
        wants_delivery = self.pin_memory or self._device is not None
        delivery = Delivery(self.pin_memory, self._device) if wants_delivery else None
        indices = self._indices.begin()
        seed = self._indices.seed if self._seed is None else self._seed
        # Only a pass that runs to its end gives the pool back, so `break` leaves no thread.
        pool = self._pool[1] if self._pool and self._pool[0] == count else _core.Pool(count)
        self._pool = None
        queue = BatchQueue(indices, maker, Threads(pool, count, seed, self._meter, delivery))
        self._meter.count_pass(+1)
        try:
            yield from queue
            self._pool = count, pool
        finally:
            queue.close()
            self._meter.count_pass(-1)

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank, even after a resume."""
        return len(self._indices)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming the epoch of a loaded state keeps its place."""
        self._indices.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed over, as JSON-able data."""
        return self._indices.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, with any number of ranks or batch size."""
        self._indices.load_state_dict(state)

    def stats(self) -> Stats:
        """Where the time has gone since the loader was made, and a sentence on the bottleneck."""
        return self._meter.report()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_made": None, "_pool": None, "_meter": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _meter=Meter())


def _is_exactly(value: object, module: str, name: str) -> bool:
    """`type(value) is module.name`, without importing the module, which may need torch."""
    return type(value) is getattr(sys.modules.get(module), name, None)


def _schedule_of(sampler: Any) -> Schedule:
    from dlstore.pytorch.sampler import schedule_of

    return schedule_of(sampler)


def _wants_tensors(output: str | None) -> bool:
    if output is not None and one_of("output", output, "torch", "numpy") == "numpy":
        return False
    if has_torch():
        return True
    if output == "torch":
        raise ModuleNotFoundError("output='torch' needs torch: pip install torch", name="torch")
    return False
