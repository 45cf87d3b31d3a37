import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.remote.fixtures import *  # noqa: F403
from tests.remote.isolation import isolate

isolate()

# Programs that the tests start must import this checkout, from whatever folder they run in.
ROOT = str(Path(__file__).resolve().parent.parent)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ROOT, os.environ.get("PYTHONPATH")]))

# Test processes already fill the cores, and torch's threads would spin waiting for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The trainers must neither fetch nor report anything.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

# A script's background jobs ignore Ctrl-C, and the tests' programs would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# The same examples on every run, and no verdict that depends on the machine's speed.
# `--hypothesis-profile thorough` searches for new failures instead.
untimed = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.register_profile("repeatable", untimed, derandomize=True)
settings.register_profile("thorough", untimed, derandomize=False, max_examples=5000)
settings.load_profile("repeatable")


@pytest.fixture
def disk_folder():
    """Unlike tmp_path it is never in memory, other users can reach it, and it is not kept."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)
