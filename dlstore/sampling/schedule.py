"""Epochs, passes and resuming: the part of a sampler that needs no torch."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from dlstore.sampling import cycle, labels, ranks, state
from dlstore.sampling.items import Items
from dlstore.sampling.looks import MOST_LOOKS, Passes, warn_of_restarts
from dlstore.sampling.passes import Pass
from dlstore.sampling.plan import Place, Plan, Shuffle, Uneven, as_seed
from dlstore.sampling.read_ahead import ReadAhead, pace_for
from dlstore.sampling.remote_pace import TINY
from dlstore.support import arguments, resources
from dlstore.support.modules import imported
from dlstore.views.base import hash_of

_RESTARTS_BEFORE_WARNING = 3


class Schedule:
    """Decides where each pass over a dataset starts. `Sampler` documents the arguments.

    With `split=False`, the data is split among ranks only if `world_size` is given.
    `entropy` takes the place of `torch.manual_seed`.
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
        group: Any = None,
        entropy: int | None = None,
        split: bool = True,
        prefetch: bool = True,
    ) -> None:
        self.items = items = dataset if isinstance(dataset, Items) else Items(dataset)
        self.infinite: bool = arguments.one_of("infinite", infinite, False, True)
        shuffle = arguments.one_of("shuffle", shuffle, False, True, "block")
        uneven = arguments.one_of("uneven", uneven, "pad", "drop", "keep")
        if weights is not None and not shuffle:
            raise ValueError("weights need shuffle=True or shuffle='block'")
        self._weights = weights
        sums = None if weights is None else labels.weight_sums(items, weights)
        self.digest = hash_of(items.digest, sums)
        self.reads_ahead = prefetch
        self._is_shared = False
        self._agreement = ranks.Agreement()
        self._seed = None if seed is None else arguments.whole_number("seed", seed, None)
        rank, world_size = ranks.ranks_of(group, rank, world_size)
        #: Whether it splits the data among ranks itself, or has been told not to.
        self.knows_ranks = (split or world_size is not None) and not ranks.is_accelerator(group)
        self._ranks = (0, 1) if world_size is None and not split else (rank, world_size)
        self._job, self._entropy = self._find_job(), entropy
        rank, world_size = arguments.resolve_ranks(*self._ranks, self._job)
        plan = Plan(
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
        self._plan = self._first_plan(plan)
        self._check_endless()

        self._passes = Passes[Pass]()  # until set_epoch or a load supersedes them
        self._start = Place(0)  # of the next pass, while there is none
        self._named: Place | None = None  # the start that set_epoch or a load asked for
        self._start_finished = False  # whether `_start` is the end of a finished epoch
        self._repeat_at: Place | None = None  # where set_epoch last named the current epoch
        self._spare: tuple[int, ReadAhead] | None = None  # the read-ahead into an epoch
        self._restarts = 0
        self._before = self._start, False  # what a checkpoint had before the newest pass

        mixed = 0.0
        if shuffle == "block" and items.count * items.size > self._plan.window:
            self._warn_if_sorted()
            mixed = min(self._plan.window, len(self) * items.size)
        if prefetch and (items.sessions or (mixed and items.on_disk)):
            pace_for(self._plan, items, prefetch).warn_if_slow(mixed)

    def _first_plan(self, plan: Plan) -> Plan:
        return plan

    def _warn_if_sorted(self) -> None:
        labels.warn_if_sorted(self.items)

    def read_ahead(self, plan: Plan, start: Place, prefetch: bool) -> ReadAhead:
        kind = cycle.Cycle if self.infinite and cycle.is_small(plan) else ReadAhead
        return kind(plan, self.items, start, prefetch)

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

    @property
    def is_named(self) -> bool:
        """Whether `set_epoch` or a loaded state has ever chosen a start."""
        return self._named is not None

    @property
    def _pass(self) -> Pass | None:
        return self._passes.counted

    def __len__(self) -> int:
        self._follow_dataset(thoroughly=False)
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
        self._named = self.upcoming()

    def upcoming(self) -> Place:
        """Where the next pass will start."""
        plan, latest, newest = self.plan, self._passes.latest, self._passes.newest
        if latest is None or newest is None:
            if not self._start_finished:
                return self._start
            if self._repeat_at:
                return self._start._replace(consumed=plan.steps(self._start))
            return Place(self._start.epoch + 1)
        if self._repeat_at and (current := self._pass) and current.place == self._repeat_at:
            return Place(current.place.epoch) if current.exhausted else current.start
        if self._is_in_step():
            if latest.is_look or not latest.exhausted:
                return latest.start
        elif latest.is_look and latest.start == self._named and self._restarts < MOST_LOOKS:
            return latest.start
        elif newest.exhausted and not newest.is_look:  # two passes side by side take two epochs
            latest = newest
        return Place(self._carried(latest.place).epoch + 1)

    def begin(self, look: int = 0) -> Pass:
        """Starts a pass. Call it when the first sample is wanted, and not in `__iter__`.

        `look` is how many samples `next(iter(loader))` would take.
        """
        self._follow_dataset(thoroughly=True)
        start, plan = self.upcoming(), self._plan
        self._before = self._saved_place()
        self.check_agreement()
        self._note_restart(start)
        if self._repeat_at and self._pass and self._pass.place == self._repeat_at:
            self._move_to(start)
        self._keep_read_ahead()
        spare, self._spare, self._repeat_at = self._spare, None, None
        if spare and start == Place(spare[0]) and spare[1].skip_to(start.epoch):
            read_ahead = spare[1]
        else:
            if spare:
                spare[1].cancel()
            read_ahead = self.read_ahead(plan, self._carried(start), self.reads_ahead)
        self._passes.add(begun := Pass(plan, start, read_ahead, self.infinite, look))
        self._start, self._start_finished = start, False
        return begun

    def share(self) -> None:
        """From now on all ranks go through this one order, and each keeps a part."""
        self._is_shared = True
        # Ranks on other machines would have all records read into each of their caches.
        is_dear = self._plan.shuffle is True or (self.items.sessions and self.items.size > TINY)
        if is_dear and resources.local_ranks() < self._processes():
            self.reads_ahead = False

    def check_agreement(self) -> None:
        if self._is_shared or (self._ranks[1] is None and self._plan.world_size > 1):
            self._agreement.check(hash_of(self.digest, self._plan.seed))

    def _is_in_step(self) -> bool:
        """Whether other processes must come to the same epoch, whatever each has looked at."""
        follows_job = self._ranks[1] is None and self._processes() > 1
        return self._plan.world_size > 1 or self._is_shared or follows_job

    def _processes(self) -> int:
        return self._job.processes if self._job else 1

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        self._follow_job()
        self._follow_dataset(thoroughly=False)
        self._passes.warn_if_unclear()
        latest, (place, finished) = self._pass, self._saved_place()
        if consumed is not None:
            place = self._check_consumed(arguments.whole_number("consumed", consumed))
            finished = finished and not latest
        return self.state_at(place, finished)

    def state_at(self, place: Place, finished: bool = False) -> dict[str, Any]:
        plan = self.plan
        finished = not self.infinite and (finished or 0 < place.consumed >= plan.steps(place))
        return state.encode(plan, self.digest, place, finished)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._follow_dataset(thoroughly=True)
        old, place, finished = state.decode(saved, self.plan, self.digest)
        if not self.infinite and place.consumed > old.steps(place):
            place = old.carry(place)
        self._seed = old.seed
        self._plan = replace(self._plan, seed=old.seed)
        if finished and self.infinite:
            self._move_to(Place(place.epoch + 1))
        else:
            self._move_to(state.hand_over(place, old, self._plan), finished)
        self._spare, self._named, self._restarts = None, self.upcoming(), 0

    def reseed(self, entropy: int) -> None:
        """Begins again, as with that `entropy`, unless an epoch is being resumed."""
        start = self.upcoming()
        if not start.consumed and self._processes() == self._plan.world_size == 1:
            self._move_to(start if start == self._named else Place(0))
            self._seed, self._entropy, self._spare = None, entropy, None
            self._plan = replace(self._plan, seed=self._choose_seed(1))

    def skip(self, count: int) -> None:
        """Makes the next pass begin `count` samples later."""
        start = self.upcoming()
        end = sys.maxsize if self.infinite else self._plan.steps(start)
        self._move_to(start._replace(consumed=min(start.consumed + count, end)))

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts where the next pass would, and reads ahead for itself."""
        fresh = {"_start": self.upcoming(), "_start_finished": False, "_repeat_at": None}
        return {**vars(self), **(fresh if self._pass else {}), "_passes": Passes(), "_spare": None}

    def _saved_place(self) -> tuple[Place, bool]:
        if (current := self._pass) is None:
            return self._start, self._start_finished
        return self._before if current.was_a_peek else (current.place, current.ended)

    def _now(self) -> Place:
        current = self._pass
        if current is None or current.exhausted:
            return self.upcoming()
        was_a_look = current.is_look and not current.is_open and self.upcoming() == current.start
        return current.start if was_a_look else current.place

    def _move_to(self, start: Place, finished: bool = False) -> None:
        if current := self._pass:
            current.close()
        self._keep_read_ahead()
        self._passes, self._repeat_at = Passes(), None
        self._start, self._start_finished = start, finished

    def _keep_read_ahead(self) -> None:
        if (current := self._pass) and current.exhausted and not current.is_passed_on:
            current.is_passed_on = True
            self._spare = current.start.epoch + 1, current.read_ahead

    def _follow_dataset(self, thoroughly: bool) -> None:
        """Takes up a new length or other records, unless a pass is going through the old ones."""
        current = self._pass
        if not thoroughly and current and current.is_open and not current.exhausted:
            return
        if (items := self.items.renewed(thoroughly)) is self.items:
            return
        sums = None if self._weights is None else labels.weight_sums(items, self._weights)
        if items.count != self.items.count:
            self._move_to(Place(self._carried(self.upcoming()).epoch))
        self.items, self.digest, self._spare = items, hash_of(items.digest, sums), None
        self._plan = replace(self._plan, count=items.count, mean_size=items.size, weight_sums=sums)
        self._check_endless()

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

    def _find_job(self) -> ranks.Job | None:
        rank, world_size = self._ranks
        given = rank is not None and world_size not in (None, 1)
        return None if given else ranks.find_job()

    def _choose_seed(self, world_size: int) -> int:
        if self._seed is not None:
            return self._seed
        torch = imported("torch")
        alone = world_size == 1 and self._processes() == 1
        own = torch and torch.initial_seed() if self._entropy is None else self._entropy
        entropy = (own or 0) if alone else 0
        return as_seed(hash_of(self.items.digest, entropy))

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
        latest = self._passes.latest
        is_inside = latest is not self._passes.newest
        again = latest and latest.start == start and not self._repeat_at and not is_inside
        self._restarts = self._restarts + 1 if again else 0
        if self._restarts == _RESTARTS_BEFORE_WARNING and self._plan.shuffle:
            warn_of_restarts(start.epoch, self._restarts + 1)
