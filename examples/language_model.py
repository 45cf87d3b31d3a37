"""Trains a small byte-level language model on windows over packed text.

    python examples/language_model.py [FILE...] [--steps 300]

With no files it learns from the source of Python's standard library. Tokens that are already in a
flat file need no script: `dlstore build train.bin train.dls --format raw --dtype uint16`.
"""

import argparse
import sysconfig
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

import dlstore

CONTEXT, BATCH = 64, 32


class Model(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, width)
        self.recur = nn.GRU(width, width, batch_first=True)
        self.predict = nn.Linear(width, 256)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.predict(self.recur(self.embed(tokens))[0])


def train(store: Path, steps: int) -> Model:
    # Windows run across documents. Each has one token more than the context: the last target.
    windows = dlstore.ArenaDataset(store).windows("tokens", CONTEXT + 1, stride=CONTEXT)
    if not len(windows):
        raise SystemExit(f"the text must be longer than {CONTEXT} bytes")
    loader = dlstore.Loader(windows, BATCH, shuffle=True, infinite=True)
    print(f"{len(windows):,} windows of {CONTEXT + 1} tokens")

    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step, batch in enumerate(islice(loader, steps), 1):
        tokens = batch.long()
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in (1, steps) or step % 50 == 0:
            print(f"step {step}: loss {loss.item():.2f}")
    return model


@torch.no_grad()
def continue_text(model: Model, text: bytes, length: int = 120) -> bytes:
    for _ in range(length):
        logits = model(torch.tensor([list(text[-CONTEXT:])]))[0, -1]
        text += bytes(torch.multinomial((logits / 0.6).softmax(0), 1).tolist())
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="text to learn from")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    files = arguments.files or sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "text.dls")
        with dlstore.Writer(store) as writer:
            for file in files:  # A real tokenizer's ids would go here, as uint16 or uint32.
                writer.add({"tokens": np.fromfile(file, np.uint8), "name": file.name})
        model = train(store, arguments.steps)
    print(continue_text(model, b"def "))


if __name__ == "__main__":
    main()
