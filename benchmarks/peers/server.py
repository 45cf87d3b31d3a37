"""A process for each side, in its own environment. It imports once, and forks for every trial."""

import gc
import importlib
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.harness import HERE

TIME_LIMIT = 300


class TrialFailed(Exception):
    """The message is the side's own traceback."""


class Server:
    def __init__(self, python: Path, module: str, scratch: Path, trials: str) -> None:
        self._connection, theirs = Pipe()
        environment = {
            **os.environ,
            "PYTHONPATH": str(HERE.parent),
            "PYTHONWARNINGS": "ignore",
            "TQDM_DISABLE": "1",
            "PYTHONDONTWRITEBYTECODE": "",  # or a late import is compiled in every trial
            # A pool of spinning threads in each process slows every side.
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            # No peer may use the network, or leave files behind.
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_ALBUMENTATIONS_UPDATE": "1",
            "LITDATA_DISABLE_VERSION_CHECK": "1",
            "HOME": str(scratch),
            "TMPDIR": str(scratch),
        }
        self._process = subprocess.Popen(
            [python, "-m", __name__, module, trials, str(theirs.fileno())],
            env=environment,
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        theirs.close()
        self._answer()

    def call(self, function: str, *arguments: Any) -> Any:
        """Runs a function of the module `trials` on this side."""
        self._connection.send((function, arguments))
        return self._answer()

    def _answer(self) -> Any:
        try:
            failure, value = self._connection.recv()
        except EOFError:
            raise TrialFailed(f"its process ended with status {self._process.wait()}") from None
        if failure:
            raise TrialFailed(failure)
        return value

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()


def in_fork(function: Callable[..., Any], side: ModuleType, arguments: Any) -> tuple[str, Any]:
    """Ends the child with all its workers afterwards, since not every loader can be stopped."""
    ours, theirs = Pipe()
    child = os.fork()
    if not child:
        os.setpgid(0, 0)
        try:
            theirs.send(("", function(side, *arguments)))
        except BaseException:
            theirs.send((traceback.format_exc(), None))
        os.killpg(0, signal.SIGKILL)
    theirs.close()
    try:
        return ours.recv() if ours.poll(TIME_LIMIT) else (f"no answer in {TIME_LIMIT} s", None)
    except EOFError:
        return "its process crashed", None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
        if hasattr(side, "clean_up"):
            side.clean_up()


def serve(module: str, trials: str, connection: Connection) -> None:
    try:
        side = importlib.import_module(module)
        trial = importlib.import_module(trials)
    except Exception:
        connection.send((traceback.format_exc(), None))
        return
    gc.freeze()  # or each collection in a child would copy the imports
    connection.send(("", None))
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            function, arguments = connection.recv()
            connection.send(in_fork(getattr(trial, function), side, arguments))


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Connection(int(sys.argv[3])))
