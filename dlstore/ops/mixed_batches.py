"""Runs the ops of mixing.py on a batch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from dlstore import _core
from dlstore.ops.base import MisfitError, Shape
from dlstore.ops.choices import Choice, leaves
from dlstore.ops.mixing import Mix, Mixer
from dlstore.support.callers import warn

#: Calls a function for each item, on several threads. The number is the memory that a call takes.
Share = Callable[[Callable[[Any], Any], Sequence[Any], int], Any]

_PIECE_BYTES = 16 << 20


class LabelError(ValueError):
    def __init__(self, message: str, row: int) -> None:
        super().__init__(message)
        self.row = row


class Mixing:
    """A mixer, or a choice among mixers."""

    def __init__(self, op: Any, draw: int) -> None:
        self.op, self._draw = op, draw
        self._mixers: list[Any] = list(leaves(op))
        if not all(isinstance(each, Mixer) for each in self._mixers):
            raise ValueError(f"{op!r} chooses among ops on a batch and ops on a sample")
        # Asked once, so that a pass is the same however far ahead its batches are made.
        self._off = [mixer for mixer in self._mixers if not mixer._is_on]
        counts = {mixer.num_classes for mixer in self._mixers} - {None}
        if len(counts) > 1:
            raise ValueError(f"the ops in {op!r} differ in num_classes")
        self._classes: int | None = counts.pop() if counts else None

    def check_images(self, dtype: np.dtype[Any], shape: Shape) -> None:
        if len(shape) not in (2, 3) or 0 in shape:
            raise MisfitError("it takes images, and a label for each")
        if None in shape:
            raise MisfitError("the images must be of one size, so crop or resize them first")
        is_blendable = dtype == np.uint8 or "float" in dtype.name
        if not is_blendable and any(mixer._blends for mixer in self._mixers):
            raise MisfitError(f"it blends images of uint8 or floats, not of {dtype}")

    def check_labels(self, dtype: np.dtype[Any] | None, shape: Shape) -> None:
        kind = "" if dtype is None else "f" if "float" in dtype.name else dtype.kind
        shape = () if self._is_boxed(kind, shape) else shape
        if len(shape) > 1 or kind not in ("b", "i", "u", *("f" * len(shape))):
            raise MisfitError(
                "a label must be a class's number, as an integer, or have a number for each class"
            )
        if not shape and self._classes is None:
            raise MisfitError("labels that are class numbers need num_classes")
        if shape and shape[0] is not None and self._classes not in (None, shape[0]):
            raise MisfitError(f"num_classes is {self._classes}, and a label has {shape[0]} numbers")

    def _is_boxed(self, kind: str, shape: Shape) -> bool:
        """Whether a label is a class's number in an array of one, as MedMNIST has it."""
        return kind in ("i", "u") and shape == (1,) and self._classes != 1

    def run(
        self, images: NDArray[Any], is_planar: bool, labels: NDArray[Any], key: int, share: Share
    ) -> NDArray[Any]:
        """Changes `images`, which are contiguous, and returns the soft labels."""
        self.check_images(images.dtype, images.shape[1:])
        self.check_labels(labels.dtype, labels.shape[1:])
        labels = labels[:, 0] if self._is_boxed(labels.dtype.kind, labels.shape[1:]) else labels
        random = RandomState(
            [key & 0xFFFFFFFF, key >> 32, self._draw & 0xFFFFFFFF, self._draw >> 32]
        )
        chosen = list(_choose([self.op], random))
        soft = (chosen or self._mixers)[0]._smooth(self._by_class(labels))
        height, width = images.shape[-2:] if is_planar else images.shape[1:3]
        pixel = 1 if is_planar or images.ndim == 3 else images.shape[3]
        lines = images.reshape(len(images), -1, width, pixel)
        for mixer in chosen:
            if any(mixer is each for each in self._off):
                continue
            mixes = mixer._draw(random, len(images), (height, width))
            _mix_images(lines, height, mixes, mixer._is_reversed, share)
            kept = np.array([[mix.label_share] for mix in mixes])
            others = soft[::-1] if mixer._is_reversed else np.roll(soft, 1, 0)
            soft = others * (1 - kept).astype(soft.dtype) + soft * kept.astype(soft.dtype)
        return soft

    def _by_class(self, labels: NDArray[Any]) -> NDArray[Any]:
        if labels.ndim == 2 or self._classes is None:
            return labels.astype(np.float64 if labels.dtype == np.float64 else np.float32)
        for row in np.flatnonzero((labels < 0) | (labels >= self._classes)).tolist():
            raise LabelError(f"its label is {labels[row]}, and num_classes is {self._classes}", row)
        soft = np.zeros((len(labels), self._classes), np.float32)
        soft[np.arange(len(labels)), labels.astype(np.intp)] = 1
        return soft


def switches(ops: Any) -> list[bool]:
    """`mixup_enabled` of each timm object that some of a loader's ops were compiled from."""
    if isinstance(ops, Mapping | list | tuple):
        items = ops.values() if isinstance(ops, Mapping) else ops
        return [state for item in items for state in switches(item)]
    if isinstance(ops, Choice):
        return switches([items for _, items in ops._options()])
    return [ops._is_on] if isinstance(ops, Mixer) and ops._original is not None else []


def watching_switches(batches: Any, ops: Any) -> Iterable[Any]:
    """What the generator of one pass gives, with a warning if a switch changes meanwhile."""

    def watched(before: list[bool]) -> Iterator[Any]:
        with contextlib.closing(batches):
            for batch in batches:
                if (now := switches(ops)) != before:
                    before = now
                    warn("mixup_enabled has changed during a pass, and counts from the next one")
                yield batch
                del batch  # so that its memory can be used again

    return watched(states) if (states := switches(ops)) else batches


def _choose(items: Sequence[Any], random: RandomState) -> Iterator[Mixer]:
    for item in items:
        if not isinstance(item, Choice):
            yield item
        elif (number := item._pick(random.rand())) is not None:
            yield from _choose(item._options()[number][1], random)


def _mix_images(
    lines: NDArray[Any], height: int, mixes: list[Mix], is_reversed: bool, share: Share
) -> None:
    repeats = len(lines) // len(mixes)
    shares = np.array([mix.share for mix in mixes], float).repeat(repeats)
    boxes = np.array([mix.box for mix in mixes], np.int64).repeat(repeats, axis=0)

    def mix(span: tuple[int, int]) -> None:
        name, (first, end) = lines.dtype.name, span
        _core.mix(lines, name, height, is_reversed, shares, boxes, first, end - first)

    pieces, count = lines.nbytes // _PIECE_BYTES, lines.shape[1]
    if pieces < 2:
        mix((0, count))
    else:
        share(mix, list(itertools.pairwise(count * i // pieces for i in range(pieces + 1))), 0)
