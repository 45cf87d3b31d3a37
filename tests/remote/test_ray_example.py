import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from dlstore import ArenaDataset

EXAMPLE = Path(__file__).parents[2] / "examples/ray_build.py"


def test_ray_builds_a_set_in_a_bucket(bucket, tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(300))
    # Without this file Ray probes the clouds' metadata addresses, even with usage stats off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as short:  # The paths of Ray's sockets must be.
        environment = os.environ | {
            "HOME": str(tmp_path),
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, it then uses only loopback.
        }
        command = [sys.executable, EXAMPLE, tmp_path / "rows.npy", bucket.url, "3"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "has 300 records" in done.stdout, done.stderr
    assert bucket.keys() == [".shard.index", *(f"shard-0000{n}.dls" for n in range(3))]
    assert sorted(ds := ArenaDataset(bucket.url)) == list(range(300)) != list(ds)
