import dataclasses
import errno

import pytest

import dlstore
from dlstore.doctor import machine_check
from dlstore.doctor.pools import pools_in_use
from dlstore.doctor.recording import Level
from dlstore.support import cgroups


def make_proc(root, memberships, mounts, files):
    files = {"proc/7/cgroup": memberships, "proc/self/mountinfo": mounts, **files}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root / "proc"


def test_version_2_takes_the_tightest_limit_on_the_way_up(tmp_path):
    proc = make_proc(
        tmp_path,
        "0::/slurm/job/step",
        f"30 24 0:26 / {tmp_path}/cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate",
        {
            "cg/slurm/memory.max": "9000",
            "cg/slurm/job/memory.max": "4000",
            "cg/slurm/job/memory.events": "low 0\nhigh 2\nmax 5\noom 0",
            "cg/slurm/job/cpu.max": "250000 100000",
            "cg/slurm/job/step/memory.max": "max",
            "cg/slurm/job/step/cpu.max": "max 100000",
        },
    )
    group = min(cgroups.memory_groups(7, proc))
    assert group == (4000, tmp_path / "cg/slurm/job")
    assert group.hits() == 7
    assert cgroups.cpu_quota(7, proc) == 2.5


def test_version_1_in_a_container_whose_group_is_the_mounts_root(tmp_path):
    proc = make_proc(
        tmp_path,
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
        f"30 24 0:26 / {tmp_path}/unified rw - cgroup2 cgroup2 rw\n"
        f"31 24 0:27 /docker/abc {tmp_path}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        f"32 24 0:28 /docker/abc {tmp_path}/memory rw - cgroup cgroup rw,memory",
        {
            "memory/memory.limit_in_bytes": "4000",
            "memory/memory.failcnt": "3",
            "cpu/cpu.cfs_quota_us": "-1",
            "cpu/cpu.cfs_period_us": "100000",
        },
    )
    group = min(cgroups.memory_groups(7, proc))
    assert (group.limit, group.hits()) == (4000, 3)
    assert cgroups.cpu_quota(7, proc) is None
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("50000\n")
    assert cgroups.cpu_quota(7, proc) == 0.5


def test_no_cgroups_means_no_limits(tmp_path):
    assert list(cgroups.memory_groups(7, tmp_path)) == []
    assert cgroups.cpu_quota(7, tmp_path) is None


def test_pools_are_known_by_their_libraries_and_ruled_out_by_their_variables():
    code = ["/opt/openblas/libz.so", "/lib/libmkl_core.so.2", "/lib/libiomp5.so"]
    assert pools_in_use(code, {}) == ["MKL", "OpenMP"]
    assert pools_in_use(code, {"MKL_NUM_THREADS": "1"}) == ["OpenMP"]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (errno.EPERM, "forbid"),
        (errno.ENOSYS, "does not have it"),
        (errno.ENOMEM, "ulimit -l"),
        (errno.EMFILE, "Too many open files"),
    ],
)
def test_a_refusal_of_io_uring_is_explained(code, words):
    assert words in machine_check.explain_refusal(code)


def test_the_machine_check_agrees_with_the_reader_about_io_uring():
    assert (machine_check.examine().io_uring_refused is None) == (
        dlstore.io_backend() == "io_uring"
    )


def test_a_default_docker_container():
    found = dataclasses.replace(
        machine_check.examine(),
        io_uring_refused=machine_check.explain_refusal(errno.EPERM),
        machine_cpus=64,
        allowed_cpus=64,
        cpu_quota=4.0,
        memory=Level(1 << 20, 1 << 30),
        shared_memory=Level(0, 64 << 20),
    )
    lines = machine_check.as_text(found).splitlines()
    assert max(map(len, lines)) < 80
    text = " ".join(" ".join(lines).split())
    for words in ("reads on threads", "4 usable of 64", "a cgroup's limit", "/dev/shm is small"):
        assert words in text
