"""The script behind `make demo` runs, on a small data set in Fashion-MNIST's format."""

import os
import re
import subprocess
import sys

from tests.docs.pages import ROOT


def test_the_demo_learns_and_compares_three_loaders(sources):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/fashion_mnist.py"],
        env={**os.environ, "FASHION_MNIST": str(sources)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Epoch 3: test accuracy ([\d.]+)%", done.stdout)[1]) > 50
    assert len(re.findall(r"^.*Loader on .* [\d,]+/s", done.stdout, re.M)) == 3
