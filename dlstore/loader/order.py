"""Which source of indices a loader's arguments ask for."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any, NamedTuple

from dlstore.loader import seeding
from dlstore.loader.dealing import Split
from dlstore.loader.indices import Batching, BatchSampler, IndexPass, IndexSource
from dlstore.loader.options import Options
from dlstore.loader.scheduled import Scheduled, ScheduleSampler
from dlstore.loader.streamed import Streamed
from dlstore.loader.supplied import Supplied
from dlstore.sampling import ranks
from dlstore.sampling.mixing.schedule import schedule_for
from dlstore.sampling.plan import as_seed
from dlstore.sampling.schedule import Schedule
from dlstore.support.modules import imported
from dlstore.views.base import hash_of

_OUR_BATCH_SAMPLERS = (
    ("dlstore.pytorch.buckets", "BucketBatchSampler"),
    ("dlstore.pytorch.tokens", "TokenBatchSampler"),
)


class Order(NamedTuple):
    source: IndexSource
    #: What `Loader` shows under these names.
    sampler: Any
    batch_sampler: Any


def choose_order(options: Options, reads_ahead: bool) -> Order:
    size, drop_last, seed = options.batch_size or 1, options.drop_last, options.seed
    if options.is_stream:
        return Order(Streamed(options.dataset, Batching(size, drop_last), seed), None, None)
    generator = options.generator if seed is None else None

    if not options.has_sampler:
        schedule = schedule_for(
            *(options.dataset, options.shuffle, seed, options.rank, options.world_size),
            *(options.uneven, options.infinite, options.window),
            weights=options.weights,
            group=options.group,
            entropy=None if generator is None else seeding.draw_seed(generator),
            split=bool(options.shuffle),
            prefetch=reads_ahead,
        )
        cutter = BatchSampler(ScheduleSampler(schedule), size, drop_last)
        shown = cutter if options.is_batched else None
        return Order(Scheduled(schedule, cutter), cutter.sampler, shown)

    if options.shuffle or not _leaves_the_order_plain(options):
        raise ValueError(
            "a sampler decides the order, so give shuffle, rank, world_size, group, uneven, "
            "infinite, window and weights to it, not to the Loader"
        )
    sampler = options.sampler
    batches = options.batch_sampler if sampler is None else BatchSampler(sampler, size, drop_last)
    # It is only read, since the sampler may draw from it too.
    entropy = None if generator is None else as_seed(hash_of(generator.get_state().numpy()))
    source = _source_of(batches, options.dataset, seed, entropy)
    if options.world_size == 1 and isinstance(source, Supplied):
        source.knows_ranks = True  # so no trainer splits it
    return Order(source, sampler, batches if options.is_batched else None)


def _has_other_ranks() -> bool:
    return (job := ranks.find_job()) is not None and job.processes > 1


def _leaves_the_order_plain(options: Options) -> bool:
    given = options.rank, options.world_size or 1, options.uneven, options.window, options.infinite
    has_group = options.group is not None and not ranks.is_accelerator(options.group)
    return given == (None, 1, "pad", "1GiB", False) and options.weights is None and not has_group


def _source_of(batches: Any, dataset: Any, seed: int | None, entropy: int | None) -> IndexSource:
    if any(_is_exactly(batches, module, name) for module, name in _OUR_BATCH_SAMPLERS):
        return _scheduled(batches.sampler, None)
    is_cut = type(batches) is BatchSampler or _is_exactly(
        batches, "torch.utils.data", "BatchSampler"
    )
    if is_cut and _is_exactly(batches.sampler, "dlstore.pytorch.sampler", "Sampler"):
        return _scheduled(batches.sampler, batches)
    schedule = Schedule(
        dataset if isinstance(dataset, Sized) else (), seed=seed, entropy=entropy, prefetch=False
    )
    sampler, cutter = (batches.sampler, batches) if is_cut else (batches, None)
    return Supplied(sampler, cutter, schedule.seed, schedule.digest)


def _is_exactly(value: object, module: str, name: str) -> bool:
    """`type(value) is module.name`, without importing the module, which may need torch."""
    return type(value) is getattr(imported(module), name, None)


def _scheduled(sampler: Any, cutter: Any) -> Scheduled:
    from dlstore.pytorch.sampler import schedule_of

    return Scheduled(schedule_of(sampler), cutter)


def seeds_for(
    options: Options, source: IndexSource, begun: IndexPass, split: Split | None
) -> seeding.Seeds:
    seed = draws = options.seed if options.has_sampler and options.seed is not None else source.seed
    if options.seed is None and not (split or source.knows_ranks) and _has_other_ranks():
        # Ranks that go through the same positions draw alike only if they were seeded alike.
        seeded = options.generator or imported("torch")
        draws = as_seed(hash_of(seed, seeded and seeded.initial_seed()))
    return seeding.Seeds(seed, draws, getattr(begun, "worker_seed", None))
