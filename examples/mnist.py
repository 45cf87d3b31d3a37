"""Trains a small classifier with Loader, on MNIST or Fashion-MNIST.

dlstore build train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz train.dls
python examples/mnist.py train.dls
"""

import sys

import torch
from torch import nn

from dlstore import ArenaDataset, Loader, ops


def main(path: str, epochs: int = 3) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ds = ArenaDataset(path)
    held_out = len(ds) // 10
    prepare = {"image": [ops.ToTensor(), ops.Normalize([0.3], [0.35])]}
    train = Loader(ds[held_out:], 128, shuffle=True, ops=prepare, device=device)
    validation = Loader(ds[:held_out], 1000, ops=prepare, device=device)

    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.to(device).parameters())
    for epoch in range(epochs):
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        with torch.no_grad():
            correct = sum((model(x).argmax(1) == y).sum().item() for x, y in validation)
        print(f"epoch {epoch}: accuracy {correct / held_out:.1%}")
    print(train.stats()["bottleneck"])


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
