import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"


def test_the_example_learns_a_repeated_sentence(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("the quick brown fox jumps over the lazy dog. " * 100)
    command = [sys.executable, EXAMPLE, text, "--steps", "15"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    first, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert "70 windows" in output and last < first / 4
