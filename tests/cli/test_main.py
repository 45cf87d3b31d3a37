import os
import pty
import re
import signal
import subprocess
import sys
import termios
import tomllib
from pathlib import Path

import psutil
import pytest

from dlstore import SourceError, __version__, sources
from tests.building.helpers import build, image_folder, run, write_files

DLSTORE = [sys.executable, "-m", "dlstore"]
SLOW = """
import os, time
class Slow:
    def __len__(self): return 10**6
    def __getitem__(self, index):
        if index == 60: os.write(1, b"running\\n")
        time.sleep(0.01)
        return index
"""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shard 2/2", "0 to N-1"),
        ("--shard x", "I/N"),
        ("--shard-size big", "not a size"),
        ("--shard-size 0", "--shard-size takes"),
        ("--shard 0/2 --shard-size 1G", "leave out --shard-size"),
        ("--shard-size 1G --set-name ../x", "--set-name takes"),
        ("--quality 101", "from 1 to 100"),
        ("--workers -1", "--workers takes"),
        ("--link --short-side 9", "--link leaves"),
        ("--dtype uint8", "does not apply"),
        ("--compress zip", "invalid choice"),
    ],
)
def test_wrong_usage_is_status_2(tmp_path, capsys, flags, message):
    root = image_folder(tmp_path / "in")
    status, _, err = run(capsys, "build", root, tmp_path / "a.dls", *flags.split())
    assert status == 2
    assert message in err
    assert list(tmp_path.iterdir()) == [root]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build gone b.dls", "gone: No such file"),
        ("build odd.xyz b.dls", "name it with --format"),
        ("build in a.dls", "--overwrite"),
        ("build in odd.xyz --overwrite", "is not a store"),
        ("build in in", "is a folder"),
        ("build in new/", "or pass --shard-size"),
        ("build a-{00..12}.tar b.dls", "a-{00..12}.tar: No such file or directory; for {0..9}"),
        ("build in odd.xyz/b.dls", "odd.xyz"),
        ("build in a.dls b.dls", "looks like"),
        ("build no_such_module:data b.dls", "No module named"),
        ("build os:getpid b.dls", "neither a dataset"),
        ("info gone.dls", "gone.dls"),
        ("verify odd.xyz", "odd.xyz"),
        ("show a.dls 1", "there is no record 1"),
        ("show a.dls --png a.png", "no image"),
        ("export a.dls in", "in use"),
        ("export a.dls a.dls --format tar --overwrite", "another name"),
    ],
)
def test_a_failure_is_one_line_and_status_1(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(write_files(tmp_path, {"odd.xyz": b"\x01\x02\0\xff"}))
    image_folder(tmp_path / "in")
    build([1], "a.dls")
    status, _, err = run(capsys, *command.split())
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


def test_an_unknown_keyword_is_a_type_error(tmp_path):
    with pytest.raises(TypeError, match="shufle"):
        build([1], tmp_path / "a.dls", shufle=True)


def test_the_printed_lines_open_the_result(tmp_path, capsys):
    out = tmp_path / 'it\'s "odd" [1] \x1b[31m\n.dls'
    printed = run(capsys, "build", image_folder(tmp_path / "in"), out).out
    assert "\x1b" not in printed
    scope = {}
    exec("\n".join(line[4:] for line in printed.splitlines() if line.startswith("    ")), scope)
    assert (scope["image"].size, scope["label"]) == ((40, 30), 0)


def test_a_missing_library_is_a_message():
    with pytest.raises(SourceError, match="pip install absent-library"):
        sources.require("absent_library.part", "absent-library")


def test_the_version_is_the_packages(capsys):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert __version__ == project["version"]
    assert run(capsys, "--version") == (0, f"dlstore {__version__}\n", "")


def test_every_flag_is_documented(capsys):
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join(page.read_text() for page in docs.glob("*.md"))
    for command in ("build", "info", "verify", "show", "export"):
        flags = set(re.findall(r"^  (--[a-z-]+)", run(capsys, command, "--help").out, re.M))
        assert not [flag for flag in flags if flag not in manual]


@pytest.mark.parametrize("flags", [[], ["--shuffle"], ["--shard-size", "1MiB"]])
def test_a_full_disk_is_a_message_and_leaves_nothing(tmp_path, flags):
    root = image_folder(tmp_path / "in", each=20, size=(400, 300))
    limited = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh"]
    command = [*limited, *DLSTORE, "build", root, tmp_path / "a.dls", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "File too large" in done.stderr
    assert str(tmp_path) in done.stderr
    assert list(tmp_path.iterdir()) == [root]


def test_a_closed_pipe_is_quiet(tmp_path):
    build(range(50_000), tmp_path / "a.dls")
    command = [*DLSTORE, "show", tmp_path / "a.dls", ":"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"Record 0\n"
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def start_slow_build(folder, *flags, **options):
    (folder / "slow.py").write_text(SLOW)
    command = [*DLSTORE, "build", "slow:Slow", "a.dls", *flags]
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, start_new_session=True, **options
    )
    assert b"running\n" in iter(child.stdout.readline, b"")
    return child


@pytest.mark.parametrize("workers", ["0", "2"])
def test_ctrl_c_is_quiet_and_leaves_nothing(tmp_path, workers):
    with start_slow_build(tmp_path, "--workers", workers, stderr=subprocess.PIPE) as child:
        os.killpg(child.pid, signal.SIGINT)
        assert (child.stderr.read(), child.wait()) == (b"", 130)
    assert set(os.listdir(tmp_path)) <= {"slow.py", "__pycache__"}


def test_workers_do_not_outlive_a_killed_build(tmp_path):
    with start_slow_build(tmp_path, "--workers", "2") as child:
        assert len(psutil.Process(child.pid).children()) == 2
        child.kill()
        child.communicate(timeout=500)  # It returns once no worker holds the pipe.


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with start_slow_build(tmp_path, stderr=theirs) as child:
        shown = os.read(ours, 4096)
        child.kill()
    os.close(ours), os.close(theirs)
    assert b"packing" in shown


@pytest.mark.parametrize("line", ["info {}", "info a.dls {}", "build {} a.dls", "cp {} a.dls"])
def test_an_option_without_its_flag_is_not_shown(capsys, monkeypatch, tmp_path, line):
    monkeypatch.chdir(tmp_path)
    result = run(capsys, *line.format("secret=hush/hush").split())
    assert result.status and "secret=..." in result.err and "hush" not in result.err


def test_a_path_with_an_equals_sign_is_shown(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"year=2024/a.jsonl": b"{"})
    assert "year=2024/a.jsonl" in run(capsys, "build", "year=2024/a.jsonl", "a.dls").err
