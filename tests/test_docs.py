"""The code in the README, the guide and the Loader's page runs as it stands."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dlstore import Writer

ROOT = Path(__file__).parent.parent
SAMPLES = {
    f"{page}:{number}": code
    for page in ("README.md", "docs/guide.md", "docs/loader.md")
    for number, code in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    )
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Writer("digits.dls", names=("image", "label")) as writer:
        writer.extend((np.full((28, 28), i % 256, np.uint8), i % 10) for i in range(300))
    with Writer("train.dls", names=("image", "label")) as writer:
        writer.extend((Image.new("RGB", (40, 30)), i) for i in range(3))
    Path("annotations.json").write_text(json.dumps([{"id": 1}]))
    exec(compile(SAMPLES[name], name, "exec"), {})


@pytest.mark.parametrize("page", ["README.md", *sorted(ROOT.glob("docs/*.md"))], ids=str)
def test_links_lead_somewhere(page):
    page = ROOT / page
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
