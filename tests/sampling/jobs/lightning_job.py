"""Trains on two ranks that Lightning starts itself, then again from a mid-epoch checkpoint."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader

from dlstore import ArenaDataset, Loader, Sampler
from dlstore.support import cgroups, resources


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen = []

    def training_step(self, batch):
        self.seen.append([self.current_epoch, batch["id"].tolist()])
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


LOADERS = {
    "Sampler": lambda ds: StatefulDataLoader(
        ds, 8, sampler=Sampler(ds), num_workers=1, multiprocessing_context="fork"
    ),
    "Loader": lambda ds: Loader(ds, 8, shuffle=True),
}


def fit(loader, folder, checkpoint=None):
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=18, save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model := Model(), loader, ckpt_path=checkpoint)
    return model.seen


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    ds, saw = ArenaDataset(folder / "store.dls"), {}
    os.sched_getaffinity, cgroups.own_cpu_quota = lambda pid: range(4), lambda: None
    # All are made before there are any ranks, as in a user's script.
    loaders = {name: (make(ds), make(ds)) for name, make in LOADERS.items()}
    for name, (first, second) in loaders.items():
        saw[f"whole {name}"] = fit(first, folder / name)
        saw[f"resumed {name}"] = fit(second, folder / name, folder / name / "step=18.ckpt")
    saw["share"] = [loaders["Loader"][0].threads, resources.cache_room(folder)]
    (folder / f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(saw))
    torch.distributed.barrier()
