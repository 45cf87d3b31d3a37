"""Tokenising JSON Lines into a store, against the tokenizer alone on the same cores."""

import gc
import itertools
import json
import multiprocessing
import os
import random
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import dlstore
from benchmarks.harness import Bench, Unavailable, check_same
from dlstore.support import resources

MODEL = "openai-community/gpt2"
BATCH = 1000

_shared: dict = {}  # for the forked side


def write_corpus(path: Path, size: int) -> None:
    """Prose and code from Python's own library, in documents of log-normal length."""
    files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    own = (file for file in files if "site-packages" not in file.parts)
    text = " ".join(" ".join(file.read_text("utf-8", "ignore").split()) for file in own)
    draws = random.Random(0)
    with open(path, "w") as out:
        for number in itertools.count():
            length = min(int(draws.lognormvariate(7.5, 1)), 100_000)
            start = draws.randrange(len(text) - length)
            print(json.dumps({"id": number, "text": text[start : start + length]}), file=out)
            if (size := size - length) <= 0:
                return


def count_tokens(start: int) -> int:
    return sum(map(len, _shared["encode"](_shared["texts"][start : start + BATCH])))


def one_thread() -> None:
    os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")


def run(bench: Bench) -> None:
    tokenizers = bench.require("tokenizers")
    try:
        tokenizer = tokenizers.Tokenizer.from_pretrained(MODEL)
    except Exception as error:
        raise Unavailable(f"the tokenizer of {MODEL} could not be downloaded: {error}") from error
    is_compiled = hasattr(tokenizer, "compile")  # from 1.0 on
    encode = tokenizer.compile().encode_batch if is_compiled else tokenizer.encode_batch_fast
    cores = resources.threads()
    size = bench.size(100_000_000 if is_compiled else 30_000_000, quick=3_000_000) * cores
    corpus = bench.cached(f"corpus-{size}.jsonl", lambda path: write_corpus(path, size))
    with open(corpus) as file:
        texts = [json.loads(line)["text"] for line in file]
    _shared.update(encode=encode, texts=texts)
    starts = range(0, len(texts), BATCH)

    def in_processes() -> int:
        with multiprocessing.get_context("fork").Pool(cores, one_thread) as pool:
            return sum(pool.imap_unordered(count_tokens, starts))

    def tokenise(batch: dict) -> list:
        if is_compiled:
            return [np.from_dlpack(e.ids_dlpack).astype(np.uint16) for e in encode(batch["text"])]
        return [np.array(e.ids, np.uint16) for e in encode(batch["text"])]

    with tempfile.TemporaryDirectory(dir=bench.cache) as scratch:
        out = Path(scratch, "tokens.dls")

        def build(workers: int) -> int:
            options = {"batched": True, "workers": workers, "overwrite": True, "quiet": True}
            with dlstore.build(corpus, out, transform=tokenise, **options) as ds:
                return int(ds.lengths().sum())

        sides = {
            "tokenizer, its threads": lambda: sum(map(count_tokens, starts)),
            "tokenizer, in processes": in_processes,
            "dlstore": lambda: build(cores),
            "dlstore, no workers": lambda: build(0),
        }
        work = f"{len(texts):,} documents on {cores} cores, tokenizers {tokenizers.__version__}"
        result = bench.rates(work, sides, unit="tokens/s", rounds=3, before=gc.collect)
        with dlstore.ArenaDataset(out) as ds:
            check_same(len(ds), len(texts))
            for index in range(0, len(ds), 97):
                check_same(ds[index], encode([texts[index]])[0].ids)
    result.settings["dlstore"] = f"workers={cores}, from JSON Lines until it is on the disk"
    result.settings["tokenizer, its threads"] = f"{encode.__name__} from memory; ids not read"
    result.ratio("dlstore", "tokenizer, its threads", target=0.9)
    result.ratio("dlstore", "tokenizer, in processes")
