"""A loader's arguments, checked."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from dlstore.batches.collation import collate
from dlstore.batches.stacking import convert_sample
from dlstore.ops.binding import Ops
from dlstore.sampling.plan import Shuffle, Uneven
from dlstore.support.arguments import byte_size, one_of, whole_number
from dlstore.support.modules import imported
from dlstore.values.tensors import has_torch

#: They decide the order, so they cannot be assigned.
FIXED = (
    *("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "generator", "shuffle"),
    *("seed", "rank", "world_size", "uneven", "infinite", "window", "weights", "group"),
)
_NOT_FOR_STREAMS = {
    **dict.fromkeys(("sampler", "batch_sampler", "rank", "world_size", "weights", "group", "ops")),
    **{"shuffle": False, "infinite": False, "with_index": False, "on_error": "raise"},
}


@dataclass
class Options:
    """`Loader` documents them."""

    dataset: Any
    batch_size: int | None
    shuffle: Shuffle
    seed: int | None
    drop_last: bool
    rank: int | None
    world_size: int | None
    uneven: Uneven
    infinite: bool
    window: int | str
    sampler: Any
    batch_sampler: Any
    collate_fn: Callable[[Any], Any] | None
    ops: Ops | None
    threads: int | None
    pin_memory: bool
    device: Any
    output: str | None
    num_workers: int | None
    persistent_workers: bool
    prefetch_factor: int | None
    worker_init_fn: Callable[[int], object] | None
    generator: Any
    multiprocessing_context: Any
    timeout: float
    in_order: bool
    pin_memory_device: str
    weights: Any
    group: Any
    on_error: str
    with_index: bool
    memory: int | str | None

    def __post_init__(self) -> None:
        self.shuffle = self.shuffle or False
        for name in ("collate_fn", "worker_init_fn"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise TypeError(f"{name} must be callable, not {type(function).__name__}")
        if self.collate_fn is collate or self.collate_fn is convert_sample:
            self.collate_fn = None
        least = {"seed": None, "threads": 1, "num_workers": 0, "prefetch_factor": 1}
        for name, bound in least.items():
            if (number := getattr(self, name)) is not None:
                setattr(self, name, whole_number(name, number, bound))
        self.memory = None if self.memory is None else byte_size("memory", self.memory)
        one_of("on_error", self.on_error, "raise", "skip")
        self.output = _choose_output(self.output)
        if (self.pin_memory or self.device is not None) and not self.as_tensors:
            raise ValueError("pin_memory and device need output='torch'")
        self._check_dataset()
        self._check_batching()
        self._check_workers()

    @property
    def as_tensors(self) -> bool:
        return self.output == "torch"

    @property
    def is_batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    @property
    def has_sampler(self) -> bool:
        return self.sampler is not None or self.batch_sampler is not None

    @property
    def is_stream(self) -> bool:
        return _is_torchs(self.dataset, "IterableDataset")

    def _check_dataset(self) -> None:
        dataset, kind = self.dataset, type(self.dataset).__name__
        if isinstance(dataset, str | bytes):
            raise TypeError(f"Loader takes a dataset, such as ArenaDataset({dataset!r})")
        if _is_torchs(dataset, "IterDataPipe"):
            raise TypeError(f"{kind} is a DataPipe, which only torch's DataLoader can shard")
        if self.is_stream:
            for name, default in _NOT_FOR_STREAMS.items():
                if (given := getattr(self, name)) is not default and repr(given) != repr(default):
                    raise ValueError(f"{name} needs indices, and {kind} is an IterableDataset")
        elif not hasattr(dataset, "__getitem__") or not (
            hasattr(dataset, "__len__") or self.has_sampler
        ):
            raise TypeError(
                f"Loader needs a dataset with a length, or an IterableDataset, not {kind}"
            )

    def _check_batching(self) -> None:
        if self.batch_sampler is not None:
            if self.batch_size not in (None, 1) or self.drop_last or self.sampler is not None:
                raise ValueError(
                    "batch_sampler leaves no room for batch_size, drop_last or sampler"
                )
            self.batch_size = None
        elif self.batch_size is not None:
            self.batch_size = whole_number("batch_size", self.batch_size, 1)
        elif self.drop_last:
            raise ValueError("batch_size=None makes no batches, so there is none for drop_last")

    def _check_workers(self) -> None:
        if not isinstance(self.timeout, numbers.Real) or not self.timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {self.timeout!r}")
        if self.timeout and not self.num_workers:
            raise ValueError("timeout is how long to wait for a worker, so it needs num_workers")
        if self.generator is not None and not hasattr(self.generator, "initial_seed"):
            raise TypeError(f"generator must be a torch.Generator, not {self.generator!r}")
        if (context := self.multiprocessing_context) is not None:
            import multiprocessing.context

            if not isinstance(context, multiprocessing.context.BaseContext):
                name = one_of("multiprocessing_context", context, "fork", "forkserver", "spawn")
                self.multiprocessing_context = multiprocessing.get_context(name)


NAMES = tuple(field.name for field in fields(Options))


def _is_torchs(dataset: object, name: str) -> bool:
    return isinstance(dataset, getattr(imported("torch.utils.data"), name, ()))


def _choose_output(output: str | None) -> str:
    if output is not None and one_of("output", output, "torch", "numpy") == "numpy":
        return output
    if output == "torch" and not has_torch():
        raise ModuleNotFoundError("output='torch' needs torch: pip install torch", name="torch")
    return "torch" if has_torch() else "numpy"
