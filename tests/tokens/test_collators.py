"""With Hugging Face's own collators, under Loader, DataLoader and the manual's Trainer."""

import warnings

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models
from torch.utils.data import ConcatDataset, DataLoader, Subset
from transformers.trainer_utils import RemoveColumnsCollator

from dlstore import ArenaDataset, Loader, build, padding_free
from tests.docs.pages import blocks_of

PAD = 2


@pytest.fixture(scope="module")
def tokenizer():
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate("ab_cdefg")}, "a"))
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")


def documents():
    return ArenaDataset.from_records({"input_ids": np.uint16([3, 4, 5])} for _ in range(2))


LOADERS = {
    "Loader": lambda rows, collator: Loader(rows, 2, collate_fn=collator),
    "DataLoader": lambda rows, collator: DataLoader(rows, 2, collate_fn=collator),
    "Subset": lambda rows, collator: DataLoader(Subset(rows, [0, 1]), 2, collate_fn=collator),
    "joined": lambda rows, collator: DataLoader(ConcatDataset([rows]), 2, collate_fn=collator),
    "as the Trainer": lambda rows, collator: DataLoader(
        rows, 2, collate_fn=RemoveColumnsCollator(collator, ["input_ids", "position_ids"])
    ),
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(
    ("length", "padding", "is_wrong"), [(4, None, True), (4, PAD, False), (3, None, False)]
)
def test_a_warning_just_where_padding_becomes_a_label(tokenizer, loader, length, padding, is_wrong):
    rows = documents().packed("input_ids", length, strategy="best_fit", padding=padding)
    collator = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        (batch,) = LOADERS[loader](rows, collator)
    assert (int((batch["labels"] != -100).sum()) > 6) == is_wrong
    assert sum("padding=tokenizer.pad_token_id" in str(w.message) for w in caught) == is_wrong


def test_torchs_dtypes_are_taken_wherever_numpys_are(tmp_path):
    ds = documents()
    assert ds.packed("input_ids", 3, dtype=torch.long)[0]["input_ids"].dtype == np.int64
    assert ds.column("input_ids", dtype=torch.float32).dtype == np.float32
    np.int16([1, 2]).tofile(raw := tmp_path / "a.bin")
    assert build(raw, tmp_path / "a.dls", dtype=torch.int16).windows(2)[0].tolist() == [1, 2]
    typed = build([[1, 2]], tmp_path / "b.dls", transform=list, types=torch.int16)
    assert typed[0].dtype == np.int16


def fine_tune(folder, tokenizer, is_stock=False, resume=None, **arguments):
    (sample,) = [b.text for b in blocks_of("docs/trainers.md") if "class StoreTrainer" in b.text]
    exec(sample, names := {})
    ds = ArenaDataset.from_records(
        {"text": "unused", "input_ids": [3] * (1 + n * 7 % 22), "label": n % 2} for n in range(22)
    )
    small = {"vocab_size": 8, "n_layers": 1, "dim": 4, "hidden_dim": 4, "n_heads": 1}
    model, seen = hf.DistilBertForSequenceClassification(hf.DistilBertConfig(**small)), []
    model.register_forward_pre_hook(
        lambda _, __, given: seen.append(given["attention_mask"].sum(1).tolist()), with_kwargs=True
    )
    plain = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_steps": 8}
    settings = hf.TrainingArguments(
        folder, num_train_epochs=2, per_device_train_batch_size=4, **plain, **arguments
    )
    kind = hf.Trainer if is_stock else names["StoreTrainer"]
    kind(model, settings, train_dataset=ds, processing_class=tokenizer).train(resume)
    return seen


@pytest.mark.parametrize("strategy", ["random", "group_by_length", "sequential", "batch_rebalance"])
def test_the_manuals_trainer_pads_drops_text_keeps_the_order_and_resumes(
    tmp_path, tokenizer, strategy
):
    order = {"train_sampling_strategy": strategy}
    seen = fine_tune(tmp_path, tokenizer, **order)
    assert seen[8:] == fine_tune(tmp_path, tokenizer, resume=f"{tmp_path}/checkpoint-8", **order)
    if strategy in ("sequential", "batch_rebalance"):
        assert seen == fine_tune(tmp_path, tokenizer, is_stock=True, **order)
        return
    assert sorted(n for batch in seen[:6] for n in batch) == list(range(1, 23))
    is_grouped = all(batch == sorted(batch, reverse=True) for batch in seen) and 22 in seen[0]
    assert is_grouped == (strategy == "group_by_length")


def test_the_manuals_trainer_takes_packed_rows(tmp_path):
    (sample,) = [b.text for b in blocks_of("docs/trainers.md") if "class StoreTrainer" in b.text]
    exec(sample, names := {})
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=8, n_layer=1, n_head=1, n_embd=4))
    plain = {"use_cpu": True, "report_to": "none", "disable_tqdm": True}
    settings = hf.TrainingArguments(tmp_path, max_steps=2, remove_unused_columns=False, **plain)
    rows = documents().packed("input_ids", 4)
    trainer = names["StoreTrainer"](model, settings, padding_free, rows)
    assert np.isfinite(trainer.train().training_loss)
