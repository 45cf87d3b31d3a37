"""How many ranks share this machine, and the cores and memory that each may use.

Ask when the answer is needed, and do not keep it: Lightning starts its ranks after the script has
made its loaders.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from dlstore.support import cgroups
from dlstore.support.kernel_files import counters
from dlstore.support.modules import imported

_MOST_THREADS = 32
_SLURM_RUN = re.compile(r"(\d+)(?:\(x(\d+)\))?")
# Of torchrun and Accelerate, Open MPI, MPICH and Intel MPI, and MVAPICH.
_LOCAL_RANK_COUNTS = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)


def job_ranks() -> tuple[int, int] | None:
    """This process's rank and the job's size, if it is part of a distributed job."""
    distributed = imported("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if not (rank := os.environ.get("RANK")) or not (world_size := os.environ.get("WORLD_SIZE")):
        return None
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ValueError(
            f"the environment has RANK={rank!r} and WORLD_SIZE={world_size!r}, which name no "
            "rank: correct them, or pass rank and world_size"
        )
    return int(rank), int(world_size)


def local_ranks() -> int:
    """The ranks on this machine, this one included."""
    if told := next(filter(None, map(_number, _LOCAL_RANK_COUNTS)), 0):
        return told
    rank, world_size = 0, _number("WORLD_SIZE")
    with suppress(ValueError):
        rank, world_size = job_ranks() or (rank, world_size)
    # One of SLURM's tasks may have started ranks of its own.
    if (tasks := _slurm_tasks()) and (_number("SLURM_NTASKS") or world_size) >= world_size:
        return tasks
    # Lightning and mp.spawn give no count, so it has to be worked out.
    local_rank, node = _number("LOCAL_RANK"), _number("NODE_RANK")
    if world_size < 2 or re.fullmatch(r"localhost|127\..*|::1", os.environ.get("MASTER_ADDR", "")):
        return max(world_size, 1)
    if node and rank > local_rank:
        return max((rank - local_rank) // node, 1)
    gpus = torch.cuda.device_count() if (torch := imported("torch")) else 0
    return max(min(world_size, gpus or world_size), local_rank + 1)


def threads() -> int:
    """This rank's share of the cores that affinity and the cgroup's quota allow."""
    own = shared = len(os.sched_getaffinity(0))
    # A rank with fewer cores than its launcher may have been given its share already.
    with suppress(OSError):
        shared = max(own, len(os.sched_getaffinity(os.getppid())))
    cores = min(shared, cgroups.own_cpu_quota() or shared)
    return max(min(own, int(cores / local_ranks()), _MOST_THREADS), 1)


def cache_room(proc: Path = Path("/proc")) -> float:
    """This rank's share of the bytes that are free or hold cached files."""
    rooms = [float("inf")]
    with suppress(OSError, ValueError, KeyError):
        rooms.append(counters(proc / "meminfo")["MemAvailable"] * 1024)
    with suppress(OSError, ValueError):
        rooms.extend(group.room() for group in cgroups.memory_groups(os.getpid(), proc))
    return max(min(rooms), 0) / local_ranks()


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _slurm_tasks() -> int:
    """On this node. `srun` lists them for all nodes, as in "4(x2),3"."""
    runs = _SLURM_RUN.findall(os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    node = _number("SLURM_NODEID")
    for tasks, repeats in runs:
        if (node := node - int(repeats or 1)) < 0:
            return int(tasks)
    return _number("SLURM_NTASKS_PER_NODE")


def has_gil() -> bool:
    """Even a free-threaded Python gets one when it imports an extension that needs it."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())
