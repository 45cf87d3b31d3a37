"""A Mix resumes exactly under the Hugging Face Trainer, in the ways that the manual shows."""

import json

import pytest
import torch
from transformers import Trainer, TrainingArguments

from dlstore import ArenaDataset, Loader, Mix
from tests.docs.pages import blocks_of


class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": self.weight.sum() * 0}


def train(folder, resume=None, changes_at=None, **arguments):
    sources = {
        n: (ArenaDataset.from_records({"x": ord(n) * 10 + i} for i in range(4)), 1) for n in "ab"
    }
    loader, seen = Loader(Mix(sources), 3, shuffle=True, seed=0, infinite=True), []

    class MixTrainer(Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader)

        def training_step(self, model, batch, *rest):
            seen.append(batch["x"].tolist())
            if self.state.global_step == changes_at:
                loader.set_weights({"a": 0, "b": 1})
            return super().training_step(model, batch, *rest)

    plain = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    settings = TrainingArguments(folder, max_steps=12, save_steps=7, **plain, **arguments)
    trainer = MixTrainer(Model(1, 1), settings)
    if arguments:
        (sample,) = [b.text for b in blocks_of("docs/trainers.md") if "class SaveLoader" in b.text]
        exec(sample, names := {})
        trainer.add_callback(names["SaveLoader"])
        if resume:
            loader.load_state_dict(json.loads((resume / "loader.json").read_text()))
    trainer.train(resume and str(resume))
    return seen


def test_by_skipping(tmp_path):
    assert train(tmp_path)[7:] == train(tmp_path, tmp_path / "checkpoint-7")


def test_from_a_state_after_a_change_of_weights(tmp_path):
    with pytest.warns(UserWarning, match="would not know of these weights"):
        whole = train(tmp_path, changes_at=2, ignore_data_skip=True)
    assert whole[7:] == train(tmp_path, tmp_path / "checkpoint-7", ignore_data_skip=True)
    assert min(whole[-1]) >= 980
