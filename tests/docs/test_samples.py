"""Each page's Python and its dlstore commands run as they stand, from top to bottom."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import PAGES, blocks_of, needs_vision, run_python, text_of
from tests.remote import servers

NOT_RUN = {
    "srun -n 64 sh -c 'dlstore build imagenet/train train/ --shard $SLURM_PROCID/$SLURM_NTASKS'": (
        "it needs a Slurm cluster"
    ),
}
OUR_COMMAND = re.compile(r"(^|-m |['/])dlstore( [a-z]| --)")

# The checkout is on the path but not installed, so it has no `dlstore` script.
SHELL = """
dlstore() { python -m dlstore "$@"; }
torchrun() {
    python -m torch.distributed.run --local-addr=127.0.0.1 \\
        --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 "$@"
}
"""


def commands_in(block):
    lines = block.text.replace("\\\n", "").splitlines() if block.language == "sh" else []
    return [line for line in lines if OUR_COMMAND.search(line.partition(" #")[0])]


def samples_of(page):
    return [block for block in blocks_of(page) if block.language == "python" or commands_in(block)]


def run_command(command):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PID": str(os.getpid())}  # for `doctor` to watch
    done = subprocess.run(
        ["bash", "-euc", SHELL + command], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


@pytest.fixture(autouse=True)
def _forked_workers():
    """A sample is no file, so a worker of Python 3.14's forkserver could not import its classes."""
    usual = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


@pytest.fixture
def bucket_named_so(tmp_path_factory, monkeypatch, fresh_cache):
    with servers.minio(tmp_path_factory.mktemp("s3")) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.new_bucket("bucket").endpoint)
        yield


@pytest.mark.parametrize("page", [page for page in PAGES if samples_of(page)])
def test_samples_run(page, sources, stores, tmp_path, monkeypatch, request):
    shutil.copytree(sources, tmp_path, dirs_exist_ok=True)
    for store in stores.iterdir():
        if not any(re.search(f"build.*{store.name}", block.text) for block in samples_of(page)):
            shutil.copy(store, tmp_path)
    monkeypatch.chdir(tmp_path)
    if any("s3://bucket/" in block.text for block in samples_of(page)):
        request.getfixturevalue("bucket_named_so")

    for block in samples_of(page):
        if block.language == "python" and not needs_vision(block):
            run_python(block, page)
        for command in commands_in(block):
            if command not in NOT_RUN:
                run_command(command)


@pytest.mark.parametrize("page", PAGES)
def test_no_sample_hides_under_another_language(page):
    blocks = blocks_of(page)
    assert text_of(page).count("```") == 2 * len(blocks)
    languages = {"python", "sh", "text", "toml", "json", ""}
    if page == "README.md":
        languages.add("diff")  # tests/vision runs both of its sides
    assert {block.language for block in blocks} <= languages


def test_what_is_not_run_is_still_in_the_manual():
    blocks = [block for page in PAGES for block in blocks_of(page)]
    assert NOT_RUN.keys() <= {command for block in blocks for command in commands_in(block)}
