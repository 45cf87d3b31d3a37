"""Builds as a user would, in the current folder, and runs the commands that the build suggests."""

import os
import re
import shlex
import subprocess

from dlstore import ArenaDataset
from tests.building.helpers import run


def built(capsys, *arguments):
    """The store, and what the build said."""
    status, out, err = run(capsys, "build", *arguments)
    assert status == 0, err
    return ArenaDataset(next(a for a in map(str, arguments) if a.endswith(".dls"))), out


def pasted(capsys, text, containing=""):
    """Runs the first suggested command that has the word, with a real shell to split it."""
    commands = re.findall(r"(?m): ((?:mkdir|dlstore build) .*)$", text)
    command = next(command for command in commands if containing in command)
    script = f"dlstore() {{ printf '%s\\0' \"$@\"; }}; {command}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert words.startswith(b"build\0"), shlex.quote(command)
    return built(capsys, *map(os.fsdecode, words.split(b"\0")[1:-1]))[0]
