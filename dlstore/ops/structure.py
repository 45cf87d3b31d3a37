"""Ops that shape the batch, not a sample."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dlstore.ops.arguments import whole_number
from dlstore.ops.base import MisfitError, Op, Step, item_bytes
from dlstore.ops.chain import Chain
from dlstore.ops.crops import mask_fill
from dlstore.support.arguments import one_of


@dataclass(frozen=True, init=False)
class Views(Op):
    """Makes a view of the field with each list of ops, from one read; the batch has a list.

    Ops before it are shared, draws and all. Ops after it apply to each view independently.
    """

    views: tuple[tuple[object, ...], ...]

    _may_be_chosen = False

    def __init__(self, *views: Sequence[object]) -> None:
        if not views or not all(isinstance(view, list | tuple) for view in views):
            raise TypeError("Views takes a list of ops for each view: Views([...], [...])")
        object.__setattr__(self, "views", tuple(map(tuple, views)))


@dataclass(frozen=True)
class ChannelsLast(Op):
    """Gives the batch torch's channels-last memory format. Its shape stays N x C x H x W."""

    _may_be_chosen = False


def _one_item(chain: Chain, given: float | Mapping[Hashable, float], name: str) -> bytes:
    if len(item := item_bytes(chain.own(given, 0), chain.dtype)) != chain.dtype.itemsize:
        raise MisfitError(f"{name} must be one number")
    return item


class BatchOp(Op):
    """Makes a batch of samples that differ in size."""

    _may_be_chosen = False

    def _lower(self, chain: Chain) -> None:
        if not chain.shape or None in chain.output_shape[1:]:
            raise MisfitError("it takes arrays in which only the first axis varies; see PadToBatch")
        chain.batch_step = self._step(chain)

    def _step(self, chain: Chain) -> Step:
        raise NotImplementedError


@dataclass(frozen=True)
class PadSequence(BatchOp):
    """Pads arrays along their first axis to the longest in the batch. It must come last.

    The batch has `(padded, lengths)` or, with `return_attention_mask`, `(padded, mask)`: int64,
    with 0 at the padding and 1 elsewhere. `padding_value` may be a dict by field.
    """

    padding_value: float | Mapping[Hashable, float] = 0
    padding_side: str = "right"
    batch_first: bool = True
    _: KW_ONLY
    pad_to_multiple_of: int | None = None
    return_attention_mask: bool = False

    def __post_init__(self) -> None:
        if self.padding_side not in ("left", "right"):
            raise ValueError(f"padding_side must be 'left' or 'right', not {self.padding_side!r}")
        if self.batch_first is not True:
            raise ValueError("the batch is always the first axis, so batch_first can only be True")
        if self.pad_to_multiple_of is not None:
            whole_number("pad_to_multiple_of", self.pad_to_multiple_of, 1, 1 << 24)
        one_of("return_attention_mask", self.return_attention_mask, False, True)

    def _step(self, chain: Chain) -> Step:
        parameters = {
            "fill": _one_item(chain, self.padding_value, "padding_value"),
            "on_the_left": self.padding_side == "left",
            "multiple": self.pad_to_multiple_of or 1,
            "gives_mask": bool(self.return_attention_mask),
        }
        return Step("pad_sequence", parameters)


@dataclass(frozen=True)
class PadToBatch(BatchOp):
    """Pads the far ends to the largest in the batch, rounded up to a `multiple`. It must come last.

    The batch has `(padded, sizes)`. Beside an image, fields with a row for each box stay lists.
    `fill` may be a dict by field.
    """

    multiple: int = 1
    fill: float | Mapping[Hashable, float] = 0

    def __post_init__(self) -> None:
        whole_number("multiple", self.multiple, 1, 1 << 16)

    def _lower(self, chain: Chain) -> None:
        if chain.has_pixels:
            chain.need_picture()
        is_beside_image = chain.source.kind.role == "mask" and len(chain.names) > 1
        given = (
            mask_fill(chain, self.fill, chain.own(self.fill, 0)) if is_beside_image else self.fill
        )
        fill = _one_item(chain, given, "fill")
        first, axes = (len(chain.outer) + chain.planar, chain.axes) if chain.has_pixels else (0, 1)
        sizes = {"first": first, "axes": axes, "multiple": self.multiple}
        chain.batch_step = Step("pad_to_batch", {"fill": fill, **sizes})


@dataclass(frozen=True)
class Batched(BatchOp):
    """Calls `function` with the list of a batch's values. It must come last.

    The batch has what that returns.
    """

    function: Callable[[list[Any]], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Batched takes a function, not {self.function!r}")


@dataclass(frozen=True)
class Concatenate(BatchOp):
    """Joins arrays along their first axis. It must come last.

    The batch has `(values, offsets)`, and sample i is `values[offsets[i] : offsets[i + 1]]`.
    """

    def _step(self, chain: Chain) -> Step:
        return Step("concatenate", {})
