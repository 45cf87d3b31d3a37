"""Trains on two ranks that Lightning starts itself, then again from a mid-epoch checkpoint."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader

from dlstore import ArenaDataset, Sampler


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


def fit(folder, checkpoint):
    ds = ArenaDataset(folder / "store.dls")
    loader = StatefulDataLoader(
        ds, 8, sampler=Sampler(ds), num_workers=1, multiprocessing_context="fork"
    )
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
    return trainer.global_rank, model.seen


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rank, whole = fit(folder, None)
    _, resumed = fit(folder, folder / "step=18.ckpt")
    (folder / f"rank{rank}.json").write_text(json.dumps({"whole": whole, "resumed": resumed}))
    torch.distributed.barrier()
