"""Trains on several ranks with Loader, and resumes from its checkpoint on any number of them.

dlstore build train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz train.dls
torchrun --nproc-per-node 2 examples/ddp.py train.dls checkpoint.pt
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

from dlstore import ArenaDataset, Loader, ops


def train(path: str, checkpoint: str, device: str = "cpu", epochs: int = 3) -> None:
    # A shuffling Loader finds its rank, and takes that rank's share of each epoch.
    prepare = {"image": [ops.ToTensor(), ops.Normalize([0.3], [0.35])]}
    loader = Loader(ArenaDataset(path), 128, shuffle=True, ops=prepare, device=device)
    layers = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.Adam(model.parameters())

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    first_epoch = 0
    if os.path.exists(checkpoint):
        saved = torch.load(checkpoint, map_location=device)
        first_epoch = saved["epoch"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for epoch in range(first_epoch, epochs):
        loader.set_epoch(epoch)
        for step, (images, labels) in enumerate(loader):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            # The loader's state is the same on every rank, so one rank saves it.
            if step % 100 == 0 and dist.get_rank() == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"epoch": epoch, **states}, f"{checkpoint}.new")
                os.replace(f"{checkpoint}.new", checkpoint)
                print(f"epoch {epoch}, step {step}: loss {loss.item():.3f}")


def main(path: str, checkpoint: str) -> None:
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    train(path, checkpoint, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 and "RANK" in os.environ else sys.exit(__doc__)
