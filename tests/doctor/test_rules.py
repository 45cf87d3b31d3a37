"""The rules, on recordings of the real jobs in benchmarks/scenarios/_doctor_jobs.py."""

import copy
import dataclasses

import pytest

from dlstore.doctor.job import Job
from dlstore.doctor.recording import Level, Usage, add_sample, change
from tests.doctor.helpers import NAMES, findings, ids, load, with_workers

CASES = {
    "copying": ("copy-on-write", "copying the main process's memory"),
    "faults": ("kernel-time", "for page faults"),
    "reclaim": ("kernel-time", "for memory reclaim"),
    "seeks": ("disk-wait", "seek-bound"),
    "bandwidth": ("disk-wait", "bandwidth-bound"),
    "openblas": ("oversubscription", "from the OpenBLAS pool"),
    "openmp": ("oversubscription", "from the OpenMP pool"),
    "opencv": ("oversubscription", "from the OpenCV pool"),
    "restarts": ("worker-restarts", "again and again"),
    "busy-loop": ("idle-workers", "more workers will not help"),
    "heavy": ("cpu-bound", "in user code"),
    "chunks": ("cpu-bound", "in user code"),
    "pinned": ("cpu-bound", "pinned to one core"),
    "shm": ("limits", "/dev/shm is nearly full"),
    "files": ("limits", "file descriptors"),
    "memory": ("limits", "memory is nearly used up"),
}


def said(finding):
    return f"{finding.summary} {finding.evidence}"


def scale(recording, **factors):
    for process in recording.processes:
        process.samples = [
            sample._replace(**{name: getattr(sample, name) * by for name, by in factors.items()})
            for sample in process.samples
        ]


@pytest.mark.parametrize("case", CASES)
def test_the_fault_is_the_first_finding(case):
    first = findings(load(f"{case}-faulty"))[0]
    expected_id, words = CASES[case]
    assert first.id == expected_id
    assert words in said(first)
    assert any(character.isdigit() for character in first.evidence)
    assert "dlstore" in first.remedy  # as the cure, or to say that it is not


@pytest.mark.parametrize("case", CASES)
def test_the_remedy_removes_the_finding_and_leaves_no_fault(case):
    for finding in findings(load(f"{case}-remedied")):
        assert CASES[case][1] not in said(finding)
        assert finding.severity == "bottleneck"


@pytest.mark.parametrize("name", ["plain", "dlstore", "loader", "mapped-file"])
def test_a_healthy_job_has_no_findings(name):
    assert findings(load(f"healthy-{name}")) == []


def test_page_cache_is_not_private_memory():
    worker = Job(load("healthy-mapped-file")).workers[0]
    assert worker.memory.shared > 500 << 20
    assert worker.memory.private < 50 << 20


def test_many_lightly_loaded_workers_are_no_fault_though_much_of_their_time_is_kernel_time():
    assert findings(with_workers(load("shm-remedied"), 96, cores=64)) == []


@pytest.mark.parametrize("name", NAMES)
def test_rules_change_nothing(name):
    recording = load(name)
    findings(recording)
    assert recording == load(name)


def test_pages_that_the_parent_wrote_are_not_blamed_on_workers():
    recording = load("copying-faulty")
    scale(recording, minor_faults=0.1)
    assert "copy-on-write" not in ids(recording)


def test_copying_is_scaled_up_to_workers_whose_memory_was_not_measured():
    recording = with_workers(load("copying-faulty"), 96, cores=64)
    for process in recording.processes[4:]:
        process.memory = None
    assert "GiB in 96 workers" in findings(recording)[0].evidence


def test_compaction_is_named_when_the_kernel_counts_stalls():
    recording = load("faults-faulty")
    recording.paging = [s._replace(compaction_stalls=500 * s.time) for s in recording.paging]
    assert "huge-page compaction" in findings(recording)[0].summary


def test_kernel_time_without_paging_is_put_down_to_system_calls():
    recording = load("faults-faulty")
    scale(recording, minor_faults=0)
    assert "system calls" in findings(recording)[0].summary


def test_kernel_time_that_fast_reading_explains_is_no_fault():
    recording = load("bandwidth-faulty")
    scale(recording, kernel=3, disk_bytes=3, blocked=0)
    assert "kernel-time" not in ids(recording)
    scale(recording, disk_bytes=0)
    assert "kernel-time" in ids(recording)


