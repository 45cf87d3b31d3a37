"""The examples run as their own texts say."""

import json
import re

import numpy as np
import soundfile

from dlstore import Writer, build
from tests.examples import run_example


def test_mnist_learns(tmp_path):
    rng = np.random.default_rng(0)
    shapes = rng.integers(0, 200, (10, 28, 28), np.uint8)
    with Writer(tmp_path / "train.dls", names=("image", "label")) as writer:
        for i in range(2000):
            writer.add((shapes[i % 10] + rng.integers(0, 50, (28, 28), np.uint8), i % 10))
    assert "epoch 2: accuracy 100.0%" in run_example("mnist.py", tmp_path / "train.dls")


def test_gan_takes_all_its_steps():
    assert re.search(r"step 100: critic \d\.\d+, generator \d\.\d+", run_example("gan.py"))


def test_coco_counts_every_box(tmp_path):
    images = [{"id": i, "file_name": f"{i}.jpg"} for i in range(20)]
    boxes = [{"image_id": i, "bbox": [0.5, 1, 2, 3]} for i in range(20) for _ in range(i)]
    path = tmp_path / "instances.json"
    path.write_text(json.dumps({"images": images, "annotations": boxes}))
    assert run_example("coco.py", path).splitlines() == [
        "190 boxes in 20 images",
        "ids tensor([0, 1, 2, 3]) with [0, 1, 2, 3] objects",
    ]


def test_speech_learns_to_spell_tones(tmp_path):
    rng, lines = np.random.default_rng(0), []
    for i in range(48):
        letters = rng.permutation(6)[: 2 + i % 5]
        audio = np.sin(np.outer(letters + 1, np.arange(1600) / 5)).ravel() / 2
        soundfile.write(tmp_path / f"{i}.flac", audio, 16_000)
        text = "".join("abcdef"[letter] for letter in letters)
        lines.append({"audio_filepath": f"{i}.flac", "duration": len(audio) / 16_000, "text": text})
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    build(tmp_path / "a.jsonl", tmp_path / "a.dls", files="audio_filepath", quiet=True)
    output = run_example("speech.py", tmp_path / "a.dls", "--seconds", "2.5", "--workers", "2")
    losses, seconds = np.float64(re.findall(r"loss ([\d.]+), up to ([\d.]+) s", output)).T
    assert losses[-1] < losses[0] / 20 and 2 < seconds.max() <= 2.5
