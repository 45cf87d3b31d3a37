"""Sources and transforms that end the program, and builds in a process that can have no child."""

import functools
import multiprocessing
import os
import signal
import sys

import pytest

import dlstore
from dlstore import SourceError
from tests.building.helpers import build, run, write_files

CODE = """
import sys
def stop(*_): sys.exit({})
def generator(): yield 1; stop()
class Items:
    def __len__(self): return 3
    def __getitem__(self, index): return index if index < 2 else stop()
class Length(Items):
    __len__ = stop
def several(record): yield record; stop()
"""


@pytest.mark.parametrize(
    ("arguments", "status", "place"),
    [
        ("user.py:generator", "", "item 1"),
        ("user.py:generator --shard-size 1", "0", "item 1"),
        ("user.py:Items --on-error skip", "0", "[2]"),
        ("user.py:Items --workers 2", "3", "[2]"),
        ("user.py:Length", "'no data'", "the source"),
        ("user.py:stop", "0", "user.py:stop"),
        ("at_import.py:anything", "0", "at_import.py"),
        ("a.jsonl --transform at_import.py:anything", "2", "at_import.py"),
        ("a.jsonl --transform user.py:stop --on-error skip", "0", "line 1"),
        ("a.jsonl --transform user.py:several --workers 1", "0", "line 1"),
        ("a.jsonl --transform user.py:stop --batched", "0", "the transform"),
        ("a.jsonl --transform user.py:stop --batched --workers 1", "0", "a worker"),
    ],
)
def test_an_exit_is_a_failure(tmp_path, monkeypatch, capsys, arguments, status, place):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    code = CODE.format(status).encode()
    write_files(tmp_path, {"user.py": code, "at_import.py": code + b"stop()", "a.jsonl": b"{}\n"})
    source, *flags = arguments.split()
    done = run(capsys, "build", source, "out.dls", *flags)
    assert done.status == 1 and not os.path.exists("out.dls")
    assert place in done.err and f"sys.exit({status})" in done.err and ".py, line 3" in done.err


def leave(status, *_):
    sys.exit(status)


@pytest.mark.parametrize("handler", [lambda *_: leave(7), functools.partial(leave, 7)])
def test_a_signal_handler_still_ends_the_program(tmp_path, handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(SystemExit, match="7"):
            build((signal.raise_signal(signal.SIGUSR1) for _ in "a"), tmp_path / "a.dls")
    finally:
        signal.signal(signal.SIGUSR1, before)


def build_with_workers(path, options):
    return list(dlstore.build(range(-3, 3), path, workers=2, **options))


def test_a_worker_of_a_pool_builds_by_itself(tmp_path):
    jobs = [(tmp_path / "a.dls", {}), (tmp_path / "b.dls", {"transform": abs})]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.starmap(build_with_workers, jobs) == [[*range(-3, 3)], [3, 2, 1, 0, 1, 2]]


def test_control_characters_in_a_name_are_escaped(tmp_path, capsys):
    write_files(tmp_path, {"in/a/x\nFAKE\x1b[2J.jpg": b"\xff\xd8\xff"})
    with pytest.raises(SourceError, match=r"x\\nFAKE\\x1b"):
        build(tmp_path / "in", tmp_path / "a.dls")
    for command in (["build", tmp_path / "in", tmp_path / "a.dls"], ["info", "x\nFAKE\x1b"]):
        error = run(capsys, *command).err
        assert "x\\nFAKE\\x1b" in error and error.count("\n") == 1
