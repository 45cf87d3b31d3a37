"""Ops that mix the images of a batch with each other, and their labels alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from numpy.random import RandomState  # its draws are frozen, unlike those of Generator
from numpy.typing import NDArray

from dlstore.ops import arguments
from dlstore.ops.base import Op

#: Top, bottom, left and right.
Box = tuple[int, int, int, int]
Size = tuple[int, int]


class Mix(NamedTuple):
    """What happens to one image: inside `box`, it keeps `share` and takes the rest from another."""

    box: Box = (0, 0, 0, 0)
    share: float = 0
    #: What its label keeps.
    label_share: float = 1

    @classmethod
    def blend(cls, share: float, size: Size) -> Mix:
        return cls((0, size[0], 0, size[1]), share, share)

    @classmethod
    def paste(cls, box: Box, size: Size) -> Mix:
        top, bottom, left, right = box
        box = max(top, 0), min(bottom, size[0]), max(left, 0), min(right, size[1])
        return cls(box, 0, 1 - (box[1] - box[0]) * (box[3] - box[2]) / (size[0] * size[1]))


class Mixer(Op):
    num_classes: int | None
    label_smoothing: float

    #: Whether a sample's partner is the one as far from the other end, and not the one before it.
    _is_reversed = False

    #: The timm object that it was compiled from, whose `mixup_enabled` it follows.
    _original: Any = None

    @property
    def _is_on(self) -> bool:
        return self._original is None or bool(self._original.mixup_enabled)

    def _check_labels(self) -> None:
        if self.num_classes is not None:
            arguments.whole_number("num_classes", self.num_classes, 1)
        arguments.chance(self.label_smoothing, "label_smoothing")

    @property
    def _blends(self) -> bool:
        return True

    def _draw(self, random: RandomState, count: int, size: Size) -> list[Mix]:
        """One for each of `count` samples, or one for all."""
        raise NotImplementedError

    def _smooth(self, labels: NDArray[Any]) -> NDArray[Any]:
        """It may change `labels`, which have a column for each class."""
        if self.label_smoothing:
            labels *= 1 - self.label_smoothing
            labels += self.label_smoothing / labels.shape[1]
        return labels


@dataclass(frozen=True, kw_only=True)
class _BatchMixer(Mixer):
    alpha: float = 1.0
    num_classes: int | None = None
    labels_getter: Any = field(default="default", repr=False)
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        if not arguments.number("alpha", self.alpha):
            raise ValueError("alpha must be above 0")
        self._check_labels()


class MixUp(_BatchMixer):
    """Blends each image and its label with those before it, by a share from Beta(alpha, alpha)."""

    def _draw(self, random: RandomState, count: int, size: Size) -> list[Mix]:
        return [Mix.blend(random.beta(self.alpha, self.alpha), size)]


class CutMix(_BatchMixer):
    """Pastes a box from the image before into each, and blends their labels by its area."""

    @property
    def _blends(self) -> bool:
        return False

    def _draw(self, random: RandomState, count: int, size: Size) -> list[Mix]:
        half = math.sqrt(1 - random.beta(self.alpha, self.alpha)) / 2
        (y, down), (x, across) = [(random.randint(side), int(half * side)) for side in size]
        return [Mix.paste((y - down, y + down, x - across, x + across), size)]


@dataclass(frozen=True)
class TimmMixup(Mixer):
    """timm's Mixup: with probability `prob` it mixes, by CutMix for `switch_prob` of those times.

    `mode` says what shares a draw: the "batch", each "pair", or no two samples ("elem").
    """

    mixup_alpha: float = 1.0
    cutmix_alpha: float = 0.0
    cutmix_minmax: Sequence[float] | None = None
    prob: float = 1.0
    switch_prob: float = 0.5
    mode: str = "batch"
    correct_lam: bool = True
    label_smoothing: float = 0.1
    num_classes: int = 1000
    multi_label: bool = False

    _is_reversed = True

    def __post_init__(self) -> None:
        alphas = [arguments.number(n, getattr(self, n)) for n in ("mixup_alpha", "cutmix_alpha")]
        if self.cutmix_minmax is not None:
            arguments.bounds("cutmix_minmax", self.cutmix_minmax, 0, 1)
        elif not any(alphas):
            raise ValueError("one of mixup_alpha and cutmix_alpha must be above 0")
        arguments.chance(self.prob, "prob"), arguments.chance(self.switch_prob, "switch_prob")
        if self.mode not in ("batch", "pair", "elem"):
            raise ValueError(f"mode must be 'batch', 'pair' or 'elem', not {self.mode!r}")
        self._check_labels()

    def _following(self, original: Any) -> Self:
        object.__setattr__(self, "_original", original)
        return self

    @property
    def _blends(self) -> bool:
        return self.mixup_alpha > 0

    def _draw(self, random: RandomState, count: int, size: Size) -> list[Mix]:
        draws = {"batch": 1, "pair": (count + 1) // 2, "elem": count}[self.mode]
        mixes = [self._draw_one(random, size) for _ in range(draws)]
        return mixes + mixes[: count // 2][::-1] if self.mode == "pair" else mixes

    def _draw_one(self, random: RandomState, size: Size) -> Mix:
        if random.rand() >= self.prob:
            return Mix()
        may_cut = self.cutmix_alpha or self.cutmix_minmax is not None
        if not may_cut or (self.mixup_alpha and random.rand() >= self.switch_prob):
            return Mix.blend(random.beta(self.mixup_alpha, self.mixup_alpha), size)
        edges: list[Any] = []
        if self.cutmix_minmax is not None:
            for side in size:
                low, high = (int(side * share) for share in self.cutmix_minmax)
                cut = random.randint(low, max(high, low + 1))
                edges += [start := random.randint(side - cut + 1), start + cut]
            return Mix.paste(tuple(edges), size)
        kept = random.beta(self.cutmix_alpha, self.cutmix_alpha)
        for side in size:
            cut = int(side * math.sqrt(1 - kept))
            edges += [start := random.randint(side) - cut // 2, start + cut]
        mix = Mix.paste(tuple(edges), size)
        return mix if self.correct_lam else mix._replace(label_share=kept)

    def _smooth(self, labels: NDArray[Any]) -> NDArray[Any]:
        if not self.multi_label:
            return super()._smooth(labels)
        labels *= 1 - self.label_smoothing
        labels += self.label_smoothing / 2
        return labels
