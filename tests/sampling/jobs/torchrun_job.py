"""Run by torchrun on two nodes of two ranks. Writes what each rank saw."""

import json
import os
import runpy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader

from dlstore import ArenaDataset, Loader, Sampler, TokenBatchSampler


def train(loader):
    """Like DDP, this hangs or fails unless all ranks take the same number of steps."""
    seen = []
    for batch in loader:
        dist.all_reduce(torch.ones(1))
        seen += batch["id"].tolist()
    return seen


def main(folder):
    torch.manual_seed(int(os.environ["RANK"]))
    ds = ArenaDataset(folder / "store.dls")
    saw = {"before_init": list(Sampler(ds))}
    dist.init_process_group("gloo")

    for shuffle in (True, "block"):
        sampler = Sampler(ds, shuffle, window="8KiB")
        loader = DataLoader(
            ds,
            8,
            sampler=sampler,
            num_workers=1,
            persistent_workers=True,
            multiprocessing_context="fork",
        )
        if dist.get_rank() == 0:
            next(iter(loader))
        saw[f"epochs {shuffle}"] = [train(loader), train(loader)]
        used = next(iter(loader))["id"].tolist()
        saw[f"stopped {shuffle}"] = used, sampler.state_dict(consumed=len(used))

    for uneven in ("pad", "drop"):
        few = ds[:3]
        saw[f"few {uneven}"] = train(DataLoader(few, sampler=Sampler(few, uneven=uneven)))
    saw["keep"] = list(Sampler(ds, uneven="keep"))
    lengths = [1 + index % 17 for index in range(len(ds))]
    saw["tokens"] = train(DataLoader(ds, batch_sampler=TokenBatchSampler(ds, 64, lengths)))

    accelerator = Accelerator(cpu=True)
    try:
        train(accelerator.prepare(DataLoader(ds, 8, sampler=Sampler(ds))))
    except RuntimeError as error:
        saw["accelerate twice"] = str(error)
    whole = accelerator.prepare(DataLoader(ds, 8, sampler=Sampler(ds, world_size=1)))
    saw["accelerate"] = [train(whole), train(whole)]
    ours = accelerator.prepare(Loader(ds, 8, shuffle=True))
    saw["accelerate Loader"] = [train(ours), train(ours)]

    example = runpy.run_path(Path(__file__).parents[3] / "examples/ddp.py")["train"]
    for epochs in (1, 2):
        example(folder / "digits.dls", folder / "example.pt", epochs=epochs)
        dist.barrier()

    (folder / f"rank{dist.get_rank()}.json").write_text(json.dumps(saw))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
