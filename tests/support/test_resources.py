import os

import pytest
import torch

from dlstore import ArenaDataset, Loader
from dlstore.support import cgroups, resources

REMOTE = "MASTER_ADDR=first-node"  # only read, never resolved


@pytest.fixture(autouse=True)
def launch(monkeypatch):
    """A machine with 16 cores and no launcher. The function sets a launcher's variables."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "OMPI_", "MPI_", "MV2_", "MASTER_")) or name.endswith(
            ("RANK", "WORLD_SIZE")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    monkeypatch.setattr(cgroups, "own_cpu_quota", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)

    def launch(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))

    return launch


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ("", 1),
        ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", 4),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=2", 2),
        ("MPI_LOCALNRANKS=8", 8),
        ("MV2_COMM_WORLD_LOCAL_SIZE=32", 32),
        ("SLURM_NTASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=1", 4),
        ("SLURM_NTASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=2", 3),
        ("SLURM_NTASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) WORLD_SIZE=8 LOCAL_WORLD_SIZE=4", 4),
        ("SLURM_NTASKS=1 SLURM_STEP_TASKS_PER_NODE=1 WORLD_SIZE=4 MASTER_ADDR=localhost", 4),
        ("WORLD_SIZE=4 MASTER_ADDR=127.0.0.1", 4),
        (f"RANK=9 WORLD_SIZE=12 NODE_RANK=2 LOCAL_RANK=1 {REMOTE}", 4),
        ("LOCAL_WORLD_SIZE=many WORLD_SIZE=-2 SLURM_STEP_TASKS_PER_NODE=?", 1),
        ("LOCAL_WORLD_SIZE=0 RANK=3 WORLD_SIZE=1", 1),
    ],
)
def test_cores_and_memory_are_shared_among_the_local_ranks(launch, tmp_path, variables, ranks):
    (tmp_path / "meminfo").write_text("MemAvailable: 96 kB\n")
    launch(variables)
    assert resources.threads() == max(16 // ranks, 1)
    assert resources.cache_room(tmp_path) == 96 * 1024 / ranks


def test_the_first_of_several_nodes_counts_its_gpus(launch, monkeypatch):
    launch(f"RANK=0 WORLD_SIZE=16 NODE_RANK=0 {REMOTE}")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert resources.local_ranks() == 4


def test_a_rank_that_is_bound_to_its_cores_keeps_them_all(launch, monkeypatch):
    launch("SLURM_NTASKS=4 SLURM_STEP_TASKS_PER_NODE=4")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16 if pid else 4))
    assert resources.threads() == 4


def test_a_quota_is_shared_too(launch, monkeypatch):
    launch("LOCAL_WORLD_SIZE=2")
    monkeypatch.setattr(cgroups, "own_cpu_quota", lambda: 6.5)
    assert resources.threads() == 3


def test_a_loader_follows_ranks_that_start_later_unless_it_was_told(launch):
    ds = ArenaDataset.from_records(range(4))
    loaders = Loader(ds), Loader(ds, threads=5)
    assert [loader.threads for loader in loaders] == [16, 5]
    launch("LOCAL_WORLD_SIZE=8")
    assert [loader.threads for loader in loaders] == [2, 5]
