"""How many threads a loader uses unless it is told."""

import os
from contextlib import suppress

from dlstore.support.cgroups import cpu_quota

_MOST_THREADS = 32
_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def default_threads() -> int:
    """This rank's share of the cores that affinity and the cgroup's quota allow."""
    counts = (os.environ.get(name, "") for name in _LOCAL_RANK_COUNTS)
    ranks = max(next((int(count) for count in counts if count.isdecimal()), 1), 1)
    own = shared = len(os.sched_getaffinity(0))
    # A rank with fewer cores than its launcher may have been given its share already.
    with suppress(OSError):
        shared = max(own, len(os.sched_getaffinity(os.getppid())))
    shared_cores = min(shared, cpu_quota(os.getpid()) or shared)
    return max(min(own, int(shared_cores / ranks), _MOST_THREADS), 1)
