"""Epochs, passes and resuming: the part of a sampler that needs no torch."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from dlstore.sampling import cycle, labels, state
from dlstore.sampling.items import Items
from dlstore.sampling.passes import Pass
from dlstore.sampling.plan import Place, Plan, Shuffle, Uneven
from dlstore.sampling.read_ahead import ReadAhead, warn_if_short
from dlstore.support import arguments, resources
from dlstore.views.base import hash_of

_RESTARTS_BEFORE_WARNING = 3


class Schedule:
    """Decides where each pass over a dataset starts. `Sampler` documents the arguments.

    With `split=False`, the data is split among ranks only if `world_size` is given.
    With `prefetch=False`, nothing is read ahead.
    """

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
        split: bool = True,
        prefetch: bool = True,
    ) -> None:
        self.items = items = dataset if isinstance(dataset, Items) else Items(dataset)
        self.infinite: bool = arguments.one_of("infinite", infinite, False, True)
        shuffle = arguments.one_of("shuffle", shuffle, False, True, "block")
        uneven = arguments.one_of("uneven", uneven, "pad", "drop", "keep")
        if weights is not None and not shuffle:
            raise ValueError("weights need shuffle=True or shuffle='block'")
        sums = None if weights is None else labels.weight_sums(items, weights)
        self._digest = hash_of(items.digest, sums)
        self.reads_ahead = prefetch
        self._seed = None if seed is None else arguments.whole_number("seed", seed, None)
        self._ranks = (0, 1) if world_size is None and not split else (rank, world_size)
        self._job = self._find_job()
        rank, world_size = arguments.resolve_ranks(*self._ranks, self._job)
        self._plan = Plan(
            count=items.count,
            mean_size=items.size,
            shuffle=shuffle,
            seed=self._choose_seed(world_size),
            rank=rank,
            world_size=world_size,
            # Endless ranks must cross into the next epoch together to share one state.
            uneven="pad" if infinite and uneven == "keep" else uneven,
            window=arguments.byte_size("window", window),
            weight_sums=sums,
        )
        self._check_endless()

        self._pass: Pass | None = None  # the latest one, until set_epoch or a load supersedes it
        self._start = Place(0)  # of the next pass, while there is no latest one
        self._start_finished = False  # whether `_start` is the end of a finished epoch
        self._repeat_at: Place | None = None  # where set_epoch last named the current epoch
        self._spare: tuple[int, ReadAhead] | None = None  # the read-ahead into an epoch
        self._restarts = 0

        if shuffle == "block" and items.count * items.size > self._plan.window:
            labels.warn_if_sorted(items)
            if prefetch and items.on_disk:
                warn_if_short(min(self._plan.window, len(self) * items.size))

    @property
    def plan(self) -> Plan:
        self._follow_job()
        return self._plan

    @property
    def seed(self) -> int:
        return self.plan.seed

    @property
    def rank(self) -> int:
        return self.plan.rank

    @property
    def world_size(self) -> int:
        return self.plan.world_size

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the next one."""
        return self._carried(self._now()).epoch

    @property
    def consumed(self) -> int:
        """The samples that this rank has handed over in `epoch`."""
        return self._now().consumed

    def __len__(self) -> int:
        return self.plan.length(Place(0))

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Naming the current one never undoes a resume."""
        epoch = arguments.whole_number("epoch", epoch)
        self._restarts = 0
        start = self._pass.start if self._pass else self._start
        if epoch in (start.epoch, self._carried(start).epoch):
            self._repeat_at = self._pass.place if self._pass else start
        else:
            self._move_to(Place(epoch))

    def upcoming(self) -> Place:
        """Where the next pass will start."""
        plan, latest = self.plan, self._pass
        if latest is None:
            if not self._start_finished:
                return self._start
            if self._repeat_at:
                return self._start._replace(consumed=plan.steps(self._start))
            return Place(self._start.epoch + 1)
        place = latest.place
        if place == self._repeat_at:
            return Place(place.epoch) if latest.exhausted else latest.start
        if latest.exhausted or plan.world_size == 1:
            return Place(self._carried(place).epoch + 1)
        return latest.start

    def begin(self) -> Pass:
        """Starts a pass. Call it when the first sample is wanted, and not in `__iter__`."""
        plan, start = self.plan, self.upcoming()
        self._note_restart(start)
        self._move_to(start)
        spare, self._spare = self._spare, None
        if spare and start == Place(spare[0]) and spare[1].skip_to(start.epoch):
            read_ahead = spare[1]
        else:
            if spare:
                spare[1].cancel()
            kind = cycle.Cycle if self.infinite and cycle.is_small(plan) else ReadAhead
            read_ahead = kind(plan, self.items, self._carried(start), self.reads_ahead)
        self._pass = Pass(plan, start, read_ahead, self.infinite)
        return self._pass

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        self._follow_job()
        latest = self._pass
        place = latest.place if latest else self._start
        finished = latest.ended if latest else self._start_finished
        if consumed is not None:
            place = self._check_consumed(arguments.whole_number("consumed", consumed))
            finished = finished and not latest
        return self.state_at(place, finished)

    def state_at(self, place: Place, finished: bool = False) -> dict[str, Any]:
        plan = self.plan
        finished = not self.infinite and (finished or 0 < place.consumed >= plan.steps(place))
        return state.encode(plan, self._digest, place, finished)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        old, place, finished = state.decode(saved, self.plan, self._digest)
        if not self.infinite and place.consumed > old.steps(place):
            place = old.carry(place)
        self._seed = old.seed
        self._plan = replace(self._plan, seed=old.seed)
        if finished and self.infinite:
            self._move_to(Place(place.epoch + 1))
        else:
            self._move_to(state.hand_over(place, old, self._plan), finished)
        self._spare = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts where the next pass would, and reads ahead for itself."""
        fresh = {"_start": self.upcoming(), "_pass": None, "_repeat_at": None} if self._pass else {}
        return {**vars(self), **fresh, "_spare": None}

    def _now(self) -> Place:
        return self._pass.place if self._pass and not self._pass.exhausted else self.upcoming()

    def _move_to(self, start: Place, finished: bool = False) -> None:
        if latest := self._pass:
            latest.close()
            if latest.exhausted:
                self._spare = latest.start.epoch + 1, latest.read_ahead
        self._pass, self._repeat_at = None, None
        self._start, self._start_finished = start, finished

    def _carried(self, place: Place) -> Place:
        return self._plan.carry(place) if self.infinite else place

    def _follow_job(self) -> None:
        """Adopts ranks that appear late: Lightning starts them after the script has made us."""
        job = self._find_job()
        if job is None or job == self._job:
            return
        self._job, old = job, self._plan
        rank, world_size = arguments.resolve_ranks(*self._ranks, job)
        seed = self._choose_seed(world_size)
        if (rank, world_size, seed) == (old.rank, old.world_size, old.seed):
            return
        self._plan = replace(old, rank=rank, world_size=world_size, seed=seed)
        self._check_endless()
        # What this process drew before the other ranks joined does not count as used.
        start = self._pass.start if self._pass else self._start
        self._move_to(state.hand_over(start, old, self._plan), self._start_finished)
        self._spare = None

    def _find_job(self) -> tuple[int, int] | None:
        rank, world_size = self._ranks
        given = rank is not None and world_size not in (None, 1)
        return None if given else resources.job_ranks()

    def _choose_seed(self, world_size: int) -> int:
        if self._seed is not None:
            return self._seed
        torch = sys.modules.get("torch")
        alone = world_size == 1 and not (self._job and self._job[1] > 1)
        entropy = torch.initial_seed() if torch and alone else 0
        # 53 bits survive any JSON reader.
        return int.from_bytes(hash_of(self.items.digest, entropy)[:8], "little") >> 11

    def _check_endless(self) -> None:
        plan = self._plan
        if self.infinite and not plan.length(Place(0)):
            raise ValueError(
                f"infinite=True has nothing to repeat: {plan.count} records on "
                f"{plan.world_size} ranks with uneven={plan.uneven!r} leave a rank none"
            )

    def _check_consumed(self, consumed: int) -> Place:
        start = self._pass.start if self._pass else self._start
        if consumed < start.consumed and not self._start_finished:
            raise ValueError(
                f"consumed is {consumed}, but this epoch was resumed at {start.consumed}: count "
                "on from the sampler's `consumed` after load_state_dict"
            )
        if not self.infinite and consumed > (steps := self._plan.steps(start)):
            raise ValueError(
                f"consumed is {consumed}, but a rank has at most {steps} samples in this epoch: "
                "count this rank's samples only, and from 0 in each epoch"
            )
        return start._replace(consumed=consumed)

    def _note_restart(self, start: Place) -> None:
        again = self._pass and self._pass.start == start and not self._repeat_at
        self._restarts = self._restarts + 1 if again else 0
        if self._restarts == _RESTARTS_BEFORE_WARNING and self._plan.shuffle:
            warnings.warn(
                f"epoch {start.epoch} has been started {self._restarts + 1} times and never "
                "finished, so each pass gives the same samples. On several ranks, call set_epoch "
                "before a pass that stops early, or use infinite=True.",
                stacklevel=4,
            )
