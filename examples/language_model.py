"""Tokenises, packs and mixes text, and trains a small Llama on it.

    torchrun --nproc-per-node 2 examples/language_model.py run/ --tokenizer gpt2 \\
        --source web web.jsonl 0.8 0.3 --source code code.parquet 0.2 0.7

A source has a field "text", and a weight for each half of the training. The same command resumes
from the last checkpoint, and sees the same batches on any number of ranks that divides BATCH.
For other text or another tokenizer, choose another folder.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import dlstore

BATCH, LENGTH = 4, 128  # rows a step, over all ranks; tokens a row
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}


def tokenise(tokenizer, batch):
    documents = tokenizer(batch["text"])["input_ids"]
    return {"input_ids": [np.uint32([*ids, tokenizer.eos_token_id]) for ids in documents]}


def packed_rows(text: str, store: Path, tokenizer) -> dlstore.ArenaDataset:
    # The other ranks wait, so build a large corpus beforehand, with `dlstore build --transform`.
    if dist.get_rank() == 0 and not store.exists():
        dlstore.build(
            text, store, transform=partial(tokenise, tokenizer), batched=True, shuffle=True
        )
    dist.barrier()
    return dlstore.ArenaDataset(store).packed("input_ids", LENGTH, strategy="best_fit")


def backward(model, inputs) -> float:
    """Of the mean loss over all ranks' labels, so that the number of ranks does not matter."""
    labels = (inputs["labels"] != -100).sum()
    dist.all_reduce(labels)
    loss = model(**inputs, num_items_in_batch=labels).loss
    (loss * dist.get_world_size()).backward()  # DDP divides by it
    dist.all_reduce(loss := loss.detach())
    return loss.item()


def train(arguments: argparse.Namespace, device: str) -> None:
    folder, tokenizer = arguments.folder, AutoTokenizer.from_pretrained(arguments.tokenizer)
    sources, later_weights = {}, {}
    for name, text, first, second in arguments.source:
        sources[name] = packed_rows(text, folder / f"{name}.dls", tokenizer), float(first)
        later_weights[name] = float(second)
    mix, own_rows = dlstore.Mix(sources), BATCH // dist.get_world_size()
    loader = dlstore.Loader(mix, own_rows, shuffle=True, infinite=True, device=device)

    torch.manual_seed(0)
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **SIZES))
    model = torch.nn.parallel.DistributedDataParallel(llama.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    parts, done = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    if checkpoints := sorted(folder.glob("step-*.pt")):
        saved = torch.load(checkpoints[-1], map_location=device)
        done = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for step, batch in zip(range(done + 1, arguments.steps + 1), loader, strict=False):
        optimizer.zero_grad()
        loss = backward(model, dlstore.padding_free(batch))
        optimizer.step()
        if step == arguments.steps // 2:
            loader.set_weights(later_weights)  # they become part of its state
        if dist.get_rank() == 0:
            epochs = ", ".join(f"{name} {n:.3f}" for name, n in loader.source_epochs().items())
            print(f"step {step}: loss {loss:.4f}; epochs of {epochs}")
            # The loader's state is the same on every rank, so one rank saves it.
            if step % arguments.save_every == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"step": step, **states}, folder / "new.pt")
                os.replace(folder / "new.pt", folder / f"step-{step:08}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the tokens and the checkpoints")
    parser.add_argument("--tokenizer", required=True, help="a name on the Hub, or a folder")
    source = "NAME", "PATH", "WEIGHT", "LATER_WEIGHT"
    parser.add_argument("--source", required=True, action="append", nargs=4, metavar=source)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    if BATCH % dist.get_world_size():
        parser.error(f"the number of ranks must divide {BATCH}")
    train(arguments, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
