"""Packed rows as one long sequence, for attention that takes the lengths of its documents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dlstore.batches.stacking import stack_samples
from dlstore.values.nested import map_deeply
from dlstore.values.tensors import owned

_IGNORED = -100
# A model would take its documents' bounds from a mask, and so let them see each other.
_LEFT_OUT = ("attention_mask", "document")


def padding_free(
    batch: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, keep_padding: bool = False
) -> dict[str, Any]:
    """What a Hugging Face model takes, from a batch of packed rows or, as a `collate_fn`, a list.

    The rows become one, and the first label of each document is -100. With `keep_padding` every
    batch has the same shape, and the padding of a row is one more document, without labels.
    """
    import torch

    is_samples = not isinstance(batch, Mapping) and all(isinstance(s, Mapping) for s in batch)
    rows = stack_samples(list(batch), True) if is_samples else batch
    if not isinstance(rows, Mapping) or not {"input_ids", "position_ids", "seq_idx"} <= rows.keys():
        raise TypeError(
            "padding_free takes the rows of ds.packed, with input_ids, position_ids and seq_idx; "
            "a Hugging Face Trainer needs remove_unused_columns=False"
        )
    rows = map_deeply(dict(rows), np.ndarray, owned)
    segments = torch.as_tensor(rows["seq_idx"])
    is_token = segments.flatten() >= 0
    kept = slice(None) if keep_padding or bool(is_token.all()) else is_token.nonzero()[:, 0]
    found: dict[str, Any] = {}
    for name, value in {"labels": rows["input_ids"], **rows}.items():
        if name not in _LEFT_OUT and getattr(value, "shape", ())[: segments.ndim] == segments.shape:
            value = torch.as_tensor(value).flatten(0, segments.ndim - 1)
            is_integer = not (value.is_floating_point() or value.dtype == torch.bool)
            found[name] = (value.long() if is_integer else value)[None, kept]
    is_first = found["position_ids"][0] == 0
    found["labels"] = found["labels"].masked_fill(is_first | ~is_token[kept], _IGNORED)
    found["seq_idx"] = (is_first.cumsum(0) - 1).int()[None]
    starts = is_first.nonzero()[:, 0]
    bounds = torch.cat([starts, starts.new_tensor([len(is_first)])]).int()
    longest = int(bounds.diff().max())
    return found | {
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
        # With a cache, eager attention and SDPA do not look for documents in the positions.
        "use_cache": False,
    }
