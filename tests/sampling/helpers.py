import itertools
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dlstore

JOBS = Path(__file__).parent / "jobs"


def write_store(path, records, **options):
    with dlstore.Writer(path, **options) as writer:
        writer.extend(records)
    return path


def flat(batches):
    return [int(index) for index in itertools.chain.from_iterable(batches)]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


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
