"""`Sampler`: the order and the read-ahead, for torch's own DataLoader."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import ArrayLike
from torch.utils.data import DistributedSampler

from dlstore.mixture import Drawn
from dlstore.pytorch.iteration import Iteration
from dlstore.sampling.mixing.schedule import MixSchedule, of_a_mix, schedule_for
from dlstore.sampling.plan import Shuffle, Uneven
from dlstore.sampling.schedule import Schedule


class Sampler(DistributedSampler[int]):
    """Yields this rank's indices, and reads their records ahead for whoever will load them.

    Args:
        dataset: A store, a `Mix`, torch's wrappers around stores, or any dataset with a length.
        shuffle: True shuffles all records. "block" mixes long sequential reads, for disks that
            seek. False gives each rank `rank::world_size`.
        seed: The same on all ranks. By default it follows from the dataset and, on one rank,
            from `torch.manual_seed`.
        rank, world_size: By default from `torch.distributed`, or from torchrun's variables.
        uneven: When the ranks cannot have equal shares, "pad" repeats a few records, "drop"
            leaves a few out, and "keep" gives each record once.
        infinite: Go on from epoch to epoch without stopping.
        window: How much data a rank mixes and at most reads ahead, in bytes or like "512MiB".
        weights: A number for each record, or "balanced" to draw all classes equally often.
            Records are then drawn with replacement.
        group: The data-parallel process group or 1-D device mesh, for `rank` and `world_size`.
    """

    # DistributedSampler.__init__ would demand a process group.
    def __init__(
        self,
        dataset: Any,
        shuffle: Shuffle = True,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        uneven: Uneven = "pad",
        infinite: bool = False,
        window: int | str = "1GiB",
        *,
        weights: ArrayLike | None = None,
        group: Any = None,
    ) -> None:
        self.dataset = dataset
        self._schedule = schedule_for(
            *(dataset, shuffle, seed, rank, world_size, uneven, infinite, window),
            weights=weights,
            group=group,
        )

    def __iter__(self) -> Iterator[int]:
        if isinstance(self._schedule, MixSchedule):
            return Iteration[int].over(self._schedule, lambda _, indices: map(Drawn, indices))
        return Iteration[int].over(self._schedule, lambda _, indices: indices)

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, even after a resume."""
        return len(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming the epoch of a loaded state keeps its place."""
        self._schedule.set_epoch(epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The place in the order, as JSON-able data that is the same on every rank.

        A DataLoader with workers draws indices ahead of the training loop. With one, pass
        `consumed`: the samples that this rank has used in this epoch.
        """
        return self._schedule.state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, which any number of ranks may have saved."""
        self._schedule.load_state_dict(state)

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """For a `Mix`: its sources' shares from the next index on. Call it alike on all ranks."""
        of_a_mix(self._schedule).set_weights(weights)

    def source_weights(self) -> dict[str, float]:
        """For a `Mix`: its sources' shares now, after any `set_weights` or loaded state."""
        return of_a_mix(self._schedule).source_weights()

    def source_epochs(self) -> dict[str, float]:
        """For a `Mix`: how many times all ranks together have gone through each source."""
        return of_a_mix(self._schedule).source_epochs()

    @property
    def consumed(self) -> int:
        """The samples drawn in this epoch. After a resume, count `consumed` on from here."""
        return self._schedule.consumed

    @property
    def world_size(self) -> int:
        return self._schedule.world_size

    # The attributes of DistributedSampler. They are live, because ranks can appear late.
    epoch = property(lambda self: self._schedule.epoch, lambda self, epoch: self.set_epoch(epoch))
    seed = property(lambda self: self._schedule.seed)
    rank = property(lambda self: self._schedule.rank)
    shuffle = property(lambda self: self._schedule.plan.shuffle)
    drop_last = property(lambda self: self._schedule.plan.uneven == "drop")
    num_replicas = property(lambda self: self.world_size)
    num_samples = property(len)
    total_size = property(lambda self: len(self) * self.world_size)


def schedule_of(sampler: Sampler) -> Schedule:
    return sampler._schedule
