"""Watches a `collate_fn` of another library that misreads a store's samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dlstore.support.callers import warn
from dlstore.support.modules import imported


def watched(collate_fn: Any) -> Any:
    """Most are given back as they are."""
    module = imported("transformers.data.data_collator")
    inner = module and getattr(collate_fn, "data_collator", collate_fn)  # the Trainer wraps it
    is_known = isinstance(inner, getattr(module, "DataCollatorForLanguageModeling", ()))
    return _LanguageModelling(collate_fn, inner) if is_known else collate_fn


class _LanguageModelling:
    """It knows padding only by the tokenizer's ids, and so not that of packed rows."""

    def __init__(self, collate_fn: Any, collator: Any) -> None:
        self._collate_fn, self._has_warned = collate_fn, False
        tokenizer = collator.tokenizer
        self._ignored = set(tokenizer.all_special_ids if collator.mlm else [tokenizer.pad_token_id])

    def __call__(self, samples: Any) -> Any:
        if not self._has_warned and isinstance(samples, list):
            for token in {_padding_of(sample) for sample in samples} - {None, *self._ignored}:
                self._has_warned = True
                warn(
                    "DataCollatorForLanguageModeling makes labels of the padding of packed rows "
                    f"(token {token}), and lets their documents attend to each other. For a causal "
                    "model, use dlstore.padding_free in its place; to mend only the labels, pack "
                    "with padding=tokenizer.pad_token_id."
                )
        return self._collate_fn(samples)


def _padding_of(sample: Any) -> int | None:
    if not isinstance(sample, Mapping) or not {"input_ids", "seq_idx"} <= sample.keys():
        return None
    segments, tokens = sample["seq_idx"], sample["input_ids"]
    is_padded = getattr(segments, "ndim", 0) == 1 and len(segments) and segments[-1] < 0
    return int(tokens[-1]) if is_padded and getattr(tokens, "ndim", 1) == 1 else None
