"""What the tests of writing share."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from dlstore import ArenaDataset
from dlstore.remote.providers.s3 import S3

ROWS = np.arange(60)[:, None].repeat(128, 1)
INDEX = ".shard.index"

# Runs a command, and dies by SIGKILL just before the given call of one of the provider's methods.
KILLED = """
import os, signal, sys
from dlstore.cli import main
from dlstore.remote.providers.s3 import S3
method, ending = sys.argv[1:3]
real = getattr(S3, method)
def call(self, *arguments):
    if any(str(argument).endswith(ending) for argument in arguments):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, *arguments)
setattr(S3, method, call)
main(sys.argv[3:])
"""


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    """Shared, since a build waits until its source is a few seconds old."""
    path = tmp_path_factory.getbasetemp() / "rows.npy"
    if not path.exists():
        np.save(path, ROWS)
    return path


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """Also fails a test that leaves a file there, or in the working folder."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.chdir(folder)
    yield folder
    assert os.listdir(folder) == []


@pytest.fixture
def uploads(monkeypatch):
    """The keys of the stores that were sent."""
    sent, upload = [], S3.upload

    def record(self, path, key, *rest):
        upload(self, path, key, *rest)
        if key.endswith((".dls", ".part")):
            sent.append(key)

    monkeypatch.setattr(S3, "upload", record)
    return sent


def after_each_change(monkeypatch, bucket, *refusals):
    """A list that gets the bucket's records after each write, unless opening it is so refused."""
    seen, lock = [], threading.Lock()

    def watched(method):
        def call(*arguments):
            with lock:
                method(*arguments)
                with contextlib.suppress(*refusals):
                    seen.append(list(ArenaDataset(bucket.url)))

        return call

    for name in ("upload", "copy", "delete"):
        monkeypatch.setattr(S3, name, watched(getattr(S3, name)))
    return seen


def kill_at(method, ending, *command):
    arguments = [sys.executable, "-c", KILLED, method, ending, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == -9, done.stderr


def firsts(path):
    with ArenaDataset(path) as ds:
        return [int(row[0]) for row in ds]


def objects(bucket, prefix=""):
    keys = [key for key in bucket.keys() if key.startswith(prefix)]  # noqa: SIM118
    return {key.removeprefix(prefix): bucket.get(key) for key in keys}


def space_in(folder):
    """The bytes of the files there that this process holds open, with or without a name."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        try:
            if os.readlink(link).startswith(f"{folder}/"):
                sizes[link.stat().st_ino] = link.stat().st_size
        except FileNotFoundError:
            pass
    return sum(sizes.values())


def allow_anyone(bucket, *actions):
    resources = [f"arn:aws:s3:::{bucket.name}", f"arn:aws:s3:::{bucket.name}/*"]
    rule = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Resource": resources}
    rules = [rule | {"Action": [f"s3:{action}" for action in actions]}]
    policy = json.dumps({"Version": "2012-10-17", "Statement": rules})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
