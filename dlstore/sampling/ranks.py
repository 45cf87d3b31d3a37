"""The ranks among which the data is split: those of a job that hold different batches."""

import os
import sys
from typing import Any, NamedTuple

from dlstore.support import resources
from dlstore.support.callers import frames, module_of, warn
from dlstore.support.modules import imported

LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


class Job(NamedTuple):
    rank: int
    world_size: int
    #: With those that share a batch, as the ranks of a tensor-parallel group do.
    processes: int


# A trainer can be asked only while it is on the stack, so its answer is kept.
_told: dict[tuple[int, int], tuple[int, int]] = {}


def find_job() -> Job | None:
    if (job := resources.job_ranks()) is None:
        return None
    if job[1] > 1 and (told := _ask_lightning() or _ask_accelerate(job)):
        _told[job] = told
    return Job(*_told.get(job, job), job[1])


def running_trainer() -> Any:
    """Lightning's `Trainer`, if this is called from one of its loops or hooks."""
    if "lightning.pytorch" in sys.modules or "pytorch_lightning" in sys.modules:
        for frame in frames():
            if frame.f_code.co_qualname == "Trainer._run" and module_of(frame).startswith(
                LIGHTNING
            ):
                return frame.f_locals["self"]
    return None


def _ask_lightning() -> tuple[int, int] | None:
    try:
        ranks = running_trainer().distributed_sampler_kwargs
        return ranks["rank"], ranks["num_replicas"]
    except (AttributeError, TypeError, RuntimeError, AssertionError):  # none, or not yet set up
        return None


def _ask_accelerate(job: tuple[int, int]) -> tuple[int, int] | None:
    state = getattr(imported("accelerate.state"), "AcceleratorState", None)
    config = getattr(state, "_shared_state", {}).get("parallelism_config")
    sharing = config.tp_size * config.cp_size if config else 1
    return (job[0] // sharing, job[1] // sharing) if sharing > 1 else None


def is_accelerator(value: object) -> bool:
    return isinstance(value, getattr(imported("accelerate"), "Accelerator", ()))


def ranks_of(group: Any, rank: int | None, world_size: int | None) -> tuple[int | None, int | None]:
    """The `rank` and `world_size` that `group=` stands for."""
    if group is None:
        return rank, world_size
    if (rank, world_size) != (None, None):
        raise ValueError("give either group, or rank and world_size")
    if is_accelerator(group):
        return 0, 1  # its `prepare` does the splitting
    if hasattr(group, "get_local_rank"):
        if group.ndim != 1:
            raise ValueError(
                f"group is a mesh of {group.ndim} dimensions {group.mesh_dim_names or ''}; "
                'give its data-parallel one, as in mesh["dp"]'
            )
        return group.get_local_rank(), group.size()
    if not (callable(getattr(group, "rank", None)) and callable(getattr(group, "size", None))):
        raise TypeError(
            "group must be a process group that this rank is in, a 1-D device mesh or an "
            f"Accelerator, not {group!r}"
        )
    return group.rank(), group.size()


_announced: list[str] = []
_may_use_store = True


class Agreement:
    """Warns if this rank takes its share of a dataset that the next rank does not have.

    The ranks compare notes through the job's store, so none ever waits for another.
    """

    def __init__(self) -> None:
        self._settled = ""

    def check(self, digest: bytes) -> None:
        name, store = digest.hex(), _store()
        if store is None or name == self._settled:
            return
        rank, world_size = resources.job_ranks() or (0, 1)
        if name not in _announced:
            _announced.append(name)
            store.set(f"dlstore/{rank}", " ".join(_announced))
        other = (rank + 1) % world_size
        key = f"dlstore/{other}"
        theirs = store.get(key).decode().split() if store.check([key]) else []
        if name not in theirs and len(theirs) <= _announced.index(name):
            return  # it has not come this far
        self._settled = name
        if name not in theirs:
            warn(
                f"rank {rank} takes only its share of this dataset, but rank {other} has another "
                "dataset or order, so the rest is never seen. If each rank has its own part "
                "already, pass world_size=1."
            )


def _store() -> Any:
    c10d = imported("torch.distributed.distributed_c10d")
    if not (_may_use_store and c10d and c10d.is_initialized()):
        return None
    return getattr(c10d, "_get_default_store", lambda: None)()


def _leave_the_store_to_the_parent() -> None:
    global _may_use_store
    _may_use_store = _may_use_store and _store() is None


os.register_at_fork(after_in_child=_leave_the_store_to_the_parent)
