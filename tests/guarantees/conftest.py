import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def fault_hook(tmp_path_factory):
    source = Path(__file__).parent.parent / "c" / "fault_hook.c"
    library = tmp_path_factory.mktemp("hook") / "fault_hook.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def disk_folder():
    """Unlike tmp_path it is never in memory, other users can reach it, and it is not kept."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)
