"""An environment for each peer, since their requirements conflict.

Each lies over the one that runs the benchmarks, so that all sides have the same torch.
"""

import hashlib
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from benchmarks.harness import Bench, Unavailable
from benchmarks.peers.roster import Side


def python_for(bench: Bench, side: Side) -> Path:
    """The interpreter that can import the side. The first call installs it."""
    if not side.requirements:
        return Path(sys.executable)
    digest = hashlib.sha256(repr((sys.prefix, side.requirements)).encode()).hexdigest()[:8]
    folder = bench.cached(f"env-{side.module}-{digest}", lambda path: install(side, path))
    return folder / "bin" / "python"


def install(side: Side, folder: Path) -> None:
    venv.create(folder, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": folder})
    Path(packages, "below.pth").write_text(sysconfig.get_path("purelib") + "\n")
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--no-compile", *side.requirements]
    done = subprocess.run(pip, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        last_lines = "\n".join(done.stdout.splitlines()[-12:])
        raise Unavailable(f"pip cannot install {' '.join(side.requirements)}:\n{last_lines}")
