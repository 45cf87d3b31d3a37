import os
import subprocess
from pathlib import Path

import pytest


def compiled(name, tmp_path_factory):
    source = Path(__file__).parent.parent / "c" / f"{name}.c"
    library = tmp_path_factory.mktemp("hook") / f"{name}.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture(scope="session")
def fault_hook(tmp_path_factory):
    return compiled("fault_hook", tmp_path_factory)


@pytest.fixture(scope="session")
def other_systems(tmp_path_factory):
    """For LD_PRELOAD, after any sanitizer's library."""
    return f"{os.environ.get('LD_PRELOAD', '')} {compiled('other_systems', tmp_path_factory)}"
