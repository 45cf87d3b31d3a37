import json

import pytest

from dlstore.doctor import report
from dlstore.doctor.job import Job
from dlstore.doctor.recording import Memory
from tests.doctor.helpers import NAMES, findings, load, with_workers


def text(recording):
    return report.as_text(Job(recording), findings(recording))


@pytest.mark.parametrize("name", NAMES)
def test_every_report_fits_80_columns_and_keeps_code_on_one_line(name):
    for line in text(load(name)).splitlines():
        assert len(line) < 80
        assert line.count("`") % 2 == 0


@pytest.mark.parametrize("name", NAMES)
def test_json_is_strict_and_lists_every_process(name):
    recording = load(name)
    result = report.as_json(Job(recording), findings(recording))
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert [p["pid"] for p in result["processes"]] == [p.pid for p in recording.processes]
    assert all(finding.keys() >= {"id", "evidence", "remedy"} for finding in result["findings"])


def test_96_large_workers_fit_one_screen():
    recording = with_workers(load("seeks-faulty"), 96, cores=128)
    for process in recording.processes:
        process.memory = Memory(1000 << 30, 1023 << 20, 0, 999 << 20)
    lines = text(recording).splitlines()
    assert "96 workers on 128 cores" in lines[0]
    assert any(line.split()[:2] == ["+91", "(mean)"] for line in lines)
    assert len(lines) <= 24
    assert max(map(len, lines)) < 80
    table = lines[2 : lines.index("", 2)]
    assert len(set(map(len, table))) == 1


def test_a_process_name_cannot_reach_the_terminal():
    recording = load("healthy-plain")
    recording.processes[0].name = "\x1b[2J\n`"
    assert text(recording).startswith(f"Process {recording.processes[0].pid} (\\x1b[2J\\n`): 2 ")


def test_what_was_not_measured_is_not_shown_as_zero():
    recording = load("copying-faulty")
    for process in recording.processes:
        process.memory = None
    assert "copy-on-write would go unnoticed" in " ".join(text(recording).split())
    assert text(recording).splitlines()[4].split()[-5:-2] == ["-", "-", "-"]
