import itertools
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

JOBS = Path(__file__).parent / "jobs"


def flat(batches):
    return [int(index) for index in itertools.chain.from_iterable(batches)]


def run_together(*commands):
    """Runs Python once for each list of arguments, all at once and on loopback."""
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, *map(str, command)], env=env, start_new_session=True)
        for command in commands
    ]
    try:
        assert [process.wait() for process in processes] == [0] * len(commands)
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
