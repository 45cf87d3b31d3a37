"""Commands that are ended from outside, or run out of memory or room."""

import os
import signal
import subprocess
import sys

import pytest

from dlstore import ArenaDataset
from dlstore.cli import export
from tests.building.helpers import build, read_files, run
from tests.cli.test_main import DLSTORE, start_slow_build

# Runs a command, which gets a signal just before its nth call of an audited function.
INTERRUPTED = """
import itertools, os, sys
from dlstore.cli import main
number, event, word, nth, *command = sys.argv[1:]
calls = itertools.count(1)
def hook(name, arguments):
    if name == event and word in str(arguments[0]) and next(calls) == int(nth):
        os.kill(os.getpid(), int(number))
sys.addaudithook(hook)
sys.exit(main(command))
"""
EXPORTED = {f"{number}.txt": b"%d" % number for number in range(9)}


def interrupt(number, moment, *command):
    arguments = map(str, [int(number), *moment.split(), *command])
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, *arguments], capture_output=True)
    assert (done.returncode, done.stderr) == (-number, b"")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(map(str, range(9)), "a.dls")
    return "a.dls"


@pytest.mark.parametrize(
    ("number", "moment", "exists"),
    [
        (signal.SIGTERM, "open .txt 5", False),
        (signal.SIGHUP, "open .txt 5", True),
        (signal.SIGTERM, "os.rename .txt 5", True),
        (signal.SIGKILL, "open .txt 5", False),
        (signal.SIGKILL, "open .txt 5", True),
        (signal.SIGKILL, "os.rename .txt 5", True),
    ],
)
def test_an_export_that_is_ended_can_be_repeated(store, tmp_path, capsys, number, moment, exists):
    if exists:
        os.mkdir("out")
    before = sorted(tmp_path.rglob("*"))
    interrupt(number, moment, "export", store, "out")
    assert (sorted(tmp_path.rglob("*")) == before) == (number != signal.SIGKILL)
    assert run(capsys, "export", store, "out").status == 0
    assert read_files(tmp_path / "out") == EXPORTED
    assert (sorted(os.listdir()), len(os.listdir("out"))) == ([store, "out"], 9)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("command", ["export a.dls b.tar", "cp a.dls b.dls"])
def test_a_file_that_was_not_finished_is_cleared(store, capsys, number, command):
    interrupt(number, "os.rename . 1", *command.split())
    assert command.split()[-1] not in os.listdir()
    assert run(capsys, *command.split()).status == 0
    assert sorted(os.listdir()) == command.split()[1:]


@pytest.mark.parametrize("flags", [["--workers", "2"], ["--shard-size", "1"]])
def test_sigterm_ends_a_build_quietly_and_leaves_nothing(tmp_path, flags):
    with start_slow_build(tmp_path, *flags, stderr=subprocess.PIPE) as child:
        child.terminate()
        assert (child.stderr.read(), child.wait()) == (b"", -signal.SIGTERM)
    assert set(os.listdir(tmp_path)) <= {"slow.py", "__pycache__"}


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("export large.dls out", "/out/0"),
        ("export large.dls out.tar", "/out.tar"),
        ("export large.dls out.jsonl.gz", "/out.jsonl.gz"),
        ("cp large.dls copy.dls", "copy.dls"),
    ],
)
def test_a_full_disk_is_named(tmp_path, command, named):
    build([os.urandom(200_000)], tmp_path / "large.dls")
    limited = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", *DLSTORE, *command.split()]
    done = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert named in done.stderr and "File too large" in done.stderr
    assert os.listdir(tmp_path) == ["large.dls"]


@pytest.mark.parametrize("command", ["export a.dls -", "info a.dls"])
def test_a_full_stdout_is_named(store, monkeypatch, command):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        done = subprocess.run([*DLSTORE, *command.split()], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and done.stderr.endswith(b": stdout: No space left on device\n")


def test_a_lack_of_memory_is_a_message(store, monkeypatch, capsys):
    monkeypatch.setattr("dlstore.cli.export._write_lines", lambda *_: bytearray(1 << 60))
    assert run(capsys, "export", store, "a.jsonl") == (1, "", "dlstore export: out of memory\n")


@pytest.mark.parametrize(
    "command", ["cp a.dls set/", "cp a.dls set/b.dls", "build a.dls set/b.dls"]
)
def test_a_store_that_joins_a_set_gets_a_note(store, capsys, command):
    build([1, 2], "set", shard_size=1)
    assert "opens with" not in run(capsys, *command.replace("set/", "other/").split()).out
    assert "holds the set 'shard'" in run(capsys, *command.split()).out
    assert len(ArenaDataset("set")) == 11


def test_an_export_does_not_disturb_one_that_is_running(store, tmp_path, monkeypatch, capsys):
    write_folder = export._write_folder

    def with_a_rival(*arguments):
        monkeypatch.setattr(export, "_write_folder", write_folder)
        assert "another export is writing out" in run(capsys, "export", store, "out").err
        write_folder(*arguments)

    monkeypatch.setattr(export, "_write_folder", with_a_rival)
    assert run(capsys, "export", store, "out").status == 0
    assert read_files(tmp_path / "out") == EXPORTED
