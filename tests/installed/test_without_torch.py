"""The dependencies that pyproject.toml requires are enough: no torch, and no extra."""

import subprocess
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """The interpreter of an environment made of links to dlstore and to what it requires."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "dlstore").symlink_to(ROOT / "dlstore")
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        installed = distribution(Requirement(line).name)
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            (site / name).symlink_to(installed.locate_file(name))
    return folder / "bin" / "python"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def test_the_core_packs_and_reads(bare_python):
    result = run(bare_python, "-I", Path(__file__).with_name("core.py"))
    assert (result.returncode, result.stderr) == (0, "")
    assert "The core works without torch" in result.stdout


def test_a_store_is_read_over_tls(bare_python):
    result = run(bare_python, "-I", Path(__file__).with_name("remote.py"))
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "use",
    [
        "dlstore.Sampler(ds)",
        "dlstore.TokenBatchSampler(ds, 10)",
        "dlstore.BucketBatchSampler(ds, 10)",
        "dlstore.Loader(ds, output='torch')",
        "dlstore.collate([ds[0]])",
    ],
)
def test_what_needs_torch_says_so(bare_python, use):
    program = f"import dlstore; ds = dlstore.ArenaDataset.from_records([1]); {use}"
    error = run(bare_python, "-I", "-c", program).stderr.splitlines()[-1]
    assert error.startswith(("ImportError", "ModuleNotFoundError"))
    assert "torch" in error
