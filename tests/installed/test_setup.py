"""A build that cannot succeed says how to mend that, in one command."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_build_names_all_that_it_lacks(tmp_path):
    for name in ("liblz4", "libxxhash", "libjpeg", "libwebp"):
        (tmp_path / f"{name}.pc").write_text(f"Name: {name}\nDescription: -\nVersion: 1\n")
    only_those = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CC": "absent-cc"}
    command = [sys.executable, "setup.py", "-q", "build_ext", "-b", tmp_path, "-t", tmp_path]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | only_those, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-4:] == [
        "dlstore needs a C compiler, liburing, libisal, libcurl to build. Run one of:",
        "    sudo apt-get install build-essential liburing-dev libisal-dev libcurl4-openssl-dev",
        "    sudo dnf install gcc liburing-devel isa-l-devel libcurl-devel",
        "    sudo pacman -S base-devel liburing isa-l curl",
    ]
