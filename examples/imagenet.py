"""Trains an image classifier on every GPU, or on the CPU, from two stores of image folders.

    dlstore build imagenet/train train.dls --shuffle
    dlstore build imagenet/val val.dls
    torchrun --nproc-per-node 8 examples/imagenet.py train.dls val.dls --arch resnet50

Only `make_loaders` and the call of `set_epoch` differ from a script that uses ImageFolder,
DistributedSampler and DataLoader. `--arch` needs torchvision; the default is a toy network.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

from dlstore import ArenaDataset, Loader, ops


def make_loaders(args: argparse.Namespace, device: torch.device) -> tuple[Loader, Loader]:
    normalize = [ops.ToTensor(), ops.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    train = Loader(
        ArenaDataset(args.train),
        args.batch_size,
        shuffle=True,  # "block" for a store on a hard disk
        ops={"image": [ops.RandomResizedCrop(224), ops.RandomHorizontalFlip(), *normalize]},
        device=device,
    )
    val = Loader(
        ArenaDataset(args.val),
        args.batch_size,
        world_size=dist.get_world_size(),
        uneven="keep",  # counts each image once
        ops={"image": [ops.Resize(256), ops.CenterCrop(224), *normalize]},
        device=device,
    )
    return train, val


def make_model(arch: str | None, classes: int) -> nn.Module:
    if arch:
        import torchvision

        return torchvision.models.get_model(arch, num_classes=classes)
    stem = [nn.Conv2d(3, 16, 8, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*stem, nn.Linear(16, classes))


@torch.no_grad()
def evaluate(model: nn.Module, loader: Loader, device: torch.device) -> tuple[int, int]:
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for images, labels in loader:
        counts[0] += (model(images).argmax(1) == labels).sum()
        counts[1] += len(labels)
    dist.all_reduce(counts)
    return int(counts[0]), int(counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--arch", help="one of torchvision's models, such as resnet50")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=32, help="for each process")
    parser.add_argument("--lr", type=float, default=0.1)
    args = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun, even for one process")

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    train, val = make_loaders(args, device)
    model = make_model(args.arch, len(train.dataset.classes)).to(device)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=30)

    for epoch in range(args.epochs):
        train.set_epoch(epoch)
        parallel.train()
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()
            optimizer.step()
        schedule.step()
        right, total = evaluate(model, val, device)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {right} of {total} right")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
