import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.remote.servers import free_port

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"
TEXTS = {"web": "the quick brown fox jumps over a lazy dog", "code": "def f ( x ) : return x"}


def write_inputs(folder):
    """The documents differ, so that a wrong batch has another loss."""
    for name, text in TEXTS.items():
        words = text.split() * 30
        lines = (json.dumps({"text": " ".join(words[n % 7 : n])}) for n in range(10, 150))
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    vocabulary = dict.fromkeys(["<end>", *" ".join(TEXTS.values()).split()])
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(vocabulary)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def train(folder, ranks):
    """For each step, its number, the loss and the two sources' epochs."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    command += [EXAMPLE, folder / "run", "--tokenizer", folder, "--steps=16", "--save-every=10"]
    command += ["--source", "web", folder / "web.jsonl", "3", "1"]
    command += ["--source", "code", folder / "code.jsonl", "1", "3"]
    offline = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.array([re.findall(r"[\d.]+", line) for line in done.stdout.splitlines()], float)


def test_the_example_learns_changes_its_weights_and_resumes_on_fewer_ranks(tmp_path):
    write_inputs(tmp_path)
    whole = train(tmp_path, ranks=2)
    steps, losses, web, code = whole.T
    assert steps.tolist() == list(range(1, 17)) and losses[-1] < losses[0] / 2
    assert web[7] > 2 * code[7] and code[-1] - code[7] > 2 * (web[-1] - web[7])
    np.testing.assert_allclose(train(tmp_path, ranks=1), whole[10:], atol=2e-4)
