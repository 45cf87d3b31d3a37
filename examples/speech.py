"""Trains a small speech recogniser with CTC, on batches of up to so many seconds of audio.

    pip install soundfile
    dlstore build manifest.jsonl speech.dls --files audio_filepath
    python examples/speech.py speech.dls

Each line of the manifest is like {"audio_filepath": "a.flac", "duration": 3.2, "text": "hello"}.
The store keeps the files compressed, and worker processes decode them.
"""

import argparse
import io

import numpy as np
import soundfile
import torch
from torch import nn

from dlstore import ArenaDataset, Loader, TokenBatchSampler, ops

RATE, WINDOW, HOP = 16_000, 400, 320
LETTERS = "_ 'abcdefghijklmnopqrstuvwxyz"  # the first is CTC's blank


def decode(file: bytes) -> np.ndarray:
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    if rate != RATE:
        raise ValueError(f"the audio has {rate} samples a second, and the model takes {RATE}")
    return samples.mean(axis=1)


def spell(text: str) -> np.ndarray:
    return np.array([LETTERS.index(c) for c in text.lower() if c in LETTERS[1:]], np.int64)


def make_loader(args: argparse.Namespace, device: torch.device) -> Loader:
    ds = ArenaDataset(args.store)
    batches = TokenBatchSampler(ds, args.seconds, lengths="duration")
    steps = {"audio_filepath": [decode, ops.PadSequence()], "text": [spell, ops.PadSequence()]}
    return Loader(ds, batch_sampler=batches, ops=steps, num_workers=args.workers, device=device)


class Recogniser(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(WINDOW))
        self.layers = nn.Sequential(
            *(nn.Conv1d(WINDOW // 2 + 1, width, 5, padding=2), nn.GELU()),
            *(nn.Conv1d(width, width, 5, padding=4, dilation=2), nn.GELU()),
            nn.Conv1d(width, len(LETTERS), 1),
        )

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        """Frames x batch x letters, as the loss takes them."""
        spectra = torch.stft(audio, WINDOW, HOP, window=self.window, return_complex=True)
        return self.layers(spectra.abs().log1p()).permute(2, 0, 1).log_softmax(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--seconds", type=float, default=200.0, help="in a batch, with padding")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=3e-3)
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    loader, model = make_loader(args, device), Recogniser().to(device)
    optimizer = torch.optim.Adam(model.parameters(), args.lr)
    for epoch in range(args.epochs):
        total, largest = torch.zeros((), device=device), 0
        for batch in loader:
            (audio, samples), (letters, counts) = batch["audio_filepath"], batch["text"]
            frames = samples // HOP + 1
            loss = nn.functional.ctc_loss(model(audio), letters, frames, counts, zero_infinity=True)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, largest = total + loss.detach(), max(largest, audio.numel())
        print(
            f"epoch {epoch}: loss {total / len(loader):.3f}, up to {largest / RATE:.2f} s a batch"
        )


if __name__ == "__main__":
    main()
