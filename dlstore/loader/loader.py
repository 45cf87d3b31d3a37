"""`Loader`: its arguments, and what it is made of."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from dlstore.batches.collation import collate
from dlstore.batches.stacking import convert_sample
from dlstore.loader.dealing import DealtPass, Split
from dlstore.loader.indices import IndexPass, batch_count
from dlstore.loader.iterator import BatchIterator
from dlstore.loader.options import FIXED, NAMES, Options
from dlstore.loader.order import choose_order, seeds_for
from dlstore.loader.queue import BatchQueue
from dlstore.loader.repeats import OpenPass, Repeats
from dlstore.loader.runner import Engine, Runner
from dlstore.loader.skipping import Skipped
from dlstore.loader.stats import Meter, Stats
from dlstore.loader.trainers import accelerate, lightning
from dlstore.ops.binding import Ops
from dlstore.ops.mixed_batches import watching_switches
from dlstore.sampling.mixing.schedule import MixSchedule, of_a_mix
from dlstore.sampling.plan import Shuffle, Uneven
from dlstore.support import resources

_ALWAYS_OURS = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "threads", "ops")
_OF_A_PREPARED_LOADER = ("use_stateful_dataloader", "total_batch_size", "total_dataset_length")


class Loader:
    """Iterates over batches, which are made ahead. It stands in for torch's DataLoader.

    DataLoader's keywords mean what they mean there, and each argument is an attribute too.

    Args:
        dataset: A store, torch's wrappers around stores, any map-style dataset, or an
            IterableDataset.
        shuffle, seed, rank, world_size, uneven, infinite, window, weights, group: As for
            `Sampler`. Unshuffled, the data is split among ranks only if that is asked for.
        sampler, batch_sampler: Decide the order instead.
        ops: For each field or tuple of fields, a list of `dlstore.ops`; for bare records, a list.
        threads: By default the usable cores, shared among the ranks on the machine.
        num_workers: Processes for the Python part of the work, if there is one.
        device: Copy batches there ahead of their use.
        output: "torch" or "numpy", which is the default only where torch is not installed.
        on_error: "skip" puts another record in the place of one that fails; see `skipped`.
        with_index: Give `(batch, indices)`.
        memory: The most bytes of batches that are made ahead, as a number or like "2GiB".
    """

    _options: Options
    _has_a_state = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: Shuffle | None = False,
        seed: int | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Uneven = "pad",
        infinite: bool = False,
        window: int | str = "1GiB",
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        ops: Ops | None = None,
        threads: int | None = None,
        pin_memory: bool = False,
        device: Any = None,
        output: Literal["torch", "numpy"] | None = None,
        *,
        num_workers: int | None = None,
        persistent_workers: bool = False,
        prefetch_factor: int | None = None,
        worker_init_fn: Callable[[int], object] | None = None,
        generator: Any = None,
        multiprocessing_context: Any = None,
        timeout: float = 0,
        in_order: bool = True,
        pin_memory_device: str = "",
        weights: ArrayLike | None = None,
        group: Any = None,
        on_error: Literal["raise", "skip"] = "raise",
        with_index: bool = False,
        memory: int | str | None = None,
    ) -> None:
        given = locals()
        options = Options(**{name: given[name] for name in NAMES})
        self._meter = Meter(dataset)
        self._engine: Engine | None = Engine(options)
        self._order = choose_order(options, reads_ahead=not self._engine.maker.reads_patches)
        self._skipped, self._repeats = Skipped(), Repeats()
        self._prepared: accelerate.Prepared | None = None
        self._is_lightnings = self._was_measured = False
        self._options = options

    def __iter__(self) -> Iterator[Any]:
        is_lightning = lightning.is_caller(sys._getframe(1), self)
        self._is_lightnings |= is_lightning
        return BatchIterator(self._run(is_lightning), self.__len__)

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank, even after a resume."""
        self._was_measured = True
        self._is_lightnings |= lightning.is_caller(sys._getframe(1), self)
        source, split = self._order.source, self._split(self._is_lightnings)
        return split.length(source) if split else batch_count(source.count(), source.batching)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming the epoch of a loaded state keeps its place."""
        source = self._order.source
        if isinstance(schedule := getattr(source, "schedule", None), MixSchedule):
            split = self._split(self._is_lightnings)
            schedule.step = (split or Split(0, 1)).step_size(source.batching)
        source.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed over, as JSON-able data."""
        state, self._has_a_state = self._order.source.state_dict(), True
        is_ahead = self._options.is_stream and lightning.is_caller(sys._getframe(1), self)
        return lightning.without_prefetched(state) if is_ahead else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, with any number of ranks or batch size."""
        self._order.source.load_state_dict(state)
        self._has_a_state = True

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """For a `Mix`: its sources' shares from the next batch on. Call it alike on all ranks."""
        of_a_mix(getattr(self._order.source, "schedule", None)).set_weights(weights)
        if self._prepared and not self._has_a_state:
            self._prepared.warn_unless_saved(self)

    def source_weights(self) -> dict[str, float]:
        """For a `Mix`: its sources' shares now, after any `set_weights` or loaded state."""
        return of_a_mix(getattr(self._order.source, "schedule", None)).source_weights()

    def source_epochs(self) -> dict[str, float]:
        """For a `Mix`: how many times all ranks together have gone through each source."""
        return of_a_mix(getattr(self._order.source, "schedule", None)).source_epochs()

    def stats(self) -> Stats:
        """Where the time has gone since the loader was made, and a sentence on the bottleneck."""
        return self._meter.report()

    @property
    def skipped(self) -> list[Any]:
        """The indices of the records that `on_error="skip"` has replaced, each once."""
        return list(self._skipped.indices)

    def _split(self, is_lightnings: bool) -> Split | None:
        """How the order is dealt out, where it does not split itself."""
        if self._order.source.knows_ranks:
            return None
        if self._prepared:
            return self._prepared.split
        return lightning.split() if is_lightnings else None

    def _run(self, is_lightning: bool, skipped: int = 0) -> Generator[Any, None, None]:
        split = self._split(is_lightning)
        options, source, meter = self._options, self._order.source, self._meter
        if self._engine is None or not self._engine.fits(options):
            self._engine = Engine(options)
        device = self._prepared.device if self._prepared else None
        device = device if options.device is None else options.device
        if is_lightning:
            lightning.begin_pass(source, is_dealt_sampler=bool(split) and options.has_sampler)
        if skipped:
            source.skip(skipped * (split.batches if split else 1))
        order, is_complete, before = source.unnamed_pass(), False, meter.batches
        indices: IndexPass = DealtPass(source, split, options) if split else source.begin(options)
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: indices.close(is_complete))
            seeds = seeds_for(options, source, indices, split)
            runner = Runner(self._engine, seeds, meter, device)
            queue = BatchQueue(indices, runner, options, self._skipped)
            stack.callback(lambda: queue.close(is_complete))
            if self._prepared:
                stack.enter_context(self._prepared.watching(queue))
            stack.enter_context(meter.timing())
            if order is not None:
                watched = OpenPass(
                    (order, seeds),
                    type(options.dataset),
                    source.is_shuffled and options.seed is None,
                    batches=lambda: meter.batches - before,
                    was_random=lambda: (
                        (is_complete or meter.batches > before + 1)
                        and (source.is_shuffled or runner.draws)
                    ),
                )
                stack.enter_context(self._repeats.watching(watched))
            yield from watching_switches(iter(queue), options.ops)
            is_complete = True

    def _run_from(self, step: int) -> Iterator[Any]:
        return BatchIterator(self._run(False, step), self.__len__)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for it, and `Accelerator.prepare` passes over all but DataLoaders."""
        if accelerate.is_preparing(sys._getframe(1)):
            return sys.modules["torch.utils.data"].DataLoader  # type: ignore[no-any-return]
        return type(self)

    def __getattr__(self, name: str) -> Any:
        caller, options = sys._getframe(1), vars(self).get("_options")
        if options and name == "_is_accelerate_prepared" and accelerate.is_preparing(caller):
            # A stream has no ops to lose, so it is left to Accelerate's own DataLoader.
            if not options.is_stream and not self._prepared:
                source, was_measured = self._order.source, self._was_measured
                self._prepared = accelerate.Prepared(caller, options, source, was_measured)
            return not options.is_stream
        if options and self._prepared and name in _OF_A_PREPARED_LOADER:
            return getattr(self._prepared, name)
        if not options or name not in NAMES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if accelerate.is_skipping(caller):
            return accelerate.for_skipping(self, self._run_from, name)
        if accelerate.is_rebuilding(caller) and not options.is_stream:
            raise TypeError("this would replace the Loader; pass it to Accelerator.prepare instead")
        return self._shown(name)

    def _shown(self, name: str) -> Any:
        options = self._options
        if name in ("sampler", "batch_sampler"):
            return getattr(self._order, name)
        if (value := getattr(options, name)) is not None:
            return value
        if name == "threads":  # it follows the ranks on the machine, which may appear late
            return resources.threads()
        defaults = {
            "num_workers": 0,
            "prefetch_factor": 2 if options.num_workers else None,
            "collate_fn": collate if options.is_batched else convert_sample,
        }
        return defaults.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in NAMES or "_options" not in vars(self):
            return super().__setattr__(name, value)
        try:
            if name in FIXED and not _is_same(value, self._shown(name)):
                raise ValueError(f"{name} cannot be changed once a Loader is made; make a new one")
            if name not in FIXED:
                options = dataclasses.replace(self._options, **{name: value})
                self._engine, self._options = Engine(options), options
            vars(self).pop(name, None)
        except (TypeError, ValueError, RuntimeError):
            # A subclass may mean something of its own by a name that Loader did not always have.
            if name in _ALWAYS_OURS or sys._getframe(1).f_locals.get("self") is not self:
                raise
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *NAMES})

    def __getstate__(self) -> dict[str, Any]:
        options = copy.copy(self._options)
        options.group = None  # the order has taken its ranks from it
        return {**vars(self), "_options": options, "_engine": None, "_meter": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _meter=Meter(state["_options"].dataset))


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | str) and a == b)