def test_waiting_that_no_disk_explains_points_to_the_network():
    recording = load("seeks-faulty")
    scale(recording, disk_bytes=0)
    assert "network file system" in findings(recording)[0].evidence


def test_the_disk_is_found_without_the_right_to_see_the_jobs_reads():
    recording = load("seeks-faulty")
    scale(recording, disk_bytes=0)
    for process in recording.processes:
        process.denied = ["reads"]
    assert "seek-bound" in findings(recording)[0].summary


def test_another_programs_disk_is_not_blamed():
    recording = load("seeks-faulty")
    [expected] = findings(recording)
    recording.disks["nvme0n1"] = [
        sample._replace(bytes=3e9 * sample.time, requests=5e3 * sample.time, busy=sample.time)
        for sample in next(iter(recording.disks.values()))
    ]
    assert findings(recording) == [expected]


def test_too_many_plain_workers_are_not_blamed_on_a_pool():
    first = findings(with_workers(load("heavy-faulty"), 16, cores=2))[0]
    assert first.id == "oversubscription"
    assert "num_workers" in first.remedy
    assert "pool" not in first.evidence


def test_a_cpu_quota_counts_as_the_number_of_cores():
    recording = with_workers(load("heavy-faulty"), 16, cores=64)
    assert "oversubscription" not in ids(recording)
    recording.cpu_quota = 2.5
    assert "on 2.5 cores" in findings(recording)[0].evidence


def test_saturated_workers_are_told_to_multiply_only_if_cores_are_free():
    assert "will not help" in findings(load("heavy-faulty"))[0].remedy
    roomy = with_workers(load("heavy-faulty"), 2, cores=16)
    assert "raise `num_workers`" in findings(roomy)[0].remedy


def test_workers_that_queue_behind_other_programs_are_told_so():
    recording = load("heavy-faulty")
    scale(recording, user=0.5, kernel=0.5)
    assert "Other programs" in findings(recording)[0].remedy


def test_an_idle_second_loader_does_not_hide_a_saturated_one():
    recording = with_workers(load("busy-loop-faulty"), 16, cores=32)
    for worker in Job(load("heavy-faulty")).workers:
        recording.processes.append(dataclasses.replace(worker, parent=recording.processes[0].pid))
    assert ids(recording) == ["cpu-bound"]


def test_restarts_between_long_epochs_are_no_fault():
    recording = load("restarts-faulty")
    scale(recording, time=1000)
    assert "worker-restarts" not in ids(recording)


def test_a_brief_watch_judges_levels_but_not_rates():
    for name, expected in (("faults", []), ("copying", ["copy-on-write"])):
        recording = load(f"{name}-faulty")
        scale(recording, time=0.2)
        assert ids(recording) == expected


def test_start_up_before_the_first_worker_does_not_dilute_the_rates():
    recording = load("busy-loop-faulty")
    expected = findings(recording)
    main = recording.processes[0]
    main.samples.insert(0, main.samples[0]._replace(time=-600))
    assert findings(recording) == expected


def test_faults_come_before_bottlenecks_and_the_worst_first():
    recording = load("openblas-faulty")
    recording.shared_memory = Level(100, 100)
    assert ids(recording) == ["limits", "oversubscription", "cpu-bound"]


def test_a_launcher_is_neither_main_nor_worker():
    recording = load("healthy-plain")
    main = recording.processes[0]
    launcher = dataclasses.replace(copy.deepcopy(main), pid=main.parent, parent=1)
    recording.processes.insert(0, launcher)
    job = Job(recording)
    assert [job.role(p) for p in recording.processes] == ["other", "main", "worker", "worker"]


def test_workers_of_an_older_pytorch_are_known_by_their_fork():
    recording = load("copying-faulty")
    for process in recording.processes:
        process.name = "python"
    assert ids(recording)[0] == "copy-on-write"


def test_a_long_watch_keeps_few_samples_and_still_knows_when_start_up_ended():
    samples = []
    for second in range(10_001):
        add_sample(samples, Usage(time=second, user=min(second, 777) + second % 3 / 100))
    assert len(samples) <= 32
    assert change(samples, 0, 777).user == pytest.approx(777, abs=1)
    assert change(samples, 777, 10_000).user == pytest.approx(0, abs=1)
